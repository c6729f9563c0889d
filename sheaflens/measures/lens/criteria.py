"""The six criteria: arrays in; figures, published thresholds and nulls out."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.lens import angles, edges, fisher, gromov, symmetry, wasserstein
from core_jax.lens.nulls import middle, variety
from core_jax.lens.writes import Writes
from core_jax.stats.intervals import Interval
from sheaflens.measures.lens.verdict import Criterion, Null, Threshold
from sheaflens.results.details import lens as stored
from sheaflens.results.figure import Figure

Pair = tuple[int, int]

SHOWN_VALUES = 200


@dataclass(frozen=True)
class Sample:
    """One model's writes. Row 0 of `circuits` is the one under test, and the rest are random."""

    writes: Writes
    circuits: Int[np.ndarray, "circuits heads"]

    @property
    def x(self) -> Float[Array, "prompts width"]:
        return self.writes.joined(self.circuits[0])

    @property
    def random(self) -> Int[Array, "circuits heads"]:
        return jnp.asarray(self.circuits[1:])

    def null(
        self,
        figure: str,
        draws: Array | np.ndarray,
        *,
        above: bool = True,
        against: str = "random_circuits",
    ) -> Null:
        return Null(figure, against, draws, above, variety(self.circuits))


def curvature(
    sample: Sample, factors: Writes, targets: Float[Array, "prompts targets"], key: PRNGKeyArray
) -> Criterion:
    chosen = sample.circuits[0]
    found = fisher.curvature(sample.x, factors.joined(chosen), targets, key=key)
    r2, anisotropy = fisher.circuit_curvatures(sample.writes, factors, targets, sample.random)
    values, axes = map(np.asarray, found.ellipsoid)
    widths = [site.shape[1] for site in sample.writes.separate(chosen)]
    return Criterion.of(
        [Threshold("r2", "≥", 0.5), Threshold("anisotropy", "≥", 5)],
        [
            sample.null("r2", r2),
            Null("r2", "permuted_labels", found.permuted_r2),
            sample.null("anisotropy", anisotropy),
        ],
        stored.Curvature(
            values[:SHOWN_VALUES].tolist(),
            found.axis_r2.tolist(),
            fisher.site_shares(axes, widths).tolist(),
            found.eccentricities.tolist(),
        ),
        r2=found.r2,
        anisotropy=found.anisotropy,
        eccentricity=_draws(middle(found.eccentricities, np.median(found.eccentricities))),
        literal_ratio=found.literal_ratio,
        rank=np.count_nonzero(values),
        dimension=len(axes),
    )


def agreement(
    sample: Sample, joined: Sequence[Pair], unjoined: Sequence[Pair], rank: int, key: PRNGKeyArray
) -> Criterion:
    """`unjoined` holds the pairs of sites that could have been edges, but are not."""
    if not joined:
        return Criterion(skipped="The circuit lists no edges.")
    sites, count = sample.writes.separate(sample.circuits[0]), len(joined)
    a, b = edges.restrict(sites, np.array([*joined, *unjoined]), rank)
    keys, scores = jax.random.split(key, 3), edges.consistency(a, b)
    found = edges.coherence(a[:count], b[:count], key=keys[0])
    # Draws from non-edges alone ignore that their own mean is uncertain, and so reject too often.
    # Draws from all forward pairs allow for that.
    graphs = math.comb(len(scores), count)
    nulls = [
        Null("mean", "shuffled_prompts", found.shuffled_prompts),
        Null(
            "mean", "random_graphs", edges.random_graphs(scores, count, key=keys[1]), variety=graphs
        ),
    ]
    if unjoined:
        draws = edges.random_graphs(scores[count:], count, key=keys[2])
        nulls.append(Null("mean", "non_edges", draws, variety=graphs))
    each = np.stack([found.edges.estimate, found.edges.low, found.edges.high], 1)
    return Criterion.of(
        [Threshold("mean", "≥", 0.8), Threshold("weakest", "≥", 0.5)],
        nulls,
        stored.Agreement(each.tolist()),
        mean=found.mean,
        weakest=found.weakest,
        deviation=each[:, 0].std(),
    )


def class_angles(sample: Sample, classes: Sequence[str], rank: int, key: PRNGKeyArray) -> Criterion:
    names, ids = np.unique(classes, return_inverse=True)
    found = angles.separation(sample.x, ids, key=key, rank=rank)
    ratio, found = found.ratio, jax.tree.map(np.degrees, found)
    return Criterion.of(
        [Threshold("angle", "≥", 30), Threshold("ratio", "≥", 3)],
        [
            Null("angle", "permuted_labels", found.permuted),
            Null("angle", "split_halves", found.split_half),
            Null("angle", "uniform_subspaces", found.uniform, gates=False),
        ],
        stored.Angles(
            list(combinations(names.tolist(), 2)),
            found.angles.tolist(),
            dict(zip(names.tolist(), found.spreads.tolist(), strict=True)),
        ),
        angle=found.angle,
        deviation=found.angles.mean(1).std(),
        spread=found.spread,
        ratio=ratio,
    )


