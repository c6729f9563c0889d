"""Random draws. Resamples come a block at a time, so that memory stays bounded."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from core_jax.devices import sharded
from core_jax.numerics import kernel

# Numbers held by one block. On a CPU this stays near the cache; a GPU wants few launches.
CPU_BLOCK = 1 << 19
GPU_BLOCK = 1 << 25
MOST_FOR_TWO_DIGITS = 2048  # 2⁻³² is then under a thousandth of the chance of two indices


def block_size() -> int:
    return CPU_BLOCK if jax.default_backend() == "cpu" else GPU_BLOCK


def cluster_ids(clusters: Any, values: Any) -> tuple[Int[np.ndarray, " n"] | None, int]:
    """Labels as numbers from 0, or None if no two cases share one; and how many there are."""
    n = np.shape(values)[0]
    if clusters is None:
        return None, n
    labels, ids = np.unique(np.asarray(clusters), return_inverse=True)
    if ids.shape != (n,):
        raise ValueError(f"clusters must hold one label for each of the {n} cases.")
    return None if len(labels) == n else ids, len(labels)


def in_blocks(
    draw: Callable[[PRNGKeyArray, int], Float[Array, "block ..."]],
    key: PRNGKeyArray,
    n_resamples: int,
    numbers_each: int,
) -> Float[Array, "resamples ..."]:
    """Call `draw(key, count)` until there are enough rows."""
    blocks = -(-n_resamples // max(1, block_size() // numbers_each))
    count = -(-n_resamples // blocks)
    rows = sharded(
        partial(jax.lax.map, lambda key: draw(key, count)), jax.random.split(key, blocks)
    )
    return rows.reshape(-1, *rows.shape[2:])[:n_resamples]


def draw_words(key: PRNGKeyArray, shape: tuple[int, ...]) -> UInt32[Array, "..."]:
    """XLA's own Threefry, which on a CPU is five times as fast as `jax.random.bits`."""
    state = jax.random.bits(key, (4,), jnp.uint32)
    algorithm = jax.lax.RandomAlgorithm.RNG_THREE_FRY
    return jax.lax.rng_bit_generator(state, shape, jnp.uint32, algorithm)[1]


def draw_normal(key: PRNGKeyArray, shape: tuple[int, ...]) -> Float[Array, "..."]:
    """Standard normal float32, from the midpoints of 2²³ equal steps of probability."""
    steps = (draw_words(key, shape) >> 9).astype(jnp.float32) - (2**22 - 0.5)
    return 2**0.5 * jax.lax.erf_inv(steps / 2**22)


def draw_indices(key: PRNGKeyArray, count: int, n: int) -> Int[Array, "count n"]:
    """Uniform indices below n. The chance of each, or of each two, is right to within 2⁻³².

    Random bits dominate a CPU bootstrap, and `randint` would spend two words on an index. Here a
    word is a fraction, and its first one or two digits in base n are the indices.
    """
    digits = 2 if n <= MOST_FOR_TWO_DIGITS else 1
    words = draw_words(key, (count, -(-n // digits)))
    if n >= 1 << 16:
        return (words % jnp.uint32(n)).astype(jnp.int32)
    if digits == 2:
        words = jnp.stack([words, words * n]).reshape(count, -1)[:, :n]
    # The high word of words × n, in 32-bit halves: unlike a remainder, it vectorises.
    return (((words >> 16) * n + (((words & 0xFFFF) * n) >> 16)) >> 16).astype(jnp.int32)


def draw_counts(key: PRNGKeyArray, count: int, n: int) -> Float[Array, "count n"]:
    """How often each case occurs in each resample of `draw_indices`."""
    where = (jnp.arange(count)[:, None], draw_indices(key, count, n))
    counts = jnp.zeros((count, n), jnp.float32)
    return counts.at[where].add(1, mode="promise_in_bounds", wrap_negative_indices=False)


@kernel("count", "n")
def permutations(key: PRNGKeyArray, count: int, n: int) -> Int[Array, "count n"]:
    return jax.random.uniform(key, (count, n)).argsort(axis=1)


def resampled_sums(
    values: Float[Array, "n columns"], key: PRNGKeyArray, n_resamples: int
) -> Float[Array, "resamples columns"]:
    """Column sums under resampling of the rows. One key gives the same resamples to any columns."""
    n, columns = values.shape

    def draw(key: PRNGKeyArray, count: int) -> Float[Array, "count columns"]:
        if columns > 2:  # counting once is then cheaper than gathering for each column
            return draw_counts(key, count, n) @ values
        indices = draw_indices(key, count, n)
        picks = [
            column.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
            for column in values.T
        ]
        return jnp.stack([pick.sum(1) for pick in picks], axis=1)

    return in_blocks(draw, key, n_resamples, n)
