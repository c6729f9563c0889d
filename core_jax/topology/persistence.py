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
    import gudhi

    if np.ndim(points) == 2 and (n := np.shape(points)[0]) > MOST_POINTS:
        raise ValueError(f"Persistence takes at most {MOST_POINTS} points, not {n:,}: use fewer.")
    energy = pairwise_energy(points)
    if not energy.any():
        raise ValueError("All the points are equal, so they have no scale: give different ones.")
    energy /= energy.sum() / (energy.size - len(energy))
    lengths = np.sqrt(energy)
    # Once some point reaches all the others the complex is a cone, so every loop has died.
    tree = gudhi.SimplexTree.create_from_array(lengths, max_filtration=lengths.max(1).min())
    tree.collapse_edges()  # leaves the diagram exactly as it was
    tree.expansion(2)
    tree.compute_persistence(persistence_dim_max=tree.dimension() < 2)
    bars = tree.persistence_intervals_in_dimension(1).reshape(-1, 2)
    return Persistence(bars, np.sqrt(energy_threshold(energy, np.asarray(percentiles))))


def persistence_of_each(
    clouds: Float[ArrayLike, "clouds n k"], percentiles: Sequence[float]
) -> list[Persistence]:
    """gudhi releases the interpreter's lock, so threads suffice."""
    with ThreadPoolExecutor(min(MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(lambda x: rips_persistence(x, percentiles), np.asarray(clouds)))