def stability(sample: Sample, conditions: Sequence[str], key: PRNGKeyArray) -> Criterion:
    """Conditions, if there are any, are each tested against the first, and do not gate."""
    halves, shuffles = jax.random.split(key)
    found = wasserstein.stability(sample.writes, sample.circuits, key=halves)
    names, summed = sorted(set(conditions)), sample.writes.summed(sample.circuits[0])
    figures = {n: _draws(getattr(found, n)) for n in ("ratio", "centred", "within", "between")}
    nulls = [
        sample.null("ratio", found.random_ratios, above=False),
        sample.null("centred", found.random_centred, above=False),
    ]
    for i, name in enumerate(names[1:], 1):
        masks = (np.array(conditions) == each for each in (names[0], name))
        distance, draws = wasserstein.condition_test(summed, *masks, key=shuffles)
        figures[f"condition{i}"] = Figure.of(distance)
        nulls.append(Null(f"condition{i}", "permuted_conditions", draws, gates=False))
    alone = variety(sample.circuits) == 1
    doubt = "Every random circuit is this one, so the ratio has no scale." if alone else ""
    return Criterion(figures, [Threshold("ratio", "≤", 0.2)], nulls, stored.Stability(names), doubt)


def across_models(first: Sample, second: Sample, key: PRNGKeyArray) -> Criterion:
    """The figures `distance` and `unit` are upper bounds, with the lower bound as `low`."""
    search, shuffles = jax.random.split(key)
    dx, dy = gromov.metric(first.x), gromov.metric(second.x)
    sizes = float(dx.max()), float(dy.max())
    if not min(sizes) > 0:
        return Criterion(skipped="A circuit writes the same for every prompt.")
    raw = gromov.gromov_hausdorff(dx, dy, key=search)
    unit = gromov.gromov_hausdorff(dx / sizes[0], dy / sizes[1], key=search)
    found = gromov.agreement(dx, dy, key=shuffles)
    here, here_bound = gromov.circuit_agreements(dy, first.writes, first.random)
    there, there_bound = gromov.circuit_agreements(dx, second.writes, second.random)

    def bounded(bounds: gromov.Bounds, scale: float) -> Figure:
        lower, upper = bounds.lower / scale, bounds.upper / scale
        return Figure.of(Interval(upper, lower, upper), span="bounds")

    return Criterion.of(
        [Threshold("ratio", "≤", 0.3)],
        [
            Null("distortion", "shuffled_pairings", found.shuffled, above=False),
            first.null("distortion", here, above=False),
            second.null("distortion", there, above=False, against="compared_circuits"),
        ],
        stored.AcrossModels(raw.correspondence.tolist(), unit.correspondence.tolist()),
        ratio=bounded(raw, min(sizes)),
        distance=bounded(raw, 1),
        unit=bounded(unit, 1),
        unit_same_prompts=gromov.same_prompt_bound(dx, dy),
        unit_random=_draws(middle(here_bound)),
        unit_compared_random=_draws(middle(there_bound)),
        distortion=found.observed,
        diameter=sizes[0],
        compared_diameter=sizes[1],
    )


def equivariance(
    maps: Float[Array, "heads tokens tokens"],
    circuits: Int[np.ndarray, "circuits tested"],
    shown: Mapping[str, int],
    words: Sequence[str],
    key: PRNGKeyArray,
) -> Criterion:
    """`circuits` and `shown` index `maps`. Only the heads in row 0 of `circuits` gate."""
    found = symmetry.equivariance(maps[jnp.asarray(circuits[0])], key=key)
    errors = jax.tree.map(np.asarray, symmetry.permutation_errors(maps))
    others = errors.group[circuits[1:]].mean(1)
    heads = [
        stored.HeadSymmetry(name, i in circuits[0], *(float(error[i]) for error in errors))
        for name, i in shown.items()
    ]
    return Criterion.of(
        [Threshold("worst", "<", 0.2)],
        [
            Null("group", "random_matrices", found.random, above=False),
            Null("group", "other_heads", others, above=False, variety=variety(circuits)),
        ],
        stored.Symmetry(heads, list(words)),
        worst=found.worst,
        group=found.group,
    )


def _draws(interval: Interval) -> Figure:
    return Figure.of(interval, span="draws")
