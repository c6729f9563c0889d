"""Cohomology, dense Laplacians and the Hodge split.

A rank decides the shape of its result, which `jit` cannot express, and float32 would blur it. So
these run on the host in float64, whatever the device.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from core_jax.topology.sheaves import Sheaf

MOST_DENSE = 4096  # a dense matrix holds at most the square of this


@dataclass(frozen=True, eq=False)
class Cohomology:
    """`margin` is the smallest singular value counted as non-zero, over the largest.

    The dimensions are safe when it lies far above the sheaf's `tolerance`.
    """

    dimensions: tuple[int, ...]  # of H⁰, H¹ and H²
    margin: float
    _sheaf: Sheaf
    _kernels: tuple[Float[np.ndarray, "count size"], ...]

    def basis(self, degree: int) -> Float[Array, "dimension cells stalk"]:
        """Orthonormal global sections for degree 0, and harmonic edge cochains for degree 1."""
        if degree not in (0, 1):
            raise ValueError(f"Bases are given for degrees 0 and 1, not {degree}.")
        sheaf = self._sheaf
        rows = np.kron(self._kernels[degree], np.eye(sheaf.copies)).astype(sheaf.dtype)
        shape = (len(rows), sheaf.base.counts[degree], sheaf.stalks[degree])
        return jax.device_put(rows.reshape(shape))


class HodgeSplit(NamedTuple):
    """Three orthogonal parts that sum to the cochain."""

    exact: Float[Array, "edges stalk"]  # in the image of δ⁰
    harmonic: Float[Array, "edges stalk"]  # in H¹
    coexact: Float[Array, "edges stalk"]  # in the image of δ¹ᵀ


def cohomology(sheaf: Sheaf) -> Cohomology:
    """H⁰ = ker δ⁰; H¹ = ker δ¹ ∩ ker δ⁰ᵀ, which is ker δ¹ / im δ⁰; H² = C² / im δ¹.

    Ranks come from singular values: a Laplacian's eigenvalues would square the small ones.
    """
    (n1, n0), n2 = sheaf.d0.shape, sheaf.d1.shape[0]
    _check_dense(max(n0, n1, n0 + n2), max(n0, n1), "use rips_persistence or extreme_eigenpairs")
    # Equal sizes keep the units of one coboundary from hiding the other.
    d0, d1 = (d.matrix().toarray() for d in (sheaf.d0, sheaf.d1))
    d0, d1 = (d / (np.abs(d).max(initial=0) or 1) for d in (d0, d1))
    matrices = (d0, np.vstack([d0.T, d1]), d1)
    (h0, h1, cocycles), margins = zip(
        *(null_space(m, sheaf.tolerance) for m in matrices), strict=True
    )
    dimensions = (len(h0), len(h1), n2 - (n1 - len(cocycles)))
    return Cohomology(tuple(sheaf.copies * n for n in dimensions), min(margins), sheaf, (h0, h1))


def null_space(
    matrix: Float[np.ndarray, "rows size"], tolerance: float
) -> tuple[Float[np.ndarray, "count size"], float]:
    """Orthonormal rows that span the kernel, and the smallest singular value kept out of it."""
    if not matrix.any():
        return np.eye(matrix.shape[1]), 1.0
    _, values, rows = np.linalg.svd(matrix, full_matrices=len(matrix) < matrix.shape[1])
    rank = (values > tolerance * values[0]).sum()
    return rows[rank:], float(values[rank - 1] / values[0])


def laplacian(sheaf: Sheaf, degree: int = 0) -> Float[Array, "size size"]:
    """L⁰ = δ⁰ᵀδ⁰ or L¹ = δ⁰δ⁰ᵀ + δ¹ᵀδ¹, on cochains flattened cell by cell."""
    if degree not in (0, 1):
        raise ValueError(f"Laplacians are given for degrees 0 and 1, not {degree}.")
    size = sheaf.base.counts[degree] * sheaf.stalks[degree]
    _check_dense(size, size, "use extreme_eigenpairs, or apply d0 and d0.adjoint")
    d0, d1 = sheaf.d0.matrix(), sheaf.d1.matrix()
    one_copy = d0.T @ d0 if degree == 0 else d0 @ d0.T + d1.T @ d1
    return jax.device_put(np.kron(one_copy.toarray(), np.eye(sheaf.copies)).astype(sheaf.dtype))


def hodge_split(sheaf: Sheaf, cochain: Float[ArrayLike, "edges stalk"]) -> HodgeSplit:
    """Project an edge cochain on im δ⁰ and on im δ¹ᵀ by sparse least squares, at any size."""
    shape, values = (sheaf.base.counts[1], sheaf.stalks[1]), np.asarray(cochain, np.float64)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(f"Give a finite edge cochain of shape {shape}; this is {values.shape}.")
    columns = values.reshape(-1, sheaf.copies).T
    # Stopping near the maps' own rounding keeps it from being mistaken for a direction.
    tolerance = max(float(np.finfo(sheaf.dtype).eps), 1e-14)
    exact, coexact = (
        np.stack([_project(span, column, tolerance) for column in columns], axis=1).reshape(shape)
        for span in (sheaf.d0.matrix(), sheaf.d1.matrix().T)
    )
    parts = (exact, values - exact - coexact, coexact)
    return HodgeSplit(*(jax.device_put(part.astype(sheaf.dtype)) for part in parts))


def _project(span: Any, y: Float[np.ndarray, " n"], tolerance: float) -> Float[np.ndarray, " n"]:
    from scipy.sparse.linalg import lsmr

    if not span.nnz:
        return np.zeros_like(y)
    limit = 1000 + 10 * min(span.shape)
    x, _, steps, *_ = lsmr(span, y, atol=tolerance, btol=tolerance, conlim=0, maxiter=limit)
    if steps >= limit:
        raise ValueError(f"The Hodge split did not converge in {limit} steps: even out the maps.")
    return span @ x


def _check_dense(rows: int, columns: int, fix: str) -> None:
    if rows * columns > MOST_DENSE**2:
        raise ValueError(
            f"This needs a dense matrix of {rows:,} × {columns:,}, and the most is as many entries "
            f"as {MOST_DENSE:,} × {MOST_DENSE:,}: {fix}."
        )
