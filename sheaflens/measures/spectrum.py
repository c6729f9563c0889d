"""The Laplacian's eigenvalues, and how far they would move with other pairs."""

from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Float

from core_jax import Interval
from core_jax.sheaf import spectrum as core
from sheaflens.measures.grid import Cells, Grid
from sheaflens.results.details.spectrum import SpectrumDetails
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

NO_INTERVALS = (
    "The spectrum has no intervals: they need a closed-form map and more pairs than k + 1."
)


@dataclass(frozen=True)
class Spectrum:
    eigenvalues: Float[np.ndarray, " k"]
    gap: float
    variance_kept: float
    intervals: core.SpectrumIntervals | None = None
    notes: tuple[str, ...] = ()

    def part(self) -> Part:
        values, found = self.eigenvalues, self.intervals
        with np.errstate(all="ignore"):
            plain = (self.gap, values[-1] / values.sum(), values[0], values[-1])
        shown: tuple[Interval, ...] = plain  # type: ignore[assignment]
        details = SpectrumDetails(values.tolist())
        if found is not None:
            ends = found.eigenvalues
            shown = (found.gap, found.top_share, ends[0], ends[-1])
            details = SpectrumDetails(values.tolist(), ends.low.tolist(), ends.high.tolist())
        names = ("gap", "top_share", "min", "max", "trace", "variance_kept")
        numbers = zip(names, (*shown, values.sum(), self.variance_kept), strict=True)
        figures = {f"spectrum.{name}": Figure.of(number) for name, number in numbers}
        return Part(figures, details={"spectrum": details}, notes=self.notes)


def measure_spectrum(grid: Grid, intervals: bool = True) -> Cells[Spectrum]:
    """With `intervals`, also 30 refits on four fifths of the fitted pairs."""
    n, clusters = grid.n_fitted, grid.clusters[: grid.n_fitted]
    maps = {(name, k) for name, k, _ in grid.choices if name != "learned" and k <= n - 2}
    refits: dict[tuple[str, int], tuple[np.ndarray, float]] = {}
    for size in {core.jackknife_size(n, k) for _, k in maps if intervals}:
        alike = sorted(one for one in maps if core.jackknife_size(n, one[1]) == size)
        subsets = core.jackknife_subsets(grid.key, clusters, size)
        found = jax.device_get(core.refit_spectra(*grid.fitted, grid.negatives, subsets, alike))
        refits |= {one: (x, subsets.shape[1] / n) for one, x in zip(alike, found, strict=True)}

    def record(row: int, column: int) -> Spectrum:
        fit = grid.fit(row, column)
        values = np.asarray(fit.eigenvalues)
        gap = float(values[-1] / values[0]) if values[0] > 0 else np.inf
        figures = (values, gap, float(fit.variance_kept))
        if (fit.restriction, fit.k) not in refits:
            return Spectrum(*figures, notes=(NO_INTERVALS,) * intervals)
        spectra, kept = refits[fit.restriction, fit.k]
        return Spectrum(*figures, core.jackknife_intervals(values, spectra[row], kept))

    return grid.cells(record)
