"""How much of a subspace's variance is phrasing, on held-out pairs."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from core_jax import Interval
from core_jax.sheaf.phrasing import phrasing_shares
from sheaflens.measures.grid import Cells, Grid, p_figures, scrambled_test
from sheaflens.measures.nulls import rank_test
from sheaflens.results.answer import LARGE_RATIO, Answer, judge
from sheaflens.results.details.stability import ENDS
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

QUESTIONS = {
    "h0": "Does H⁰ hold content, which rephrasing leaves alone?",
    "h1": "Does H¹ hold phrasing, more than the rest of the space does?",
}


@dataclass(frozen=True)
class Phrasing:
    """`ends` is H⁰ and then H¹."""

    shares: Interval  # of the ends
    full: Interval  # of the whole space
    scrambled: Float[np.ndarray, "ends orders"]  # of refits; the true pairing is first
    excess: Float[np.ndarray, "ends draws"]  # over the whole space; then with signs flipped

    def part(self) -> Part:
        figures, answers = {}, {}
        for i, (name, drawn) in enumerate(zip(ENDS, self.scrambled, strict=True)):
            null = drawn[1:].mean() if len(drawn) > 1 else None
            figures[f"phrasing_share.{name}"] = Figure.of(self.shares[i], null)
            if null is not None:
                answers[f"phrasing_share.{name}"] = self._answer(name, drawn, self.excess[i])
        figures["phrasing_share.full"] = Figure.of(self.full, null=1)
        return Part(figures | p_figures(answers), answers)

    def _answer(
        self, name: str, drawn: Float[np.ndarray, " orders"], excess: Float[np.ndarray, " draws"]
    ) -> Answer:
        share, full = drawn[0], float(self.full.estimate)
        size = (
            f"Phrasing is {share:.0%} of its variance, against {full:.0%} in the whole space and "
            f"{drawn[1:].mean():.0%} in fits on scrambled pairs."
        )
        # H⁰ should have little phrasing, so its statistic is the rest of its variance.
        drawn, lead = (1 - drawn, -excess) if name == "h0" else (drawn, excess)
        more, less = (full, share) if name == "h0" else (share, full)
        tests = [
            scrambled_test(drawn),
            rank_test("random swaps with the whole space", lead[0], lead[1:]),
        ]
        return judge(QUESTIONS[name], tests, size=size, large=more >= LARGE_RATIO * less)


def measure_phrasing(grid: Grid) -> Cells[Phrasing]:
    """The share of H⁰, of H¹, of the whole space, and of refits on scrambled pairs."""
    found = phrasing_shares(
        grid.refits,
        grid.held_out_scores,
        *grid.held_out,
        key=grid.key,
        clusters=grid.resampled(np.s_[grid.n_fitted :]),
        n_resamples=grid.resamples,
    )

    def record(*cell: int) -> Phrasing:
        return Phrasing(
            found.ends[cell], found.full[cell[0]], found.scrambled[cell], found.excess[cell]
        )

    return grid.cells(record)
