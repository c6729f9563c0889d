"""Confidence intervals from bootstrap draws."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, get_args

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float, Int

from core_jax.numerics import rounding

Method = Literal["percentile", "basic", "bca"]

# A draw this near the estimate, as a share of a typical draw's distance, ties with it. That is far
# above the rounding of a sum, and so narrow that it makes no difference to continuous data.
TIE = 1e-3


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
    errors = jnp.where(jnp.abs(errors) <= rounding(estimate)[:, None] / 2, 0, errors)
    tails = jnp.array([1 - confidence, 1 + confidence], errors.dtype) / 2
    levels = jnp.broadcast_to(tails, (len(estimate), 2))
    if method == "bca":
        assert influence is not None
        levels = _bca_levels(errors, influence, tails)
    low, high = _quantiles(errors, levels).T
    if method == "basic":
        low, high = -high, -low
    # A bound of exactly zero must not come out as a rounding error of either sign.
    bounds, zero = (estimate + low, estimate + high), 2 * rounding(estimate)
    return Interval(estimate, *(jnp.where(jnp.abs(b) < zero, 0, b) for b in bounds))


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
    half_step, sizes = 0.5 / errors.shape[1], jnp.abs(errors)
    typical = jnp.where(jnp.isfinite(sizes), sizes, 0).mean(1, keepdims=True)
    sides = jnp.sign(errors) * (sizes > TIE * typical)
    bias = ndtri(((1 - sides.mean(1)) / 2).clip(half_step, 1 - half_step))[:, None]
    scale = jnp.abs(influence).max(0)
    scaled = influence / jnp.where(scale > 0, scale, 1)
    acceleration = (scaled**3).sum(0) / (6 * (scaled**2).sum(0).clip(min=1) ** 1.5)
    z = bias + ndtri(tails)
    return ndtr(bias + z / (1 - acceleration[:, None] * z))


def _quantiles(
    x: Float[Array, "statistics resamples"], levels: Float[Array, "statistics 2"]
) -> Float[Array, "statistics 2"]:
    """Linearly interpolated quantiles; NaN where a row holds one."""
    position = levels * (x.shape[1] - 1)
    ranks = jnp.hstack([jnp.floor(position), jnp.ceil(position)]).astype(jnp.int32)
    below, above = jnp.split(_order_statistics(x, ranks), 2, axis=1)
    value = jnp.where(below == above, below, below + (position % 1) * (above - below))
    return jnp.where(jnp.isnan(x).any(1, keepdims=True), jnp.nan, value)


def _order_statistics(
    x: Float[Array, "rows n"], ranks: Int[Array, "rows ranks"]
) -> Float[Array, "rows ranks"]:
    """`sort(x)[ranks]`, found a bit at a time by counting: on a CPU, ten times as fast."""
    width = 8 * x.dtype.itemsize
    integer = jnp.dtype(f"int{width}")

    def flip(bits: Array) -> Array:
        """Puts floats' bit patterns in order, and is its own inverse."""
        return jnp.where(bits < 0, bits ^ jnp.iinfo(integer).max, bits)

    keys = flip(x.view(integer))

    def decide_bit(step: Int[Array, ""], found: Int[Array, "rows ranks"]) -> Array:
        trial = found + (jnp.ones((), integer) << (width - 1 - step).astype(integer))
        smaller = [(keys < column[:, None]).astype(jnp.int32) for column in trial.T]
        # One reduction of several operands reads the keys once, and stores no comparison.
        zeros, add = [jnp.int32(0)] * len(smaller), partial(jax.tree.map, jnp.add)
        counts = jnp.stack(jax.lax.reduce(smaller, zeros, add, (1,)), axis=1)
        return jnp.where(counts <= ranks, trial, found)

    lowest = jnp.full(ranks.shape, jnp.iinfo(integer).min, integer)
    return flip(jax.lax.fori_loop(0, width, decide_bit, lowest)).view(x.dtype)
