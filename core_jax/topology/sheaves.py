"""Cellular sheaves and their coboundaries δ⁰ and δ¹."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from core_jax.numerics import as_float, kernel
from core_jax.topology.complexes import Complex

# Maps are taken as exact to this many roundings of their dtype: 1.2e-5 in float32.
ROUNDINGS = 100


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Coboundary:
    """(δx)[c] = Σ_f blocks[c, f] · x[faces[c, f]]. The blocks carry the orientation's signs.

    A cochain may have stalks that are a whole multiple of the blocks': δ then acts as δ ⊗ I.
    """

    blocks: Float[Array, "cells faces upper lower"]
    faces: Int[Array, "cells faces"]
    n_faces: int = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, int]:
        cells, _, upper, lower = self.blocks.shape
        return cells * upper, self.n_faces * lower

    @kernel()
    def __call__(self, x: Float[Array, "n_faces stalk"]) -> Float[Array, "cells other"]:
        x = _unfolded(x, self.n_faces, self.blocks.shape[3])
        return jax.lax.collapse(jnp.einsum("cfij,cfjk->cik", self.blocks, x[self.faces]), 1)

    @kernel()
    def adjoint(self, y: Float[Array, "cells other"]) -> Float[Array, "n_faces stalk"]:
        y = _unfolded(y, len(self.blocks), self.blocks.shape[2])
        parts = jnp.einsum("cfij,cik->cfjk", self.blocks, y)
        total = jnp.zeros((self.n_faces, *parts.shape[2:]), parts.dtype).at[self.faces].add(parts)
        return jax.lax.collapse(total, 1)

    def matrix(self) -> Any:
        """δ as a SciPy sparse array of float64."""
        from scipy.sparse import bsr_array

        blocks = np.array(self.blocks, np.float64).reshape(-1, *self.blocks.shape[2:])
        starts = self.faces.shape[1] * np.arange(len(self.faces) + 1)
        return bsr_array((blocks, np.ravel(self.faces), starts), shape=self.shape).tocsr()


@dataclass(frozen=True, eq=False)
class Sheaf:
    """`copies` copies of the sheaf that `d0` and `d1` describe; only one is stored or solved."""

    base: Complex
    d0: Coboundary
    d1: Coboundary
    copies: int = 1

    @property
    def stalks(self) -> tuple[int, ...]:
        """The stalk's size at a node, an edge and a triangle."""
        sizes = (self.d0.blocks.shape[3], self.d0.blocks.shape[2], self.d1.blocks.shape[2])
        return tuple(self.copies * size for size in sizes)

    @property
    def dtype(self) -> np.dtype:
        return self.d0.blocks.dtype

    @property
    def tolerance(self) -> float:
        """The relative size below which the maps' rounding cannot be told from zero."""
        return ROUNDINGS * float(np.finfo(self.dtype).eps)


def cellular_sheaf(
    base: Complex,
    edge_maps: Float[ArrayLike, "edges 2 edge_stalk node_stalk"],
    triangle_maps: Float[ArrayLike, "triangles 3 triangle_stalk edge_stalk"] | None = None,
) -> Sheaf:
    """A restriction map for each incidence: from an edge's tail and head, and a triangle's sides.

    (δ⁰x)[e] = F_head x[head] − F_tail x[tail], and δ¹ sums a triangle's sides with their signs.
    Maps with δ¹δ⁰ ≠ 0 are refused.
    """
    n_nodes, n_edges, n_triangles = base.counts
    lower = _maps("edge_maps", edge_maps, n_edges, 2)
    if triangle_maps is None:
        if n_triangles:
            raise ValueError("This complex has triangles: give triangle_maps too.")
        triangle_maps = np.empty((0, 3, 1, lower.shape[2]), lower.dtype)
    upper = _maps("triangle_maps", triangle_maps, n_triangles, 3).astype(lower.dtype)
    if upper.shape[3] != lower.shape[2]:
        raise ValueError(
            f"edge_maps give edge stalks of {lower.shape[2]}, but triangle_maps read "
            f"{upper.shape[3]}: make them equal."
        )
    d0 = _signed(lower, np.array([-1, 1]), base.edges, n_nodes)
    sheaf = Sheaf(base, d0, _signed(upper, base.side_signs, base.sides, n_edges))
    if n_triangles:
        defects = _defects(np.asarray(d0.blocks), np.asarray(sheaf.d1.blocks), base)
        if defects.max() > sheaf.tolerance:
            raise ValueError(
                f"δ¹δ⁰ ≠ 0 on triangle {base.triangles[defects.argmax()].tolist()}, by "
                f"{defects.max():.2g} of the maps' size: the two routes from each corner into the "
                "triangle must agree, so change the maps or leave the triangle out."
            )
    return sheaf


