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


@kernel()
def projected(x: Float[Array, " d"], basis: Float[Array, "d m"]) -> Float[Array, " d"]:
    """The part of x in the span of an orthonormal basis."""
    return basis @ (x @ basis)


@kernel("draws", "paired")
def shuffled_lengths(
    target: Float[Array, "n d"],
    source: Float[Array, "m d"],
    key: PRNGKeyArray,
    draws: int,
    paired: bool,
) -> Float[Array, " draws+1"]:
    """‖Δ‖, and then its length in each of `draws` shuffles of the sides.

    Paired texts swap sides within their pair. Otherwise all the texts are dealt out again.
    """
    n, m = len(target), len(source)
    if paired:
        rows, given = target - source, jnp.ones(n) / n
        weights = given * jax.random.rademacher(key, (draws, n), jnp.float32)
    else:
        rows = jnp.concatenate([target, source]) - target.mean(0)
        given = jnp.concatenate([jnp.ones(n) / n, -jnp.ones(m) / m])
        weights = jax.random.permutation(key, jnp.tile(given, (draws, 1)), 1, independent=True)
    return jnp.linalg.norm(jnp.concatenate([given[None], weights]) @ rows, axis=1)
