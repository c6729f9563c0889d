"""Steering directions, from a difference of means Δ and a decomposition."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.decomposition import Decomposition
from core_jax.numerics import kernel, unit
from core_jax.restrictions import whitened_transform

DIRECTED = ("caa", "mean_of_differences", "h0_removed", "h1_dims", "fisher_dims", "variance_dims")


@kernel()
def mean_difference(target: Float[Array, "n d"], source: Float[Array, "m d"]) -> Float[Array, " d"]:
    """Δ = mean(target) − mean(source)."""
    return target.mean(0) - source.mean(0)


@kernel("method")
def steering_direction(
    method: str, dec: Decomposition, delta: Float[Array, " d"]
) -> Float[Array, " d"]:
    """The part of Δ that a method keeps, not yet scaled.

    `caa` is Δ, and so is `mean_of_differences`. `h0_removed` is Δ − Π_H⁰ Δ. The others keep m
    coordinates: those of highest Σ λ (Pv)² over H¹ (`h1_dims`), the same under the Fisher baseline
    (`fisher_dims`), or those of highest variance (`variance_dims`).
    """
    if method not in DIRECTED:
        raise ValueError(f"Unknown method {method!r}: use {', '.join(DIRECTED)}.")
    if method in ("caa", "mean_of_differences"):
        return delta
    if method == "h0_removed":
        return delta - dec.h0 @ (delta @ dec.h0)
    if method == "variance_dims":
        scores = dec.coordinate_variances
    else:
        scores = _h1_scores(dec if method == "h1_dims" else _fisher(dec))
    chosen = jax.lax.top_k(scores, dec.m)[1]
    return jnp.zeros_like(delta).at[chosen].set(delta[chosen])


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


def _h1_scores(dec: Decomposition) -> Float[Array, " d"]:
    pulled_back = dec.axes @ (dec.transform @ dec.eigenvectors[:, -dec.m :])
    return pulled_back**2 @ dec.eigenvalues[-dec.m :]


def _fisher(dec: Decomposition) -> Decomposition:
    return dec.remapped(whitened_transform(dec.variances), "fisher")
