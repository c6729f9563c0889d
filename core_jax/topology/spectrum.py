"""Extreme eigenpairs of a sheaf Laplacian, in memory linear in the edges."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.numerics import kernel, lapack_threads
from core_jax.topology.algebra import laplacian
from core_jax.topology.chebyshev import Vector
from core_jax.topology.lanczos import Eigenpairs, basis_size, lowest_eigenpairs
from core_jax.topology.sheaves import Coboundary, Sheaf

SMALL = 256  # up to this size a dense solve is quicker than compiling the search
STRIP = 3
MOST_UNROLLED = 16
MOST_NUMBERS = 1 << 29  # in the blocks of L, or in the search's basis


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class _Strips:
    """The non-zero blocks of L, with each node's row cut into strips of STRIP blocks.

    A strip is summed in one fused loop, so few terms are left for the slow scatter. Padding every
    row to the longest would avoid the scatter, but one hub would make that quadratic.
    """

    blocks: Float[Array, "strips STRIP stalk stalk"]  # transposed: the output's axis is last
    columns: Int[Array, "strips STRIP"]
    rows: Int[Array, " strips"]

    def __call__(self, x: Vector) -> Vector:
        stalks = x.reshape(-1, self.blocks.shape[-1])
        read = stalks.at[self.columns].get(mode="promise_in_bounds", wrap_negative_indices=False)
        read = jax.lax.optimization_barrier(read)
        sums = sum(_product(read[:, s, :, None], self.blocks[:, s]) for s in range(STRIP))
        sums = jax.lax.optimization_barrier(sums)
        rows = jax.ops.segment_sum(
            sums, self.rows, len(stalks), indices_are_sorted=True, mode="promise_in_bounds"
        )
        return rows.ravel()


def _product(a: Float[Array, "*n i j"], b: Float[Array, "*n i k"]) -> Float[Array, "*n j k"]:
    """aᵀb. XLA's batched product is up to nine times slower than a fused sum on small blocks."""
    if a.shape[-2] > MOST_UNROLLED:
        return a.mT @ b
    return reduce(jnp.add, (a[..., i, :, None] * b[..., i, None, :] for i in range(a.shape[-2])))


def extreme_eigenpairs(
    sheaf: Sheaf,
    count: int,
    which: Literal["smallest", "largest"] = "smallest",
    *,
    key: PRNGKeyArray,
    tolerance: float = 1e-5,
    max_restarts: int = 200,
) -> Eigenpairs:
    """`count` eigenpairs from one end of L = δ⁰ᵀδ⁰, with repeated eigenvalues repeated.

    The search stops once every ‖Lv − λv‖ is at most tolerance × ‖L‖: check `converged`. A small
    sheaf is solved densely, and a constant one on a single copy.
    """
    total = sheaf.d0.shape[1] * sheaf.copies
    if which not in ("smallest", "largest"):
        raise ValueError(f"Unknown end {which!r}: use smallest or largest.")
    if not 1 <= count <= total:
        raise ValueError(f"count must lie from 1 to the Laplacian's size, {total}; it is {count}.")
    if tolerance <= 0 or max_restarts < 1:
        raise ValueError("tolerance and max_restarts must be positive.")
    single, needed = replace(sheaf, copies=1), -(-count // sheaf.copies)
    like = jax.ShapeDtypeStruct(single.d0.shape[1:], sheaf.dtype)
    sign, held = 1 if which == "smallest" else -1, basis_size(needed) + needed
    n_blocks = STRIP * sheaf.base.n_nodes + 2 * len(sheaf.base.edges)
    if (numbers := max(n_blocks * single.stalks[0] ** 2, held * like.size)) > MOST_NUMBERS:
        raise ValueError(
            f"The search needs {numbers:,} numbers at once, and {MOST_NUMBERS:,} is the most: "
            "use smaller stalks or a lower count."
        )
    if like.size <= max(2 * held, SMALL):
        found = _dense(sign * np.asarray(laplacian(single)), needed, tolerance)
    else:
        strips = _strips(sheaf, sign)
        with lapack_threads(held):
            found = lowest_eigenpairs(strips, like, needed, key, tolerance, max_restarts)
    arrays = (found.values, found.vectors, found.residuals)
    values, vectors, residuals = _copied(*arrays, sign, sheaf.copies, count, sheaf.base.n_nodes)
    return replace(found, values=values, vectors=vectors, residuals=residuals)


def _dense(matrix: Float[np.ndarray, "n n"], count: int, tolerance: float) -> Eigenpairs:
    values, vectors = np.linalg.eigh(matrix)
    norm, values, rows = float(np.abs(values).max()), values[:count], vectors.T[:count]
    residuals = np.linalg.norm(rows @ matrix - values[:, None] * rows, axis=1)
    converged = bool(residuals.max() <= tolerance * norm)
    arrays: tuple[Array, Array, Array] = jax.device_put((values, rows, residuals))
    return Eigenpairs(*arrays, norm, converged, count)


@kernel("copies", "count", "nodes")
def _copied(
    values: Array, rows: Array, residuals: Array, sign: int, copies: int, count: int, nodes: int
) -> tuple[Float[Array, " count"], Float[Array, "count nodes stalk"], Float[Array, " count"]]:
    """The first `count` eigenpairs of L ⊗ I, from those of sign × L."""
    vectors = jnp.kron(rows, jnp.eye(copies, dtype=rows.dtype))[:count].reshape(count, nodes, -1)
    values = (sign * values).clip(min=0)
    return values.repeat(copies)[:count], vectors, residuals.repeat(copies)[:count]


def _strips(sheaf: Sheaf, sign: int) -> _Strips:
    nodes, (tails, heads) = np.arange(sheaf.base.n_nodes, dtype=np.int32), sheaf.base.edges.T
    rows, columns = np.concatenate([nodes, tails, heads]), np.concatenate([nodes, heads, tails])
    lengths = np.bincount(rows)
    padding = -lengths % STRIP
    # Padding names the zero block that `_blocks` puts last.
    rows = np.concatenate([rows, nodes.repeat(padding)])
    order = rows.argsort(kind="stable").reshape(-1, STRIP)
    sources = np.minimum(order, len(columns)).astype(np.int32)
    indices = jax.device_put((np.append(columns, np.int32(0))[sources], rows[order[:, 0]]))
    return _Strips(_blocks(sheaf.d0, jax.device_put(sources), sign), *indices)


@kernel()
def _blocks(
    d0: Coboundary, sources: Int[Array, "strips STRIP"], sign: int
) -> Float[Array, "strips STRIP stalk stalk"]:
    """Pick from L's transposed blocks: the diagonal, (tail, head), (head, tail), then zero."""
    own = jax.lax.collapse(_product(d0.blocks, d0.blocks), 0, 2)
    diagonal = jax.ops.segment_sum(own, d0.faces.ravel(), d0.n_faces)
    across = _product(d0.blocks[:, 1], d0.blocks[:, 0])
    return sign * jnp.concatenate([diagonal, across, across.mT, 0 * diagonal[:1]])[sources]
