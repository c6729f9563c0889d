"""Whether consistency energy tells held-out paraphrases from random pairs."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from core_jax import Interval
from core_jax.sheaf import discrimination as core
from core_jax.stats.scrambles import sign_flips
from core_jax.stats.splits import FOLDS
from core_jax.subspaces.words import word_distances
from sheaflens.measures.grid import Cells, Grid, p_figures, scrambled_test
from sheaflens.measures.words import against_words, word_counts
from sheaflens.results.answer import LARGE_RATIO, Answer, judge
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.fitting import sides

STORED_PARTNERS = 5
FEWEST_NEGATIVES = 2 * FOLDS


@dataclass(frozen=True)
class WordBaseline:
    """`wins` is how often energy ranks the right partner above a wrong one."""

    auc: Interval
    wins: float
    gains: Float[np.ndarray, " draws"]  # its lead over word overlap, and then with signs flipped


@dataclass(frozen=True)
class HeldOut:
    """`shares` are each pair's part of the mismatched energy and of the AUC, and its own energy."""

    found: core.Discrimination
    shares: Float[np.ndarray, "3 pairs"]
    mismatched: Float[np.ndarray, " sample"]
    labelled: Float[np.ndarray, " others"] | None
    scrambled: Float[np.ndarray, " orders"]  # the ratio; the true pairing is first
    words: WordBaseline | None

    def part(self) -> Part:
        figures, answers = ratio_and_auc("discrimination", self.found), {}
        if len(self.scrambled) > 1:
            answers["discrimination"] = self._answer()
        if (words := self.words) is not None:
            figures["discrimination.words.auc"] = Figure.of(words.auc, null=0.5)
            answers["discrimination.words"] = against_words(
                "Does energy tell paraphrases apart better than their shared words do?",
                "ranks the right partner above a wrong one",
                words.wins,
                words.gains,
            )
        energies = {"paraphrases": self.shares[2], "random pairs": self.mismatched}
        if self.labelled is not None:
            energies["labelled non-paraphrases"] = self.labelled
        return Part(figures | p_figures(answers), answers, {"energies": energies})

    def _answer(self) -> Answer:
        ratio, auc = float(self.found.ratio.estimate), float(self.found.auc.estimate)
        return judge(
            "Does energy tell held-out paraphrases from random pairs?",
            [scrambled_test(self.scrambled)],
            size=f"Random pairs have {ratio:.3g} times their energy (AUC {auc:.4f}).",
            large=ratio >= LARGE_RATIO,
        )


def measure_discrimination(grid: Grid) -> Cells[HeldOut]:
    """Against every mismatch among the held-out pairs, scrambled pairs, and word overlap."""
    clusters = grid.clusters[grid.n_fitted :]
    partners = core.partners_of(clusters)
    energies = core.pair_energies(grid.refits, grid.held_out_scores, partners[None])
    ratios = core.scrambled_ratios(grid.refits, grid.held_out_scores, grid.held_out_orders)
    (matched, mismatched), ratios = jax.device_get((energies, ratios))
    # One row a cell, and a last for word overlap, so that all share one bootstrap.
    matched, mismatched = (
        matched.reshape(-1, len(clusters)),
        mismatched.reshape(-1, *partners.shape),
    )
    if has_words := grid.split is not None and grid.split.words:
        first, second = sides(grid.split.held_out[: len(clusters)])
        near, far = word_distances(word_counts(first + second), partners)
        matched, mismatched = np.vstack([matched, near]), np.concatenate([mismatched, far[None]])
    terms, sets = core.pair_terms(matched, mismatched), grid.resampled(np.s_[grid.n_fitted :])
    found, shares = jax.device_get(
        (core.from_terms(terms, grid.key, grid.resamples, sets), terms[0])
    )
    wins = core.wins(matched, mismatched)
    gains = sign_flips(wins - wins[-1], clusters, grid.key)
    labelled = _labelled(grid)

    def record(row: int, column: int) -> HeldOut:
        i = row * len(grid.choices) + column
        words = WordBaseline(found.auc[-1], float(wins[i].mean()), gains[i]) if has_words else None
        return HeldOut(
            found[i],
            np.vstack([shares[:, :, i].T, matched[i]]),
            mismatched[i, :STORED_PARTNERS].ravel(),
            None if labelled is None else labelled[row, column, 0],
            ratios[row, column],
            words,
        )

    return grid.cells(record)


def ratio_and_auc(prefix: str, found: core.Discrimination) -> dict[str, Figure]:
    return {
        f"{prefix}.ratio": Figure.of(found.ratio, null=1),
        f"{prefix}.auc": Figure.of(found.auc, null=0.5),
    }


def _labelled(grid: Grid) -> Float[np.ndarray, "layers choices 1 others"] | None:
    if (count := grid.held_out_negatives[0].shape[1]) < FEWEST_NEGATIVES:
        return None
    rows = np.arange(count, dtype=np.int32)[None]
    return np.asarray(core.energies_of(grid.refits, grid.frame, *grid.held_out_negatives, rows))
