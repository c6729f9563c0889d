"""Orthonormal bases, and how much two of them share."""

from jaxtyping import Array, Float

from core_jax.numerics import kernel


@kernel()
def overlap(
    u: Float[Array, "*batch d m"], v: Float[Array, "*batch d m"]
) -> Float[Array, " *batch"]:
    """‖UᵀV‖²_F / m for orthonormal bases: 1 for one subspace, m/d by chance."""
    return ((u.mT @ v) ** 2).sum((-2, -1)) / u.shape[-1]