def constant_sheaf(base: Complex, k: int = 1) -> Sheaf:
    """Identity maps on stalks of size k, kept as k copies of the scalar sheaf."""
    if k < 1:
        raise ValueError(f"A stalk needs at least one dimension, not {k}.")
    _, n_edges, n_triangles = base.counts
    scalar = cellular_sheaf(base, np.ones((n_edges, 2, 1, 1)), np.ones((n_triangles, 3, 1, 1)))
    return replace(scalar, copies=k)


def connection_sheaf(base: Complex, transports: Float[ArrayLike, "edges k k"]) -> Sheaf:
    """(δ⁰x)[e] = x[head] − R x[tail] for orthogonal R. No triangle may have holonomy."""
    forward = np.asarray(transports)
    if forward.ndim != 3 or forward.shape[:2] != (len(base.edges), forward.shape[2]):
        raise ValueError(f"transports must be ({len(base.edges)}, k, k), not {forward.shape}.")
    identity = np.broadcast_to(np.eye(forward.shape[2]), forward.shape)
    if not np.allclose(forward @ forward.mT, identity, atol=1e-4):
        raise ValueError("transports must be orthogonal: use cellular_sheaf for other maps.")
    # An edge uses the frame of its head, and a triangle that of its corner 0.
    along, sides = base.side_signs > 0, forward[base.sides]
    steps = np.where(along[..., None, None], sides, sides.mT)
    from_corner = np.stack([identity[base.sides[:, 0]], steps[:, 0].mT, steps[:, 2]], axis=1)
    heads = (np.arange(3) + along) % 3
    triangle_maps = np.take_along_axis(from_corner, heads[..., None, None], axis=1)
    edge_maps = np.stack([forward, identity], axis=1)
    return cellular_sheaf(base, edge_maps.astype(as_float(transports).dtype), triangle_maps)


def _maps(name: str, given: ArrayLike, cells: int, faces: int) -> np.ndarray:
    maps = np.asarray(as_float(given))
    if maps.ndim != 4 or maps.shape[:2] != (cells, faces) or 0 in maps.shape[2:]:
        raise ValueError(f"{name} must be ({cells}, {faces}, rows, columns), not {maps.shape}.")
    if not np.isfinite(maps).all():
        raise ValueError(f"{name} hold inf or NaN: give finite maps.")
    return maps


def _signed(maps: np.ndarray, signs: np.ndarray, faces: np.ndarray, n_faces: int) -> Coboundary:
    blocks = maps * signs[..., None, None].astype(maps.dtype)
    return Coboundary(jax.device_put(blocks), jax.device_put(faces), n_faces)


def _defects(
    lower: np.ndarray, upper: np.ndarray, base: Complex
) -> Float[np.ndarray, " triangles"]:
    """Each triangle's largest block of δ¹δ⁰, relative to the maps that are multiplied in it."""
    start = (base.side_signs < 0).astype(int)  # which end of side s lies at corner s
    leaving, arriving = lower[base.sides, start], lower[base.sides, 1 - start]
    routes = ((upper, leaving), (np.roll(upper, 1, axis=1), np.roll(arriving, 1, axis=1)))
    error = np.linalg.matrix_norm(np.add(*(a @ b for a, b in routes)))
    size = np.sum([np.linalg.matrix_norm(a) * np.linalg.matrix_norm(b) for a, b in routes], axis=0)
    return (error / np.where(size > 0, size, 1)).max(1)


def _unfolded(x: Array, cells: int, stalk: int) -> Float[Array, "cells stalk copies"]:
    if x.ndim != 2 or len(x) != cells or x.shape[1] % stalk:
        raise ValueError(f"A cochain here has {cells} stalks of {stalk}, not shape {x.shape}.")
    return x.reshape(cells, stalk, x.shape[1] // stalk)
