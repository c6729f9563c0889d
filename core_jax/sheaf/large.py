"""The principal axes of very many pairs on a CPU, by two routines that XLA lacks.

BLAS's syrk does half the work of a general product, and LAPACK's syevr finds only the k vectors
that are wanted, where `jnp.linalg.eigh` finds them all.
"""

from typing import NamedTuple

import numpy as np
import scipy.linalg
from jaxtyping import Float

NUMBERS_AT_ONCE = 1 << 20
FEWEST_AT_ONCE = 1024  # rows; with fewer, syrk spends its time reading the sum

Square = Float[np.ndarray, "k k"]


class PairSums(NamedTuple):
    """With midpoints s = (a + b)/2, centred, and differences δ = a − b, not centred."""

    axes: Float[np.ndarray, "d k"]
    mean: Float[np.ndarray, " d"]
    coordinate_variances: Float[np.ndarray, " d"]
    variances: Float[np.ndarray, " k"]  # this and the rest are on the axes
    shift: Float[np.ndarray, " k"]  # the mean of δ
    ss: Square
    sd: Square
    dd: Square


def pair_sums(
    a: Float[np.ndarray, "pairs d"], b: Float[np.ndarray, "pairs d"], k: int, *, cross: bool
) -> PairSums:
    """One pass over the pairs. Only CCA tells the sides apart, so only it needs `cross`.

    The scatter of all the vectors is 2 sᵀs + δᵀδ/2, so δᵀδ comes at no cost.
    """
    (n, d), size = a.shape, max(FEWEST_AT_ONCE, NUMBERS_AT_ONCE // a.shape[1])
    # All products go through SciPy: NumPy has its own threads, which would spin against these.
    syrk, symm, gemm = scipy.linalg.get_blas_funcs(("syrk", "symm", "gemm"), (a,))
    blocks = [slice(start, start + size) for start in range(0, n, size)]
    left, right = (np.sum([x[rows].sum(0) for rows in blocks], 0, np.float64) / n for x in (a, b))
    mean, shift = ((left + right) / 2).astype(a.dtype), (left - right).astype(a.dtype)
    total, dd, sd = (np.zeros((d, d), a.dtype, order="F") for _ in range(3))
    buffers = np.empty((2, size, d), a.dtype)
    for rows in blocks:
        twice, delta = buffers[:, : len(a[rows])]
        np.subtract(a[rows], b[rows], out=delta)
        np.add(a[rows], b[rows], out=twice)
        twice -= 2 * mean
        syrk(0.25 / n, twice.T, 1, total, lower=True, overwrite_c=True)
        syrk(1, delta.T, 1, dd, lower=True, overwrite_c=True)
        if cross:
            gemm(0.5, twice.T, delta.T, 1, sd, trans_b=True, overwrite_c=True)
    total += dd / (4 * n)
    coordinate_variances = total.diagonal().copy()
    if not np.isfinite(coordinate_variances).all():
        raise ValueError("These pairs hold inf or NaN: remove those that do.")
    values, vectors = scipy.linalg.eigh(
        total, subset_by_index=(d - k, d - 1), overwrite_a=True, check_finite=False
    )
    values, axes = values[::-1], np.asfortranarray(vectors[:, ::-1])
    axes *= np.where(axes.max(0) >= -axes.min(0), 1, -1)
    dd = gemm(1, axes, symm(1, dd, axes, lower=True), trans_a=True)
    sd = gemm(1, axes, gemm(1, sd, axes), trans_a=True) if cross else np.zeros_like(dd)
    shift = gemm(1, shift[None], axes)[0]
    ss = np.diag(n * values) - dd / 4
    return PairSums(axes, mean, coordinate_variances, values, shift, ss, sd, dd)
