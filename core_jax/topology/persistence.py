"""Persistent homology of Vietoris–Rips complexes, through gudhi."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike, Float, Int

from core_jax.topology.complexes import energy_threshold, pairwise_energy

MOST_POINTS = 500  # the triangles grow as its cube
MOST_THREADS = 4


@dataclass(frozen=True, eq=False)
class Persistence:
    """Lengths are √energy, in units of the root mean square distance between the points."""

    bars: Float[np.ndarray, "bars 2"]  # the birth and death of each class of H₁
    thresholds: Float[np.ndarray, " levels"]  # the length at each percentile asked for

    @property
    def total(self) -> float:
        """The summed lifetimes."""
        return float(np.diff(self.bars).sum())

    @property
    def betti(self) -> Int[np.ndarray, " levels"]:
        """b₁ of `rips_complex` at each percentile, read from the bars without building it."""
        births, deaths = self.bars.T[..., None]
        return ((births <= self.thresholds) & (self.thresholds < deaths)).sum(0)


def rips_persistence(
    points: Float[ArrayLike, "n k"], percentiles: Sequence[float] = ()
) -> Persistence:
    """H₁ with coefficients modulo 11, which has the real Betti numbers barring 11-torsion."""
    from gudhi.sklearn.rips_persistence import RipsPersistence

    if np.ndim(points) == 2 and (n := np.shape(points)[0]) > MOST_POINTS:
        raise ValueError(f"Persistence takes at most {MOST_POINTS} points, not {n:,}: use fewer.")
    energy = pairwise_energy(points)
    if not energy.any():
        raise ValueError("All the points are equal, so they have no scale: give different ones.")
    energy /= energy.sum() / (energy.size - len(energy))
    # This is gudhi's build of Ripser, which is about ten times as fast as its simplex tree.
    ripser = RipsPersistence(1, input_type="full distance matrix", homology_coeff_field=11)
    bars = ripser.fit_transform([np.sqrt(energy)])[0].reshape(-1, 2)
    return Persistence(bars, np.sqrt(energy_threshold(energy, np.asarray(percentiles))))


def persistence_of_each(
    clouds: Float[ArrayLike, "clouds n k"], percentiles: Sequence[float]
) -> list[Persistence]:
    """gudhi releases the interpreter's lock, so threads suffice."""
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(lambda x: rips_persistence(x, percentiles), np.asarray(clouds)))
