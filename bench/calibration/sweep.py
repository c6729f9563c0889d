"""A sweep's answers, which allow for its number of cells, and its comparison of two models."""

from collections.abc import Iterator

import numpy as np

import sheaflens as sl
from bench.calibration import Rate, Trial
from core_jax.sheaf.fit import Choice
from sheaflens.measures.pairs import ModelVectors
from sheaflens.measures.splits import choose_pairs
from sheaflens.objects.origin import Origin
from sheaflens.results.details.sweep import Row
from sheaflens.running.activations import capture
from sheaflens.running.fitting import sides
from sheaflens.studies.sweep.answers import corrected, summed_up
from sheaflens.studies.sweep.batches import Batch, compute
from sheaflens.studies.sweep.comparison import compare
from sheaflens.studies.sweep.ledger import Cell
from sheaflens.studies.sweep.plan import Step

POOL, PAIRS, FITTED = 300, 100, 50
CHOICES = (Choice("ridge", 16, 4), Choice("pca", 16, 4))
SEEDS = (0, 1)
TRUE_SHARES = (0.2, 0.4, 0.8)  # of the pairs, at one layer only
NOISE, MORE_NOISE = 0.3, (0.4, 0.5, 0.7)  # as a share of each coordinate's deviation


def rates(trial: Trial) -> Iterator[Rate]:
    model, rng = trial.model, np.random.default_rng(trial.seed)
    pairs = choose_pairs(sl.read_pairs(trial.pairs), sl.Settings(fit=POOL)).fitted
    layers = [model.n_layers * third // 3 for third in (1, 2, 3)]
    read = capture(model, sides(pairs), layers, "default", "mean")
    pool = np.array([read[layer].arrays for layer in layers])

    def sample() -> np.ndarray:
        return pool[:, :, rng.permutation(POOL)[:PAIRS]]

    def any_cell(true_share: float) -> sl.Answer:
        x, order, kept = sample(), rng.permutation(PAIRS), round(true_share * PAIRS)
        mixed = x.copy()
        mixed[:, 1] = x[:, 1, order]
        mixed[0, 1] = x[0, 1, np.append(np.arange(kept), order[order >= kept])]
        found = corrected([cell.part.answers["discrimination"] for cell, _ in _swept(mixed, "")])
        return summed_up({str(i): answer for i, answer in enumerate(found)})

    def differs(noise: float) -> sl.Answer:
        x = sample()
        spread = x.std((1, 2), keepdims=True)
        first, second = (
            x + size * spread * rng.standard_normal(x.shape, "f4") for size in (NOISE, noise)
        )
        found = {
            cell.name: (cell, kept) for cell, kept in (*_swept(first, "a"), *_swept(second, "b"))
        }
        cells = [cell for cell, _ in found.values()]
        return compare(cells, lambda cell: found[cell.name][1], 100)[1]["comparison.b"]

    few, name = max(1, trial.count // 10), "sweep: discrimination"
    cells = len(layers) * len(CHOICES) * len(SEEDS)
    case = f"{cells} cells of scrambled pairs"
    yield Rate.of(name, case, (any_cell(0) for _ in range(trial.count)), null=True)
    for share in TRUE_SHARES:
        case = f"{share:.0%} true pairs at one layer of three"
        yield Rate.of(name, case, (any_cell(share) for _ in range(few)), null=False)
    name, case = "sweep: comparison", f"two copies of a model, each with noise of {NOISE}"
    yield Rate.of(name, case, (differs(NOISE) for _ in range(trial.count)), null=True)
    for noise in MORE_NOISE:
        case = f"noise of {noise} against {NOISE}"
        yield Rate.of(name, case, (differs(noise) for _ in range(few)), null=False)


def _swept(x: np.ndarray, model: str) -> Iterator[tuple[Cell, dict]]:
    """The cells of arrays (layers, 2, pairs, d), each with what a comparison reads of it."""
    names, layers = [(f"a{i}", f"b{i}") for i in range(PAIRS)], tuple(range(len(x)))
    for seed in SEEDS:
        settings = sl.Settings(fit=FITTED, held_out=PAIRS - FITTED, seed=seed)
        split = choose_pairs(names, settings, words=False)
        parts = [[tuple(x[n][:, rows]) for rows in (*split.rows[:2], [])] for n in layers]
        vectors = [
            ModelVectors(*parts[n], None, Origin(n, x.shape[-1]), split=split) for n in layers
        ]
        found = compute(Batch(0, Step(seed, layers, CHOICES, layers), split, vectors, (), 100))
        for (_, layer, choice), outcome in found.items():
            row = Row(model, "", "", layer, *choice, seed, depth=layer)
            asked = sl.Settings(layer, choice.k, choice.m, choice.restriction, seed=seed)
            arrays = {**outcome.by_pair, "h0": outcome.fit.h0, "h1": outcome.fit.h1}
            yield Cell(row, asked, str(row), outcome.part), arrays
