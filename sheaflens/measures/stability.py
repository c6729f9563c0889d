"""Whether other pairs would give the same subspaces, and whether that is due to the pairing."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from core_jax import Interval, bootstrap_unpaired_ratio
from core_jax.sheaf.fit import Choice
from core_jax.sheaf.refits import Frames, frames_of
from core_jax.sheaf.stability import content_energies, halves, split_overlaps
from sheaflens.measures.grid import Cells, Grid, p_figures, scrambled_test
from sheaflens.results.answer import LARGE_RATIO, Answer, judge
from sheaflens.results.details.stability import ENDS, STABLE, SizeCell, StabilityDetails
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.settings import supported_k

GRID_K = (32, 64, 128, 256)
GRID_M = (5, 10, 20, 50)
FEWEST_IN_GRID = 48


@dataclass(frozen=True)
class Stability:
    """Fits on disjoint sets of `pairs` pairs. `ends` is H⁰ and then H¹."""

    pairs: int
    choice: Choice
    overlaps: Float[np.ndarray, "ends splits"]
    scrambled: Float[np.ndarray, "ends orders"]  # of the first split; the true pairing is first
    held_out_energy: Interval  # in H⁰, over that of the fitted pairs
    by_size: Sequence[SizeCell] | None = None

    def part(self) -> Part:
        figures, answers = {}, {}
        for name, splits, drawn in zip(ENDS, self.overlaps, self.scrambled, strict=True):
            null = float(drawn[1:].mean()) if len(drawn) > 1 else None
            figures[f"stability.{name}"] = _over_splits(splits, null)
            if null is not None:
                answers[f"stability.{name}"] = self._answer(name, splits.mean(), drawn)
        figures["stability.held_out_energy"] = Figure.of(self.held_out_energy, null=1)
        _, k, m = self.choice
        details = StabilityDetails(
            self.pairs, k, m, self.overlaps.tolist(), list(self.by_size or ()), bool(answers)
        )
        needs = f"The stability grid needs {2 * FEWEST_IN_GRID} pairs or more."
        notes = [needs] if self.by_size is not None and not self.by_size else []
        return Part(figures | p_figures(answers), answers, {"stability": details}, notes)

    def _answer(self, name: str, overlap: float, drawn: Float[np.ndarray, " orders"]) -> Answer:
        null = drawn[1:].mean()
        size = (
            f"Two fits on separate sets of {self.pairs:,} pairs share {overlap:.3f} of it, and "
            f"fits on scrambled pairs {null:.3f}."
        )
        if overlap < STABLE:
            size += " That is under half, so its single directions mean little."
        question = f"Do separate fits agree on {ENDS[name]} more than fits on scrambled pairs do?"
        large = overlap >= LARGE_RATIO * null
        return judge(question, [scrambled_test(drawn)], size=size, large=large)


def measure_stability(grid: Grid, by_size: bool = False) -> Cells[Stability]:
    """Split-half overlap and held-out H⁰ energy. `by_size` adds fewer pairs, and other k and m."""
    rows = halves(grid.key, grid.clusters, min(len(grid.clusters) // 2, grid.n_fitted))
    half = rows.shape[-1]
    choices = grid.choices_for(half)
    found = split_overlaps(_frames(grid, rows, choices), choices, grid.key, grid.scrambles)
    scores = (grid.held_out_scores, grid.frame.scores)
    ratio = jax.device_get(
        bootstrap_unpaired_ratio(
            *(content_energies(grid.refits, x) for x in scores),
            key=grid.key,
            clusters=(
                grid.resampled(np.s_[grid.n_fitted :]),
                grid.resampled(np.s_[: grid.n_fitted]),
            ),
            n_resamples=grid.resamples,
        )
    )
    sized = _by_size(grid, half) if by_size else grid.cells(lambda *_: None)

    def record(*cell: int) -> Stability:
        figures = (found.splits[cell], found.scrambled[cell], ratio[cell])
        return Stability(half, choices[cell[1]], *figures, sized[cell[0]][cell[1]])

    return grid.cells(record)


def _frames(grid: Grid, rows: np.ndarray, choices: Sequence[Choice]) -> Frames:
    subsets = rows.reshape(-1, rows.shape[-1])
    return frames_of(*grid.everything, grid.negatives, subsets, max(k for _, k, _ in choices))


def _by_size(grid: Grid, half: int) -> Cells[list[SizeCell]]:
    cells: Cells[list[SizeCell]] = grid.cells(lambda *_: [])
    width, names = grid.fitted[0].shape[-1], [choice.restriction for choice in grid.choices]
    for size in (n for n in (half // 8, half // 4, half // 2, half) if n >= FEWEST_IN_GRID):
        ks = [k for k in GRID_K if k <= min(supported_k(size), width)]
        asked = [
            (column, Choice(name, k, m))
            for column, name in enumerate(names)
            for k in ks
            for m in GRID_M
            if m <= k // 2
        ]
        if not asked:
            continue
        choices, rows = [choice for _, choice in asked], halves(grid.key, grid.clusters, size)
        found = split_overlaps(_frames(grid, rows, choices), choices, grid.key, scrambles=0)
        for row, i in np.ndindex(found.gaps.shape):
            column, (_, k, m) = asked[i]
            h0, h1 = (_over_splits(splits, m / width) for splits in found.splits[row, i])
            cells[row][column].append(
                SizeCell(rows.shape[-1], k, m, float(found.gaps[row, i]), h0, h1)
            )
    return cells


def _over_splits(overlaps: Float[np.ndarray, " splits"], null: float | None) -> Figure:
    spread = (overlaps.mean(), overlaps.min(), overlaps.max())
    return Figure.of(Interval(*spread), null, "range")
