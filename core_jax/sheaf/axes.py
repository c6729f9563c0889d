"""The top principal axes P₀, by whichever of the two square matrices is smaller."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from core_jax.numerics import eigh_descending, signs

Rows = Float[Array, "n d"]
Blocks = list[list[Float[Array, "rows columns"]]]

ROWS_AT_ONCE = 2048
LEAST_PIECE = 192
MOST_PIECES = 8


class Principal(NamedTuple):
    axes: Float[Array, "d k"]
    scores: Float[Array, "n k"]
    mean: Float[Array, " d"]
    coordinate_variances: Float[Array, " d"]


def principal_axes(x: Rows | tuple[Rows, ...], k: int) -> Principal:
    """Of x, or of a tuple of arrays as if they were stacked."""
    parts = jax.tree.leaves(x)
    n, d = sum(map(len, parts)), parts[0].shape[1]
    # Centring first keeps a large mean from swamping the variance in the products.
    mean = jnp.stack([part.sum(0) for part in parts]).sum(0) / n
    if n < d:
        x = jnp.concatenate(parts) - mean
        scores = scores_from_gram(_lower_half(_lower_blocks(_pieces(x, 0))), k)
        squares = (scores * scores).sum(0)
        # XLA would fold these transposes into a product that runs at half the speed on a CPU.
        weights = optimization_barrier((scores / jnp.where(squares > 0, squares, 1)).T)
        return Principal(optimization_barrier(weights @ x).T, scores, mean, (x * x).mean(0))
    scatter = _scatter(parts, mean)
    axes = eigh_descending(scatter, k)[1]
    scores = jnp.concatenate([_projected(part, mean, axes) for part in parts])
    flips = signs(scores)
    return Principal(axes * flips, scores * flips, mean, jnp.diagonal(scatter) / n)


def scores_from_gram(gram: Float[Array, "n n"], k: int) -> Float[Array, "n k"]:
    """Coordinates on the top k principal axes, from the products of centred vectors."""
    values, vectors = eigh_descending(gram, k)
    return vectors * signs(vectors) * jnp.sqrt(values.clip(min=0))


def _scatter(parts: list[Rows], mean: Float[Array, " d"]) -> Float[Array, "d d"]:
    """The lower half of (x − mean)ᵀ(x − mean), with no copy of x."""

    def add(x: Rows, block: Array, totals: Blocks) -> Blocks:
        size = _blocks(x)[1]
        # The last block is moved back to fit, and must not count a row twice.
        start = jnp.minimum(block * size, len(x) - size)
        fresh = (start + jnp.arange(size) >= block * size)[:, None]
        rows = jnp.where(fresh, jax.lax.dynamic_slice_in_dim(x, start, size) - mean, 0)
        products = _lower_blocks([piece.T for piece in optimization_barrier(_pieces(rows, 1))])
        return jax.tree.map(jnp.add, totals, products)

    totals = _lower_blocks(_pieces(jnp.zeros((len(mean), 0), mean.dtype), 0))
    for x in parts:
        totals = jax.lax.fori_loop(0, _blocks(x)[0], partial(add, x), totals)
    return _lower_half(totals)


def _projected(x: Rows, mean: Float[Array, " d"], axes: Float[Array, "d k"]) -> Float[Array, "n k"]:
    count, size = _blocks(x)

    def fill(block: Array, scores: Array) -> Array:
        rows = jax.lax.dynamic_slice_in_dim(x, block * size, size) - mean
        return jax.lax.dynamic_update_slice_in_dim(scores, rows @ axes, block * size, 0)

    return jax.lax.fori_loop(0, count, fill, jnp.zeros((len(x), axes.shape[1]), x.dtype))


def _blocks(x: Rows) -> tuple[int, int]:
    """How many blocks of rows, and their size."""
    count = -(-len(x) // ROWS_AT_ONCE)
    return count, -(-len(x) // count)


def _pieces(x: Float[Array, "n d"], axis: int) -> list[Array]:
    return jnp.array_split(x, min(max(2, x.shape[axis] // LEAST_PIECE), MOST_PIECES), axis)


def _lower_blocks(pieces: list[Float[Array, "rows inner"]]) -> Blocks:
    """The blocks of xxᵀ up to the diagonal. XLA has no symmetric product."""
    return [[a @ b.T for b in pieces[: i + 1]] for i, a in enumerate(pieces)]


def _lower_half(blocks: Blocks) -> Float[Array, "n n"]:
    """With zeros above the diagonal blocks, which eigh does not read."""
    rows = [jnp.hstack(row) for row in blocks]
    return jnp.vstack([jnp.pad(r, ((0, 0), (0, rows[-1].shape[1] - r.shape[1]))) for r in rows])
