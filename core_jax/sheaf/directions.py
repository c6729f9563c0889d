"""Steering directions, from a difference of means Δ and a decomposition."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from core_jax.numerics import kernel
from core_jax.sheaf.decomposition import SheafFit
from core_jax.sheaf.restrictions import whitened_transform

DIRECTED = ("caa", "mean_of_differences", "h0_removed", "h1_dims", "fisher_dims", "variance_dims")


@kernel("method")
def steering_direction(method: str, dec: SheafFit, delta: Float[Array, " d"]) -> Float[Array, " d"]:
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


def _h1_scores(dec: SheafFit) -> Float[Array, " d"]:
    pulled_back = dec.axes @ (dec.transform @ dec.eigenvectors[:, -dec.m :])
    return pulled_back**2 @ dec.eigenvalues[-dec.m :]


def _fisher(dec: SheafFit) -> SheafFit:
    return dec.remapped(whitened_transform(dec.variances), "fisher")
