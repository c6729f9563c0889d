"""Compute a batch of cells from their activations. It needs no model, so any worker can run it."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from core_jax import SheafFit
from core_jax.devices import on_all_devices
from core_jax.stats.paired import ratio_shares
from sheaflens.errors import InputError
from sheaflens.measures.discrimination import HeldOut, measure_discrimination
from sheaflens.measures.grid import fit_grid
from sheaflens.measures.pairs import ModelVectors
from sheaflens.measures.sheaf import measure_grid
from sheaflens.measures.splits import PairSplit
from sheaflens.objects.decomposition import check_rank
from sheaflens.results.part import Part
from sheaflens.studies.sweep.plan import Place, Step

ARRAYS = ("fitted", "held_out", "held_out_negatives", "negatives")


@dataclass(frozen=True)
class Outcome:
    """`by_pair` has each held-out pair's share of the figures that models are compared on."""

    part: Part
    fit: SheafFit
    by_pair: Mapping[str, Any]


Outcomes = dict[Place, Outcome | str]  # a text is why the cell failed


@dataclass(frozen=True)
class Batch:
    """`vectors` has an item for each layer of the step. A rehearsal has no `subject`."""

    subject: int | None
    step: Step
    split: PairSplit
    vectors: Sequence[ModelVectors]
    measures: Sequence[str]
    resamples: int
    not_finite: Collection[int] = ()  # layers

    def halves(self) -> list[Batch]:
        layers, choices = self.step.layers, self.step.choices
        cut = (len(layers) if len(layers) > 1 else len(choices)) // 2
        parts = (slice(cut), slice(cut, None))
        if len(layers) == 1:
            return [replace(self, step=self.step._replace(choices=choices[p])) for p in parts]
        return [
            replace(self, step=self.step._replace(layers=layers[p]), vectors=self.vectors[p])
            for p in parts
        ]


def compute(batch: Batch) -> Outcomes:
    """Any failure, out of memory included, halves the batch, down to the cell that causes it."""
    try:
        return _compute(batch)
    except Exception as error:
        if len(batch.step.layers) == len(batch.step.choices) == 1:
            return failed(batch.step, error)
    return {place: found for half in batch.halves() for place, found in compute(half).items()}


def cause(error: BaseException) -> str:
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    return kind + " ".join(str(error).split())


def failed(step: Step, error: BaseException) -> Outcomes:
    return dict.fromkeys(step.places(), cause(error))


def _compute(batch: Batch) -> Outcomes:
    step, vectors = batch.step, batch.vectors
    if any(v.origin.layer in batch.not_finite for v in vectors):
        raise InputError("The activations hold inf or NaN.")
    if jax.local_device_count() > 1:  # an array that is bound to one device cannot be spread
        vectors = [
            replace(v, **jax.device_get({n: getattr(v, n) for n in ARRAYS})) for v in vectors
        ]
    with on_all_devices():
        grid = fit_grid(vectors, step.choices, step.seed, resamples=batch.resamples)
        held_out = measure_discrimination(grid)
        found = measure_grid(grid, batch.measures, held_out=held_out)

    def outcome(row: int, column: int) -> Outcome | str:
        try:
            check_rank(fit := grid.fit(row, column))
        except InputError as error:
            return cause(error)
        return Outcome(found[row][column], fit, _by_pair(held_out[row][column], batch.split))

    return dict(
        zip(step.places(), (one for row in grid.cells(outcome) for one in row), strict=True)
    )


def _by_pair(held_out: HeldOut, split: PairSplit) -> dict[str, Any]:
    mismatched, wins, matched = held_out.shares
    rows = np.array(split.rows.held_out)
    # A group goes by the first of its rows, so that it has one name under every seed.
    groups = np.array(
        [rows[split.held_out_clusters == own].min() for own in split.held_out_clusters]
    )
    shares = {"discrimination.ratio": ratio_shares(mismatched, matched), "discrimination.auc": wins}
    return {"pairs": rows, "groups": groups, **shares}
