"""Confidence intervals from bootstrap draws."""

from dataclasses import dataclass
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float

Method = Literal["percentile", "basic", "bca"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Interval:
    estimate: Float[Array, " *statistics"]
    low: Float[Array, " *statistics"]
    high: Float[Array, " *statistics"]

    def __getitem__(self, index: Any) -> "Interval":
        return Interval(self.estimate[index], self.low[index], self.high[index])


def check_options(n: int, n_resamples: int, method: str, confidence: float) -> None:
    if method not in get_args(Method):
        raise ValueError(f"Unknown method {method!r}: use {', '.join(get_args(Method))}.")
    if n < 2 or n_resamples < 2:
        raise ValueError(
            f"An interval needs 2 or more cases and resamples, not {n} and {n_resamples}."
        )
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must lie between 0 and 1, such as 0.95; it is {confidence}.")


def from_draws(
    estimate: Float[Array, " statistics"],
    errors: Float[Array, "statistics resamples"],
    influence: Float[Array, "cases statistics"] | None,
    method: Method,
    confidence: float,
) -> Interval:
    """`errors` are the draws minus the estimate. BCa also needs `jackknife_influence`."""
    tails = jnp.array([1 - confidence, 1 + confidence], errors.dtype) / 2
    levels = jnp.broadcast_to(tails, (len(estimate), 2))
    if method == "bca":
        assert influence is not None
        levels = _bca_levels(errors, influence, tails)
    low, high = _quantiles(errors, levels).T
    if method == "basic":
        low, high = -high, -low
    # A bound of exactly zero must not come out as a rounding error of either sign.
    rounding = 8 * jnp.finfo(estimate.dtype).eps * jnp.abs(estimate)
    bounds = (estimate + low, estimate + high)
    return Interval(estimate, *(jnp.where(jnp.abs(b) < rounding, 0, b) for b in bounds))


def jackknife_influence(
    left_out: Float[Array, "cases statistics"],
) -> Float[Array, "cases statistics"]:
    """From the statistic with each case left out. Independent samples' values concatenate."""
    return (left_out.mean(0) - left_out) * (1 - 1 / len(left_out))


def _bca_levels(
    errors: Float[Array, "statistics resamples"],
    influence: Float[Array, "cases statistics"],
    tails: Float[Array, " 2"],
) -> Float[Array, "statistics 2"]:
    # Ties count half, as they must for discrete data; all-equal data then has no bias.
    half_step = 0.5 / errors.shape[1]
    bias = ndtri(((1 - jnp.sign(errors).mean(1)) / 2).clip(half_step, 1 - half_step))[:, None]
    scale = jnp.abs(influence).max(0)
    scaled = influence / jnp.where(scale > 0, scale, 1)
    acceleration = (scaled**3).sum(0) / (6 * (scaled**2).sum(0).clip(min=1) ** 1.5)
    z = bias + ndtri(tails)
    return ndtr(bias + z / (1 - acceleration[:, None] * z))


def _quantiles(
    x: Float[Array, "statistics resamples"], levels: Float[Array, "statistics 2"]
) -> Float[Array, "statistics 2"]:
    """Linearly interpolated quantiles; NaN where a row holds one."""
    # XLA sorts integers four times as fast as floats on a CPU. Flipping the low bits of negative
    # floats puts their bit patterns in order, and is its own inverse.
    integer = jnp.dtype(f"int{8 * x.dtype.itemsize}")

    def flip(bits: Array) -> Array:
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)

    ordered = jax.lax.sort(flip(x.view(integer)), is_stable=False)
    position = levels * (x.shape[1] - 1)
    below, above = (
        flip(jnp.take_along_axis(ordered, index.astype(jnp.int32), axis=1)).view(x.dtype)
        for index in (jnp.floor(position), jnp.ceil(position))
    )
    value = jnp.where(below == above, below, below + (position % 1) * (above - below))
    return jnp.where(jnp.isnan(x).any(1, keepdims=True), jnp.nan, value)
