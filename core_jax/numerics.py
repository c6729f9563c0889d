"""Precision rules and small pieces of linear algebra that every kernel shares."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache, wraps
from importlib import import_module
from typing import Any, ParamSpec, TypeVar, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float
from threadpoolctl import ThreadpoolController

P = ParamSpec("P")
R = TypeVar("R")

# A float32 eigensolver errs by about 1e-7 of the largest eigenvalue. On real activations that
# turns the bottom eigenvectors by about 1e-3 radians at this ratio of largest to smallest.
FLOAT32_CONDITION = 5e3
MOST_SERIAL_ORDER = 1024


def kernel(*static: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """`jax.jit`, with every product in full precision: GPUs otherwise round float32 to TF32."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        @wraps(function)
        def precise(*args: P.args, **kwargs: P.kwargs) -> R:
            with jax.default_matmul_precision("highest"):
                return function(*args, **kwargs)

        return cast(Callable[P, R], jax.jit(precise, static_argnames=static))

    return decorate


def as_float(x: ArrayLike) -> Float[Array, "..."]:
    """An array of float32 or better."""
    x = jnp.asarray(x)
    return x if x.dtype in (jnp.float32, jnp.float64) else x.astype(jnp.float32)


def in_enough_precision(solve: Callable[..., tuple[R, Array]], *arrays: Any) -> R:
    """Run `solve`, which also returns a condition number; repeat in float64 if that is large.

    The result is float32 either way, and global settings are untouched. Inside a caller's own
    `jit` or `vmap` the condition number cannot be read, so the inputs' precision is used.
    """
    result, condition = solve(*arrays)
    if isinstance(condition, jax.core.Tracer) or condition.dtype == jnp.float64:
        return result
    if (jax.device_get(condition) < FLOAT32_CONDITION).all():
        return result
    return in_float64(solve, *arrays)


def in_float64(solve: Callable[..., tuple[R, Array]], *arrays: Any) -> R:
    with jax.enable_x64(True):
        return cast_tree(solve(*cast_tree(arrays, jnp.float64))[0], jnp.float32)


def lapack_threads(order: int) -> AbstractContextManager[Any]:
    """Keep LAPACK to one thread while matrices up to this order are solved on a CPU.

    More threads do not speed up a small eigenproblem, and after it they spin, which halves the
    speed of XLA's own products. The setting is restored afterwards.
    """
    if order > MOST_SERIAL_ORDER or jax.default_backend() != "cpu":
        return nullcontext()
    return _blas().limit(limits=1)


@cache
def _blas() -> ThreadpoolController:
    import_module("scipy.linalg")  # JAX calls SciPy's LAPACK, which must be loaded to be found
    return ThreadpoolController().select(user_api="blas")


@kernel("dtype")
def cast_tree(tree: R, dtype: Any) -> R:
    def cast_leaf(x: Array) -> Array:
        if jnp.issubdtype(x.dtype, jnp.floating):
            return x.astype(dtype)
        return x.astype(jnp.int32) if x.dtype == jnp.int64 else x

    return jax.tree.map(cast_leaf, tree)


def spread(values: Float[Array, "*batch n"]) -> Float[Array, " *batch"]:
    """Largest over smallest; infinite unless all are positive."""
    smallest = values.min(-1)
    return jnp.where(smallest > 0, values.max(-1) / smallest, jnp.inf)


def rounding(x: Any) -> Any:
    """How far from each of these numbers another may lie, and differ from it only by rounding."""
    return 4 * float(jnp.finfo(jnp.result_type(x, float)).eps) * abs(x)


def noise_floor(eigenvalues: Float[Array, " n"]) -> Float[Array, ""]:
    """Below this lies only rounding: the solver's or, in float64, that of float32 data."""
    return max(1e-11, float(jnp.finfo(eigenvalues.dtype).eps)) * eigenvalues.max()


def eigh_descending(
    matrix: Float[Array, "n n"], count: int | None = None
) -> tuple[Float[Array, " count"], Float[Array, "n count"]]:
    values, vectors = jnp.linalg.eigh(matrix, symmetrize_input=False)
    return values[::-1][:count], vectors[:, ::-1][:, :count]


def signs(columns: Float[Array, "d m"]) -> Float[Array, " m"]:
    """The signs that make each column's largest entry positive."""
    return jnp.where(columns.max(0) >= -columns.min(0), 1, -1).astype(columns.dtype)


def unit(x: Float[Array, "..."], axis: int = -1) -> Float[Array, "..."]:
    """Scale to length one along an axis. Zero stays zero."""
    squares = (x * x).sum(axis, keepdims=True)
    return x * jax.lax.rsqrt(jnp.where(squares > 0, squares, 1))


def with_ridge(matrix: Float[Array, "k k"], share: float) -> Float[Array, "k k"]:
    """Add `share` of the mean eigenvalue to the diagonal."""
    return matrix + share * jnp.diagonal(matrix).mean() * jnp.eye(len(matrix), dtype=matrix.dtype)


def solve_each(function: Callable[[Any], R], inputs: Any, at_once: int | None = None) -> R:
    """`vmap` for a function that factorises matrices, with at most `at_once` rows in memory.

    On a CPU it loops instead. A batched LAPACK call there holds one of XLA's threads while it
    waits for the others, so as many such calls at once as there are threads never return.
    """
    if jax.default_backend() == "cpu":
        return jax.lax.map(function, inputs)
    if at_once is None:
        return jax.vmap(function)(inputs)
    return jax.lax.map(function, inputs, batch_size=at_once)


def over_leading_axes(function: Callable[..., R], count: int) -> Callable[..., R]:
    if count == 0:
        return function
    inner = over_leading_axes(function, count - 1)
    return lambda *arrays: solve_each(lambda row: inner(*row), arrays)
