"""Holes in clouds of activations against Gaussian nulls, and the Laplacian's kernel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import core_jax
from core_jax.topology import nulls
from core_jax.topology.matching import KernelCheck, check_kernel
from core_jax.topology.persistence import Persistence, persistence_of_each, rips_persistence
from frontend_torch.progress import progress
from sheaflens.errors import InputError
from sheaflens.measures.nulls import rank_tests
from sheaflens.results.answer import LARGE_RATIO, Answer, anywhere, judge
from sheaflens.results.details.topology import Diagram
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

Clouds = Mapping[int, Float[Array, "points k"]]  # by layer

KERNEL_K = 128
QUESTION = "Do the activations have more holes than a Gaussian cloud of the same shape"


@dataclass(frozen=True)
class Holes:
    """One diagram gives both the grid and the persistence: with identity maps, dim H¹ = k · b₁."""

    k: int
    levels: Sequence[int]
    seen: Mapping[int, Persistence]
    matched: Mapping[int, Sequence[Persistence]]
    isotropic: Sequence[Persistence]

    def part(self) -> Part:
        chance = self.k * np.array([draw.betti for draw in self.isotropic])
        figures = {
            f"topology.isotropic.p{level}.nonzero": Figure.of(core_jax.proportion(column > 0))
            for level, column in zip(self.levels, chance.T, strict=True)
        }
        totals = {n: [draw.total for draw in draws] for n, draws in self.matched.items()}
        by_layer = hole_answers({n: seen.total for n, seen in self.seen.items()}, totals)
        for layer, answer in by_layer.items():
            name = f"topology.layer{layer}"
            figures |= {f"{name}.{end}": f for end, f in self._at(layer, chance.mean(0)).items()}
            figures[f"{name}.p"] = Figure(answer.tests[0].p)
        nonzero = sum(np.count_nonzero(seen.betti) for seen in self.seen.values())
        expected = len(self.seen) * (chance > 0).mean(0).sum()
        figures["topology.grid.nonzero"] = Figure.of(nonzero, expected)
        figures["topology.p"] = Figure(min(answer.tests[0].p for answer in by_layer.values()))
        answers = {"topology": at_any_layer(by_layer)}
        answers |= {f"topology.layer{n}": replace(one, minor=True) for n, one in by_layer.items()}
        diagrams = {
            str(n): Diagram(seen.bars.tolist(), self.matched[n][0].bars.tolist())
            for n, seen in self.seen.items()
        }
        return Part(figures, answers, {"diagrams": diagrams})

    def _at(self, layer: int, chance: Float[np.ndarray, " levels"]) -> dict[str, Figure]:
        seen, matched, figures = self.seen[layer], self.matched[layer], {}
        expected = self.k * np.mean([draw.betti for draw in matched], axis=0)
        for i, level in enumerate(self.levels):
            figures[f"p{level}.h1"] = Figure.of(self.k * seen.betti[i], chance[i])
            figures[f"p{level}.matched_h1"] = Figure.of(expected[i])
        figures["persistence"] = Figure.of(seen.total)
        for family, null in (("isotropic", self.isotropic), ("matched", matched)):
            ratio = nulls.ratio_to_null(seen.total, [draw.total for draw in null])
            figures[f"persistence.{family}"] = Figure.of(ratio, 1, "draws")
        return figures


@dataclass(frozen=True)
class NullSpace:
    """The Laplacian's kernel at one layer, for a fit of `pairs` pairs."""

    layer: int
    pairs: int
    k: int
    check: KernelCheck

    def part(self) -> Part:
        figures = {f"topology.kernel.{n}": Figure.of(v) for n, v in self.check._asdict().items()}
        sizes = {"kernel_layer": self.layer, "kernel_pairs": self.pairs, "kernel_k": self.k}
        return Part(figures, settings=sizes)


def cloud_of(x: Float[Array, "points d"], k: int, layer: int) -> Float[Array, "points k"]:
    try:
        return nulls.principal_cloud(x, k)
    except ValueError as error:
        raise InputError(f"Layer {layer}: {error}") from None


def find_holes(clouds: Clouds, levels: Sequence[int], draws: int, key: PRNGKeyArray) -> Holes:
    """The holes of each layer's cloud, and of `draws` clouds from each null."""
    points, k = next(iter(clouds.values())).shape
    isotropic_key, matched_key = jax.random.split(key)
    isotropic = nulls.isotropic_clouds(isotropic_key, (draws, points, k))
    seen, matched = {}, {}
    for layer in progress(list(clouds), "Drawing null clouds"):
        drawn = nulls.matched_clouds(jax.random.fold_in(matched_key, layer), clouds[layer], draws)
        seen[layer] = rips_persistence(clouds[layer], levels)
        matched[layer] = persistence_of_each(drawn, levels)
    return Holes(k, levels, seen, matched, persistence_of_each(isotropic, levels))


def hole_answers(
    seen: Mapping[int, float], matched: Mapping[int, Sequence[float]]
) -> dict[int, Answer]:
    """From each layer's total persistence and its null's, corrected for the number of layers.

    Unequal variances alone change persistence, so the isotropic null decides nothing.
    """
    null = "Gaussian clouds of the same covariance"
    tests = rank_tests(null, list(seen.values()), [np.asarray(matched[n]) for n in seen])
    answers = {}
    for layer, test in zip(seen, tests, strict=True):
        usual = np.mean(test.draws)
        size = f"Its holes last {test.statistic:.3g} in all, against the null's {usual:.3g}."
        large = test.statistic >= LARGE_RATIO * usual
        answers[layer] = judge(f"{QUESTION}, at layer {layer}?", [test], size=size, large=large)
    return answers


def at_any_layer(answers: Mapping[int, Answer]) -> Answer:
    if len(answers) == 1:
        return next(iter(answers.values()))
    return anywhere(f"{QUESTION}, at any layer?", {str(n): one for n, one in answers.items()})


def find_kernel(a: Float[Array, "pairs d"], b: Float[Array, "pairs d"], layer: int) -> NullSpace:
    """A third of the pairs gives L, another helps to find the axes, and the last is held out."""
    n = len(a) // 3
    k = min(KERNEL_K, 4 * n - 1, a.shape[1])
    return NullSpace(layer, n, k, check_kernel(a, b, k))
