"""Run one factorising kernel on many inputs, in the way that suits the device."""

import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from core_jax.devices import is_sharding, sharded
from core_jax.numerics import kernel, lapack_threads, solve_each

R = TypeVar("R")

MOST_THREADS = 8
MEMORY_SHARE = 1 / 8  # of an accelerator, which the model needs too
WORKSPACE = 8  # an item's temporaries, as a multiple of its inputs


def each(function: Callable[..., R], axes: int, *inputs: Any, **options: Any) -> R:
    """`function(*item, **options)` for each item along the first `axes` axes of the inputs.

    Those axes broadcast, so what the items share is given once. An accelerator takes as many
    items at once as its memory allows. A CPU gives each core an item: small eigenproblems gain
    nothing from threads of their own, and one compilation then serves any number of them.
    """
    leaves = jax.tree.leaves(inputs)
    shape = np.broadcast_shapes(*(leaf.shape[:axes] for leaf in leaves))
    item = sum(math.prod(leaf.shape[axes:]) * leaf.dtype.itemsize for leaf in leaves)
    at_once = min(math.prod(shape), items_at_once(WORKSPACE * item))
    if on_host(leaves):
        threads = min(at_once, MOST_THREADS, os.cpu_count() or 1)
        found = _in_threads(partial(function, **options), shape, threads, jax.device_get(inputs))
        return jax.tree.map(lambda *x: np.stack(x).reshape(shape + x[0].shape), *found)
    return _in_batches(function, shape, at_once, tuple(options.items()), inputs)


def items_at_once(item_bytes: int) -> int:
    """From the device's whole memory, not what is free, so that shapes repeat between calls."""
    limit = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 1 << 33)
    return max(1, int(MEMORY_SHARE * limit) // item_bytes)


def on_host(leaves: list[Any]) -> bool:
    """Whether `each` would give these arrays to the CPU's cores."""
    traced = any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)
    return jax.default_backend() == "cpu" and not traced and not is_sharding()


def _item(inputs: Any, index: tuple[Any, ...]) -> Any:
    def pick(leaf: Any) -> Any:
        return leaf[
            tuple(0 if size == 1 else i for size, i in zip(leaf.shape, index, strict=False))
        ]

    return jax.tree.map(pick, inputs)


def _in_threads(
    function: Callable[..., R], shape: tuple[int, ...], threads: int, inputs: Any
) -> list[R]:
    wide = jax.dtypes.canonicalize_dtype(np.float64) == np.float64  # a thread does not inherit it

    def run(index: tuple[int, ...]) -> R:
        with jax.enable_x64(wide):
            return jax.tree.map(np.asarray, function(*_item(inputs, index)))

    first, *rest = np.ndindex(shape)
    with lapack_threads(0), ThreadPoolExecutor(threads) as pool:
        return [run(first), *pool.map(run, rest)]  # the first alone, since it may compile


@kernel("function", "shape", "at_once", "options")
def _in_batches(
    function: Callable[..., R],
    shape: tuple[int, ...],
    at_once: int,
    options: tuple[tuple[str, Any], ...],
    inputs: Any,
) -> R:
    def run(flat: jax.Array) -> R:
        return function(*_item(inputs, jnp.unravel_index(flat, shape)), **dict(options))

    found = sharded(partial(solve_each, run, at_once=at_once), jnp.arange(math.prod(shape)))
    return jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), found)


@kernel()
def stacked(*trees: R) -> R:
    """Trees of equal shapes as one, with a new first axis."""
    return jax.tree.map(lambda *x: jnp.stack(x), *trees)


@kernel("axis")
def joined(*trees: R, axis: int) -> R:
    """Trees as one, with their arrays end to end."""
    return jax.tree.map(lambda *x: jnp.concatenate(x, axis), *trees)
