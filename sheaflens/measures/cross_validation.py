"""Discrimination over five folds of all the pairs, and against labelled non-paraphrases."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Int

from core_jax import Interval, auc, bootstrap_unpaired_ratio
from core_jax.sheaf import discrimination as core
from core_jax.sheaf.refits import frames_of, refit
from core_jax.stats.comparisons import threshold_accuracy
from core_jax.stats.splits import Folds, beside_folds, clusters_of, coarsened, folds, interleaved
from sheaflens.measures.discrimination import FEWEST_NEGATIVES, ratio_and_auc
from sheaflens.measures.grid import Cells, Grid
from sheaflens.results.details.discrimination import FoldDetails
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part


@dataclass(frozen=True)
class Separation:
    """Of paraphrases from one kind of other pair. `probe` is one energy threshold's accuracy."""

    found: core.Discrimination
    probe: Interval

    def figures(self, prefix: str) -> dict[str, Figure]:
        probe = Figure.of(self.probe, null=0.5)
        return {**ratio_and_auc(prefix, self.found), f"{prefix}.probe": probe}


@dataclass(frozen=True)
class CrossValidation:
    sizes: FoldDetails
    random: Separation
    labelled: Separation | None
    notes: tuple[str, ...] = ()

    def part(self) -> Part:
        figures = self.random.figures("discrimination.cv")
        if self.labelled is not None:
            figures |= self.labelled.figures("discrimination.labelled")
        return Part(figures, details={"cross_validation": self.sizes}, notes=self.notes)


def cross_validate(grid: Grid) -> Cells[CrossValidation]:
    """Each fold is tested on a fit that saw none of its sentences."""
    (trained, tested), others = fold_rows(grid)
    choices, clusters = grid.choices_for(trained.shape[1]), grid.clusters[tested]
    frames = frames_of(*grid.everything, grid.negatives, trained, max(k for _, k, _ in choices))
    fits = refit(frames, choices, grid.key)
    partners = np.stack([core.partners_of(fold) for fold in clusters])
    scores = core.scores_on(frames, *grid.everything, tested)
    matched, mismatched = jax.device_get(core.pair_energies(fits, scores, partners))
    sets = grid.resampled(tested)
    options = {"key": grid.key, "n_resamples": grid.resamples}
    random = core.discriminate(matched, mismatched, pool=True, clusters=sets, **options)  # type: ignore[arg-type]
    random, count = jax.device_get(random), len(np.unique(clusters))
    enough, notes = others.size >= FEWEST_NEGATIVES, ()
    if enough:
        apart = np.asarray(core.energies_of(fits, frames, *grid.held_out_negatives, others))
        labels = (coarsened(clusters_of(grid.sentences[1])[others].ravel()), sets)
        cases = (np.moveaxis(x.reshape(*x.shape[:2], -1), -1, 0) for x in (apart, matched))
        ratios = jax.device_get(bootstrap_unpaired_ratio(*cases, clusters=labels, **options))  # type: ignore[arg-type]
    elif given := len(grid.sentences[1]):
        notes = (f"{given} labelled non-paraphrases are too few to test against.",)  # type: ignore[assignment]

    def record(*cell: int) -> CrossValidation:
        probe = threshold_accuracy(matched[cell], mismatched[cell][:, 0], (count, count))
        labelled = None
        if enough:
            area = auc(apart[cell].ravel(), matched[cell].ravel(), clusters=labels)
            counts = (count, len(np.unique(labels[0])))
            accuracy = threshold_accuracy(matched[cell], apart[cell], counts)
            labelled = Separation(core.Discrimination(ratios[cell], area), accuracy)
        sizes = FoldDetails(tested.size, choices[cell[1]].k, others.size if enough else 0)
        return CrossValidation(sizes, Separation(random[cell], probe), labelled, notes)

    return grid.cells(record)


def fold_rows(grid: Grid) -> tuple[Folds, Int[np.ndarray, "folds size"]]:
    """The folds of the pairs, and the labelled non-paraphrases that each fold tests."""
    pairs, negatives = grid.sentences
    known = {sentence for pair in negatives for sentence in pair}
    # A non-paraphrase can be tested only in the fold of a pair that it shares a sentence with.
    # Those are held-out pairs, which in their own order would all lie in the last fold.
    linked = np.array([not known.isdisjoint(pair) for pair in pairs])
    found = folds(interleaved(linked), grid.clusters)
    return found, beside_folds(found, pairs, negatives)
