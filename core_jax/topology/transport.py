"""Orthogonal transports between point clouds, and their holonomy around a loop."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.numerics import kernel


@kernel()
def procrustes(
    source: Float[Array, "*batch n k"], target: Float[Array, "*batch n k"]
) -> Float[Array, "*batch k k"]:
    """The orthogonal R that minimises Σ‖R xᵢ − yᵢ‖² over centred rows.

    Reflections are allowed: otherwise negating an axis would change the fit. R is unique only if
    the clouds' cross-covariance has full rank.
    """
    if source.shape != target.shape or source.ndim < 2 or source.shape[-2] <= source.shape[-1]:
        raise ValueError(
            f"Give two clouds of one shape (n, k) with n > k, not {source.shape}, {target.shape}."
        )
    x, y = (cloud - cloud.mean(-2, keepdims=True) for cloud in (source, target))
    u, _, vt = jnp.linalg.svd(y.mT @ x)
    return u @ vt


@kernel()
def holonomy(transports: Float[Array, "*batch steps k k"]) -> Float[Array, " *batch"]:
    """‖I − R_last ⋯ R_first‖_F: 0 for a flat connection, and at most 2√k.

    A change of basis at any stop conjugates the product, so it leaves this norm unchanged.
    """
    identity = product = jnp.eye(transports.shape[-1], dtype=transports.dtype)
    for step in jnp.unstack(transports, axis=-3):
        product = step @ product
    return jnp.linalg.matrix_norm(identity - product)


@kernel()
def loop_holonomy(clouds: Float[Array, "n stops k"]) -> Float[Array, ""]:
    """The holonomy of Procrustes transports from each stop to the next, and back to the first.

    The n points come first, so `core_jax.bootstrap` can resample them.
    """
    stops = clouds.swapaxes(0, 1)
    return holonomy(procrustes(stops, jnp.roll(stops, -1, axis=0)))


@kernel()
def weakest_link(clouds: Float[Array, "n stops k"]) -> Float[Array, ""]:
    """The lowest canonical correlation between neighbouring stops of the loop.

    Near 0, some direction has no counterpart at the next stop, so its transport is arbitrary.
    """
    bases = jnp.linalg.qr((clouds - clouds.mean(0)).swapaxes(0, 1))[0]
    return jnp.linalg.svdvals(bases.mT @ jnp.roll(bases, -1, axis=0)).min()


@kernel("draws")
def shuffled_holonomy(
    clouds: Float[Array, "n stops k"], key: PRNGKeyArray, draws: int
) -> Float[Array, " draws"]:
    """The null: each stop keeps its cloud, but its points are matched at random."""

    def draw(key: PRNGKeyArray) -> Float[Array, ""]:
        keys = jax.random.split(key, clouds.shape[1])
        return loop_holonomy(jax.vmap(jax.random.permutation, (0, 1), 1)(keys, clouds))

    return jax.lax.map(draw, jax.random.split(key, draws))
