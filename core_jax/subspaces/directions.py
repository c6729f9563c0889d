"""Directions: a difference of means, random ones, and their lengths."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.numerics import kernel, unit


@kernel()
def mean_difference(target: Float[Array, "n d"], source: Float[Array, "m d"]) -> Float[Array, " d"]:
    """Δ = mean(target) − mean(source)."""
    return target.mean(0) - source.mean(0)


@kernel("count", "d")
def random_directions(key: PRNGKeyArray, count: int, d: int) -> Float[Array, "count d"]:
    """Uniform unit vectors. Row i is the same whatever the count."""
    keys = jax.vmap(jax.random.fold_in, in_axes=(None, 0))(key, jnp.arange(count))
    return unit(jax.vmap(lambda key: jax.random.normal(key, (d,), jnp.float32))(keys))


@kernel()
def with_length(x: Float[Array, "*batch d"], length: float) -> Float[Array, "*batch d"]:
    return length * unit(x)


@kernel()
def mean_norm(x: Float[Array, "*batch d"]) -> Float[Array, ""]:
    return jnp.linalg.norm(x, axis=-1).mean()


@kernel()
def style_axis(delta: Float[Array, " d"]) -> Float[Array, " d"]:
    """Δ/‖Δ‖². Along it, the source's mean and the target's are 1 apart."""
    return delta / (delta @ delta)
