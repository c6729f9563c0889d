"""One split of pairs, fitted at several layers under several choices of map, k and m.

Every measure of a decomposition takes a Grid and gives a record for each cell. A single analysis
is a grid of one cell. What the cells can share, above all their principal axes, is found once.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import jax
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax import SheafFit
from core_jax.batches import joined, stacked
from core_jax.sheaf.fit import Choice, fit_choices
from core_jax.sheaf.refits import Frames, Refits, on_axes, pairings, refit, widened
from core_jax.stats.splits import Clusters, clusters_of, coarsened
from sheaflens.measures.nulls import rank_test, study_keys
from sheaflens.measures.pairs import PairVectors
from sheaflens.measures.splits import PairSplit
from sheaflens.results.answer import FEWEST_DRAWS, Answer, NullTest
from sheaflens.results.figure import Figure
from sheaflens.running.fitting import sentences
from sheaflens.settings import supported_k

T = TypeVar("T")
Cells = list[list[T]]  # by layer, and then by choice
Sides = tuple[Float[Array, "layers pairs d"], Float[Array, "layers pairs d"]]

SCRAMBLED = "refits on scrambled pairs"


@dataclass(frozen=True)
class Grid:
    fitted: Sides
    held_out: Sides
    held_out_negatives: Sides
    negatives: Float[Array, "layers others d"] | None
    split: PairSplit | None
    choices: tuple[Choice, ...]
    fits: Sequence[SheafFit]  # one a choice, on the host, with a leading axis of layers
    seed: int
    scrambles: int
    resamples: int

    def fit(self, row: int, column: int) -> SheafFit:
        return jax.tree.map(lambda x: x[row], self.fits[column])

    def cells(self, record: Callable[[int, int], T]) -> Cells[T]:
        rows, columns = range(len(self.fitted[0])), range(len(self.choices))
        return [[record(row, column) for column in columns] for row in rows]

    def choices_for(self, pairs: int) -> list[Choice]:
        """The choices, with k and m lowered to what a fit on fewer pairs supports."""
        ks = [min(choice.k, max(2, supported_k(pairs))) for choice in self.choices]
        both = zip(self.choices, ks, strict=True)
        return [Choice(choice.restriction, k, min(choice.m, k // 2)) for choice, k in both]

    @cached_property
    def key(self) -> PRNGKeyArray:
        return study_keys(self.seed)[1]

    @property
    def n_fitted(self) -> int:
        return self.fitted[0].shape[1]

    @cached_property
    def everything(self) -> Sides:
        """The fitted pairs, and then the held-out ones."""
        return joined(self.fitted, self.held_out, axis=1)

    @cached_property
    def sentences(self) -> tuple[Sequence[Sequence[Any]], Sequence[Sequence[Any]]]:
        """Of `everything`, and of the held-out non-paraphrases."""
        n, others = (x[0].shape[1] for x in (self.held_out, self.held_out_negatives))
        if (split := self.split) is None:
            return [(i,) for i in range(self.n_fitted + n)], [(~i,) for i in range(others)]
        pairs = [*split.fitted[: self.n_fitted], *split.held_out[:n]]
        return sentences(pairs), sentences(split.held_out_negatives[:others])

    @cached_property
    def clusters(self) -> Clusters:
        """Of `everything`: equal for pairs that are linked by shared sentences."""
        return clusters_of(self.sentences[0])

    def resampled(self, rows: Any) -> Clusters:
        """The sets in which a bootstrap draws these rows of `everything`."""
        return coarsened(self.clusters[rows].ravel())

    @cached_property
    def frame(self) -> Frames:
        """The fitted pairs on the axes of the widest fit, which all the others begin with."""
        widest = max(self.fits, key=lambda fit: fit.k)
        return widened(on_axes(widest.axes, widest.mean, self.fitted, self.negatives), 1)

    @cached_property
    def refits(self) -> Refits:
        """The fits again in that frame, followed by refits on scrambled pairs."""
        orders = pairings(self.key, self.scrambles, self.n_fitted, part=2)[None]
        return refit(self.frame, self.choices, jax.random.key(self.seed), orders)

    @cached_property
    def held_out_scores(self) -> Float[Array, "layers 1 two_n k"]:
        widest = max(self.fits, key=lambda fit: fit.k)
        return on_axes(widest.axes, widest.mean, self.held_out).scores[:, None]

    @cached_property
    def held_out_orders(self) -> Int[np.ndarray, "orders two_n"]:
        return pairings(self.key, self.scrambles, self.held_out[0].shape[1], part=3)


def fit_grid(
    vectors: Sequence[PairVectors],
    choices: Sequence[Choice],
    seed: int,
    *,
    scrambles: int = FEWEST_DRAWS,
    resamples: int = 10_000,
) -> Grid:
    """Fit every choice at every layer.

    Args:
        vectors: One split, read at each layer.
        choices: The maps, with their k and m.
        seed: Seeds every draw. A cell's draws do not depend on its place in the grid.
        scrambles: How many refits on scrambled pairs each test has.
        resamples: For each interval.

    Returns:
        The fits, and the data that the measures need.
    """
    contrastive = any(choice.restriction == "contrastive" for choice in choices)
    fitted, held_out, others, negatives = stacked(
        *(
            (v.fitted, v.held_out, v.held_out_negatives, v.negatives if contrastive else None)
            for v in vectors
        )
    )
    closed = [choice for choice in choices if choice.restriction != "learned"]
    fits = dict(zip(closed, fit_choices(*fitted, closed, negatives=negatives), strict=True))
    for name, k, m in set(choices) - set(closed):
        # Layer by layer, so that a cell's noise comes from its seed and not its place in a batch.
        fits[Choice(name, k, m)] = stacked(*(layer.solve(k, m, name, seed) for layer in vectors))
    found = jax.device_get([fits[choice] for choice in choices])
    data = (fitted, held_out, others, negatives, vectors[0].split)
    return Grid(*data, tuple(choices), found, seed, scrambles, resamples)


def scrambled_test(values: Float[np.ndarray, " orders"]) -> NullTest:
    """Whether the true pairing's value, which comes first, is above the others."""
    return rank_test(SCRAMBLED, values[0], values[1:])


def p_figures(answers: dict[str, Answer]) -> dict[str, Figure]:
    """An answer's p is that of the null that it is furthest from beating."""
    return {
        f"{name}.p": Figure(max(test.p for test in answer.tests))
        for name, answer in answers.items()
        if answer.tests
    }
