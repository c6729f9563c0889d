"""The spectrum of a decomposition, and how far to trust its subspaces."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import core_jax
from core_jax import Decomposition
from core_jax.sheaf.stability import split_overlaps
from sheaflens.measures.findings import Figures
from sheaflens.measures.pairs import PairVectors
from sheaflens.results.figure import Figure
from sheaflens.settings import supported_k

GRID_K = (32, 64, 128, 256)
GRID_M = (5, 10, 20, 50)
FEWEST_IN_GRID = 48


def add_spectrum(findings: Figures, dec: Decomposition) -> None:
    """The spectrum's figures, without intervals."""
    dec = jax.device_get(dec)
    values = dec.eigenvalues
    findings.details["spectrum"] = {"eigenvalues": values}
    findings.add("spectrum.gap", values[-1] / values[0])
    findings.add("spectrum.top_share", values[-1] / values.sum())
    findings.add("spectrum.min", values[0])
    findings.add("spectrum.max", values[-1])
    findings.add("spectrum.trace", values.sum())
    findings.add("spectrum.variance_kept", dec.variance_kept)


def measure_spectrum(
    findings: Figures, dec: Decomposition, vectors: PairVectors, key: PRNGKeyArray
) -> None:
    add_spectrum(findings, dec)
    if dec.restriction == "learned" or dec.k > len(vectors.fitted[0]) - 2:
        findings.notes.append(
            "The spectrum has no intervals: they need a closed-form map and more pairs than k + 1."
        )
        return
    found = core_jax.spectrum_intervals(dec, *vectors.fitted, key=key, negatives=vectors.negatives)
    findings.add("spectrum.gap", found.gap)
    findings.add("spectrum.top_share", found.top_share)
    findings.add("spectrum.min", found.eigenvalues[0])
    findings.add("spectrum.max", found.eigenvalues[-1])
    findings.details["spectrum"].update(low=found.eigenvalues.low, high=found.eigenvalues.high)


def measure_stability(
    findings: Figures, dec: Decomposition, vectors: PairVectors, key: PRNGKeyArray, *, grid: bool
) -> None:
    """Split-half overlap, whose interval is its range over splits, and held-out H⁰ energy."""
    a, b = vectors.everything()
    half = min(len(a) // 2, len(vectors.fitted[0]))

    def fits(size: int, k: int, m: int) -> Decomposition:
        return core_jax.disjoint_fits(
            a,
            b,
            key=key,
            size=size,
            k=k,
            m=m,
            restriction=dec.restriction,
            negatives=vectors.negatives,
        )

    k = min(dec.k, supported_k(half))
    m = min(dec.m, k // 2)
    overlaps = split_overlaps(fits(half, k, m), m)
    for name, figure in _overlap_figures(overlaps, m / a.shape[1]).items():
        findings.summary[f"stability.{name}"] = figure
    energies = (dec.h0_energy(*part) for part in (vectors.held_out, vectors.fitted))
    ratio = core_jax.bootstrap_unpaired_ratio(*energies, key=key)
    findings.add("stability.held_out_energy", ratio, null=1)
    findings.details["stability"] = {"pairs": half, "k": k, "m": m, "overlaps": overlaps}
    if not grid:
        return
    cells = findings.details["stability"]["grid"] = []
    for size in (n for n in (half // 8, half // 4, half // 2, half) if n >= FEWEST_IN_GRID):
        for k in (k for k in GRID_K if k <= min(supported_k(size), a.shape[1])):
            sizes = [m for m in GRID_M if m <= k // 2]
            fitted = fits(size, k, sizes[-1])
            for m in sizes:
                figures = _overlap_figures(split_overlaps(fitted, m), m / a.shape[1])
                cell = {"pairs": size, "k": k, "m": m, "gap": jnp.median(fitted.gap)}
                cells.append(cell | {name: vars(figure) for name, figure in figures.items()})
    if not cells:
        findings.notes.append(f"The stability grid needs {2 * FEWEST_IN_GRID} pairs or more.")


def _overlap_figures(overlaps: Float[Array, "2 splits"], chance: float) -> dict[str, Figure]:
    return {
        name: Figure(float(row.mean()), float(row.min()), float(row.max()), chance, "range")
        for name, row in zip(("h0", "h1"), np.asarray(overlaps), strict=True)
    }
