"""Stability, phrasing share and discrimination, on paraphrases with some or all partners swapped.

Each trial draws its own pairs. The texts that word overlap sees are always wholly scrambled, so it
is at chance, and energy has a lead over it only as far as the activations are still paired.
"""

from collections.abc import Iterator

import numpy as np

import sheaflens as sl
from bench.calibration import Rate, Trial
from bench.calibration._mixing import by_share, partly_scrambled
from core_jax.sheaf.fit import Choice
from core_jax.stats.splits import clusters_of, first_of_each
from sheaflens.measures.discrimination import measure_discrimination
from sheaflens.measures.grid import fit_grid
from sheaflens.measures.pairs import PairVectors
from sheaflens.measures.phrasing import measure_phrasing
from sheaflens.measures.splits import PairSplit
from sheaflens.measures.stability import measure_stability

POOL, FITTED, HELD_OUT = 400, 96, 32
CHOICE = Choice("ridge", 24, 6)
KEPT = (0.25, 0.5, 1.0)


def rates(trial: Trial) -> Iterator[Rate]:
    given, rng = sl.read_pairs(trial.pairs), np.random.default_rng(trial.seed)
    pairs = [given[row] for row in first_of_each(clusters_of(given))[:POOL]]
    a, b = (np.asarray(sl.activations(trial.model, side)) for side in zip(*pairs, strict=True))

    def answers(kept: float) -> dict[str, sl.Answer]:
        rows = rng.permutation(len(pairs))[: FITTED + HELD_OUT]
        partners = rows[partly_scrambled(rng, len(rows), kept)]
        wrong = rng.permutation(rows) if kept else partners
        texts = [(pairs[i][0], pairs[j][1]) for i, j in zip(rows, wrong, strict=True)]
        split = PairSplit(texts[:FITTED], texts[FITTED:], [], [], CHOICE.k, CHOICE.m)
        parts = [(a[rows[s]], b[partners[s]]) for s in (np.s_[:FITTED], np.s_[FITTED:], np.s_[:0])]
        vectors = PairVectors(*parts, None, split=split)
        grid = fit_grid([vectors], [CHOICE], int(rng.integers(2**31)), resamples=2)
        measures = (measure_stability, measure_phrasing, measure_discrimination)
        return {n: one for f in measures for n, one in f(grid)[0][0].part().answers.items()}

    return by_share(answers, KEPT, trial.count, "pairs")
