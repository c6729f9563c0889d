"""Check that the small Laplacian's kernel is the algebraic one, on a matching graph."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from core_jax.numerics import kernel, noise_floor
from core_jax.sheaf.axes import principal_axes
from core_jax.sheaf.moments import pair_moments
from core_jax.topology.algebra import null_space
from core_jax.topology.complexes import simplicial_complex
from core_jax.topology.sheaves import constant_sheaf


class KernelCheck(NamedTuple):
    """The last four are NaN where there is no kernel to measure."""

    spectral: int  # eigenvalues of L that are zero to rounding
    algebraic: int  # k − rank Δ, where row e of Δ is (δ⁰x)[e]
    forced: int  # max(k − N, 0), which any N pairs would give
    sine: float = np.nan  # of the largest angle between the two kernels
    residual: float = np.nan  # ‖δ⁰Πx‖ / ‖δ⁰x‖, with Π the spectral kernel's projector
    variance_share: float = np.nan  # of the N pairs' vectors in the edge space, kept by Π
    held_out_share: float = np.nan  # of the held-out pairs' energy, kept by Π


def check_kernel(a: Float[Array, "pairs d"], b: Float[Array, "pairs d"], k: int) -> KernelCheck:
    """L comes from the first third of the pairs, P from two thirds, and the rest are held out.

    P needs the extra third because 2N vectors span only 2N − 1 axes. All runs in float64, since
    float32 leaves a zero eigenvalue at about 1e-7 of the largest.
    """
    n = len(a) // 3
    if not 1 <= k <= min(4 * n - 1, a.shape[1]):
        raise ValueError(f"{len(a)} pairs of width {a.shape[1]} are too few for k = {k}: lower k.")
    matching = simplicial_complex(2 * n, np.arange(2 * n).reshape(2, n).T)
    with jax.enable_x64(True):
        arrays = _restricted(a, b, n, k)
        coboundary = np.asarray(constant_sheaf(matching, k).d0(arrays[0]))
        x, held_out, zero, vectors = jax.device_get(arrays)
    spectral = vectors[:, zero]
    algebraic = null_space(coboundary, constant_sheaf(matching).tolerance)[0].T
    sizes = (spectral.shape[1], algebraic.shape[1], max(k - n, 0))
    if not spectral.size or not coboundary.any():
        return KernelCheck(*sizes)

    def kept(rows: Float[np.ndarray, "rows k"]) -> float:
        return float(np.linalg.norm(rows @ spectral) / (np.linalg.norm(rows) or np.nan))

    sine = float(np.linalg.norm(spectral @ spectral.T - algebraic @ algebraic.T, 2))
    return KernelCheck(
        *sizes, sine, kept(coboundary), kept(x - x.mean(0)) ** 2, kept(held_out) ** 2
    )


@kernel("n", "k")
def _restricted(a: Array, b: Array, n: int, k: int) -> tuple[Array, Array, Array, Array]:
    """In the edge space: the N pairs, the held-out differences, and L's zeros and vectors."""
    a, b = a.astype(jnp.float64), b.astype(jnp.float64)
    axes, _, mean, _ = principal_axes((a[: 2 * n], b[: 2 * n]), k)
    x = (jnp.concatenate([a[:n], b[:n]]) - mean) @ axes
    values, vectors = jnp.linalg.eigh(pair_moments(x).within)
    return x, (a - b)[2 * n :] @ axes, values <= noise_floor(values), vectors
