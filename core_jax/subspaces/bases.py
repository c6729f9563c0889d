"""Orthonormal bases, and how much two of them share."""

import numpy as np
from jaxtyping import Array, Float

from core_jax.numerics import kernel

# A column that adds less than this to the span of those before it adds only rounding.
LEAST_NEW = 1e-5


@kernel()
def overlap(
    u: Float[Array, "*batch d m"], v: Float[Array, "*batch d m"]
) -> Float[Array, " *batch"]:
    """‖UᵀV‖²_F / m for orthonormal bases: 1 for one subspace, m/d by chance."""
    return ((u.mT @ v) ** 2).sum((-2, -1)) / u.shape[-1]


def orthonormal(columns: Float[np.ndarray, "d m"]) -> Float[np.ndarray, "d m"]:
    """An orthonormal basis of the columns' span, whose first vector keeps the first's sign.

    It runs on the host in float64, so that columns of any scale give the same basis.
    """
    columns = np.asarray(columns, np.float64)
    if not np.isfinite(columns).all():
        raise ValueError("it holds inf or NaN")
    if not (sizes := np.abs(columns).max(0)).all():
        raise ValueError("it is zero" if len(sizes) == 1 else f"column {sizes.argmin()} is zero")
    columns = columns / sizes
    q, r = np.linalg.qr(columns / np.linalg.norm(columns, axis=0))
    if (new := np.abs(np.diagonal(r))).min() < LEAST_NEW:
        raise ValueError(f"column {new.argmin()} is a mix of those before it")
    return q * np.sign(np.diagonal(r))
