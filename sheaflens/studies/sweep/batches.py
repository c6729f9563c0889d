"""Compute a batch of cells that share one split of the pairs. This is what a worker runs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

import core_jax
from core_jax.devices import on_all_devices
from core_jax.sheaf.discrimination import held_out_energies
from core_jax.sheaf.fit import Choice, fit_choices
from sheaflens.measures import discrimination, stability
from sheaflens.measures.findings import Figures
from sheaflens.measures.nulls import study_keys
from sheaflens.measures.pairs import PairVectors
from sheaflens.objects.decomposition import check_rank
from sheaflens.results.figure import Figure
from sheaflens.storage.records import Outcome

Sides = Float[np.ndarray, "layers 2 pairs d"]
Outcomes = dict[tuple[int, Choice], Outcome]


@dataclass(frozen=True)
class Batch:
    """Every choice of map, k and m at each of some layers, for one seed."""

    layers: Sequence[int]
    choices: Sequence[Choice]
    fitted: Sides
    held_out: Sides
    fitted_negatives: Sides
    held_out_negatives: Sides
    seed: int
    resamples: int
    measures: Sequence[str]

    def halves(self) -> list[Batch]:
        if len(self.layers) == 1:
            cut = len(self.choices) // 2
            return [replace(self, choices=c) for c in (self.choices[:cut], self.choices[cut:])]
        cut = len(self.layers) // 2
        names = ("layers", "fitted", "held_out", "fitted_negatives", "held_out_negatives")
        parts = (slice(cut), slice(cut, None))
        return [replace(self, **{n: getattr(self, n)[part] for n in names}) for part in parts]

    @property
    def negatives(self) -> Float[np.ndarray, "layers others d"] | None:
        a, b = self.fitted_negatives.swapaxes(0, 1)
        return a - b if a.size else None

    def vectors(self, row: int) -> PairVectors:
        parts = (self.fitted, self.held_out, self.held_out_negatives)
        fitted, held_out, others = (tuple(jax.device_put(list(part[row]))) for part in parts)
        negatives = self.negatives
        return PairVectors(
            fitted, held_out, others, None if negatives is None else jax.device_put(negatives[row])
        )


def compute(batch: Batch) -> Outcomes:
    """Any failure, out of memory included, halves the batch, down to the cell that causes it."""
    try:
        return _compute(batch)
    except Exception as error:
        if len(batch.layers) == len(batch.choices) == 1:
            return {(batch.layers[0], batch.choices[0]): failure(error)}
    return {cell: outcome for half in batch.halves() for cell, outcome in compute(half).items()}


def failure(error: BaseException) -> Outcome:
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    return {"error": kind + " ".join(str(error).split())}


def success(summary: Mapping[str, Figure]) -> Outcome:
    return {"figures": {name: vars(figure) for name, figure in summary.items()}}


def _compute(batch: Batch) -> Outcomes:
    parts = (batch.fitted, batch.held_out, batch.fitted_negatives, batch.held_out_negatives)
    if not all(np.isfinite(part).all() for part in parts):
        raise ValueError("The activations hold inf or NaN.")
    with on_all_devices():
        fits = _fits(batch)
        energies = held_out_energies(fits, *batch.held_out.swapaxes(0, 1))
        found = core_jax.discriminate(
            *energies, key=study_keys(batch.seed)[1], n_resamples=batch.resamples
        )
        fits, found = jax.device_get((fits, found))
    outcomes = {}
    for column, choice in enumerate(batch.choices):
        for row, layer in enumerate(batch.layers):
            findings = Figures()
            dec = jax.tree.map(lambda x, row=row: x[row], fits[column])
            try:
                check_rank(dec)
            except ValueError as error:
                outcomes[layer, choice] = failure(error)
                continue
            stability.add_spectrum(findings, dec)
            discrimination.add(findings, "discrimination", found[column, row])
            if batch.measures:
                _measure(findings, dec, batch.vectors(row), batch, study_keys(batch.seed)[1])
            outcomes[layer, choice] = success(findings.summary)
    return outcomes


def _fits(batch: Batch) -> list[core_jax.Decomposition]:
    """One decomposition a choice, with a leading axis of layers."""
    closed = [choice for choice in batch.choices if choice.restriction != "learned"]
    a, b = batch.fitted.swapaxes(0, 1)
    fits = dict(zip(closed, fit_choices(a, b, closed, negatives=batch.negatives), strict=True))
    for name, k, m in set(batch.choices) - set(closed):
        # Layer by layer, so that a cell's noise comes from its seed and not its place in a batch.
        each = [batch.vectors(row).solve(k, m, name, batch.seed) for row in range(len(a))]
        fits[Choice(name, k, m)] = jax.tree.map(lambda *arrays: np.stack(arrays), *each)
    return [fits[choice] for choice in batch.choices]


def _measure(
    findings: Figures,
    dec: core_jax.Decomposition,
    vectors: PairVectors,
    batch: Batch,
    key: PRNGKeyArray,
) -> None:
    if "spectrum" in batch.measures:
        stability.measure_spectrum(findings, dec, vectors, key)
    if "cross_validation" in batch.measures:
        discrimination.cross_validate(findings, dec, vectors, key)
    if "stability" in batch.measures:
        stability.measure_stability(findings, dec, vectors, key, grid=False)
