"""Cellular sheaves on graphs and 2-complexes, and the topology of point clouds."""

from core_jax.topology.algebra import Cohomology, HodgeSplit, cohomology, hodge_split, laplacian
from core_jax.topology.complexes import Complex, pairwise_energy, rips_complex, simplicial_complex
from core_jax.topology.lanczos import Eigenpairs
from core_jax.topology.persistence import Persistence, rips_persistence
from core_jax.topology.sheaves import Sheaf, cellular_sheaf, connection_sheaf, constant_sheaf
from core_jax.topology.spectrum import extreme_eigenpairs
from core_jax.topology.transport import holonomy, loop_holonomy, procrustes

__all__ = [
    "Cohomology",
    "Complex",
    "Eigenpairs",
    "HodgeSplit",
    "Persistence",
    "Sheaf",
    "cellular_sheaf",
    "cohomology",
    "connection_sheaf",
    "constant_sheaf",
    "extreme_eigenpairs",
    "hodge_split",
    "holonomy",
    "laplacian",
    "loop_holonomy",
    "pairwise_energy",
    "procrustes",
    "rips_complex",
    "rips_persistence",
    "simplicial_complex",
]
