"""The split, the random draws and the summaries of draws that the criteria share."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import permutations

Z_95 = 1.959964


def halves(x: Shaped[Array, "n ..."]) -> tuple[Array, Array]:
    """The rows that fit, and the rows that score."""
    return x[: (len(x) + 1) // 2], x[(len(x) + 1) // 2 :]


def random_heads(
    key: PRNGKeyArray,
    layers: Int[np.ndarray, " sites"],
    heads: Int[np.ndarray, " sites"],
    n_heads: int,
    count: int,
) -> Int[np.ndarray, "circuits sites"]:
    """The given heads, then `count` circuits made by relabelling the heads of each layer.

    A draw may hold some of the given heads. Only then is a circuit that was itself picked at
    random exchangeable with the draws, so that its rank among them is a p-value.
    """
    orders = relabellings(key, int(layers.max(initial=0)) + 1, n_heads, count)
    return np.vstack([heads, orders[:, layers, heads]])


def relabellings(
    key: PRNGKeyArray, depth: int, n_heads: int, count: int
) -> Int[np.ndarray, "circuits layers heads"]:
    """`count` ways to number the heads of each layer anew."""
    return np.asarray(permutations(key, count * depth, n_heads)).reshape(count, depth, n_heads)


def variety(circuits: Int[np.ndarray, "circuits sites"]) -> float:
    """How many different circuits there are to draw, as far as the repeats among these show."""
    repeats = (np.sort(circuits[1:]) == np.sort(circuits[0])).all(1).sum()
    return (len(circuits) - 1) / repeats if repeats else math.inf


def around(estimate: Array, error: Array, most: ArrayLike = jnp.inf) -> Interval:
    """A normal 95% interval, from a standard error, for a statistic between 0 and `most`."""
    return Interval(estimate, *((estimate + z * error).clip(0, most) for z in (-Z_95, Z_95)))


def middle(draws: Float[ArrayLike, " draws"], estimate: ArrayLike | None = None) -> Interval:
    """The range of the middle 95% of draws, about their mean or a given estimate."""
    values = np.asarray(draws)
    centre = values.mean() if estimate is None else estimate
    return Interval(*map(jnp.asarray, (centre, *np.quantile(values, [0.025, 0.975]))))
