"""Graphs and 2-complexes. They are index tables whose sizes depend on the data, so NumPy's."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import ArrayLike, Float, Int

MOST_CELLS = 5_000_000
MOST_RIPS_POINTS = 4000


@dataclass(frozen=True, eq=False)
class Complex:
    """An edge runs from its tail to its head. Side s of a triangle joins corners s and s + 1."""

    n_nodes: int
    edges: Int[np.ndarray, "edges 2"]
    triangles: Int[np.ndarray, "triangles 3"]
    sides: Int[np.ndarray, "triangles 3"]  # rows of `edges`

    @property
    def counts(self) -> tuple[int, int, int]:
        return self.n_nodes, len(self.edges), len(self.triangles)

    @property
    def side_signs(self) -> Int[np.ndarray, "triangles 3"]:
        """1 where a side's edge runs the way its triangle turns, and otherwise −1."""
        return np.where(self.edges[self.sides, 0] == self.triangles, 1, -1)


def simplicial_complex(
    n_nodes: int,
    edges: Int[ArrayLike, "edges 2"],
    triangles: Int[ArrayLike, "triangles 3"] | None = None,
) -> Complex:
    """Cells as rows of node numbers, in the order and orientation given.

    Loops and parallel edges are allowed, except as the side of a triangle.
    """
    faces = () if triangles is None else triangles
    _check_size(n_nodes + np.shape(edges)[0] + np.shape(faces)[0], "use a smaller one")
    if n_nodes < 1:
        raise ValueError(f"A complex needs at least one node, not {n_nodes}.")
    edges, corners = _cells("edges", edges, 2, n_nodes), _cells("triangles", faces, 3, n_nodes)
    following = np.roll(corners, -1, axis=1)

    def code(u: np.ndarray, v: np.ndarray) -> np.ndarray:
        return np.minimum(u, v).astype(np.int64) * n_nodes + np.maximum(u, v)

    known, wanted = code(*edges.T), code(corners, following)
    order = known.argsort()
    first, last = (np.searchsorted(known[order], wanted, side) for side in ("left", "right"))
    if (bad := ((last - first != 1) | (corners == following)).any(1)).any():
        raise ValueError(
            f"Triangle {corners[bad.argmax()].tolist()} needs three different nodes, with each of "
            "its sides listed exactly once in edges."
        )
    return Complex(n_nodes, edges, corners, order[first].astype(np.int32))


def pairwise_energy(x: Float[ArrayLike, "n k"]) -> Float[np.ndarray, "n n"]:
    """The consistency energy ‖xᵢ − xⱼ‖² between every two rows, such as those of `dec.restrict`.

    It is summed from differences in float64, so that rounding does not reorder near ties.
    """
    from scipy.spatial.distance import pdist, squareform

    if np.ndim(x) != 2 or not 2 <= np.shape(x)[0] <= MOST_RIPS_POINTS:
        raise ValueError(
            f"Give from 2 to {MOST_RIPS_POINTS:,} points as rows, not shape {np.shape(x)}."
        )
    if not np.isfinite(points := np.asarray(x, np.float64)).all():
        raise ValueError("The points hold inf or NaN: remove those rows.")
    return squareform(pdist(points, "sqeuclidean"))


def energy_threshold(
    energy: Float[np.ndarray, "n n"], percentile: Float[ArrayLike, "*levels"]
) -> Float[np.ndarray, "*levels"]:
    """A percentile, from 0 to 100, of the energies between different points."""
    return np.percentile(energy[np.triu_indices(len(energy), 1)], np.asarray(percentile))


def rips_complex(points: Float[ArrayLike, "n k"], percentile: float) -> Complex:
    """An edge wherever the energy is at most its percentile, and every triangle of such edges."""
    energy = pairwise_energy(points)
    later = np.triu(energy <= energy_threshold(energy, percentile), 1)
    # Counting the triangles takes one product, so the refusal comes before they are listed.
    paths = later.astype(np.float32)
    n_triangles = int((paths @ paths)[later].sum(dtype=np.float64))
    _check_size(len(later) + int(later.sum()) + n_triangles, "lower the percentile")
    fans = [
        np.insert(others[np.argwhere(later[np.ix_(others, others)])], 0, node, axis=1)
        for node, others in enumerate(map(np.flatnonzero, later))
    ]
    return simplicial_complex(len(later), np.argwhere(later), np.concatenate(fans))


def _check_size(cells: int, fix: str) -> None:
    if cells > MOST_CELLS:
        raise ValueError(
            f"This complex has {cells:,} cells, and {MOST_CELLS:,} is the most: {fix}."
        )


def _cells(name: str, given: object, width: int, n_nodes: int) -> Int[np.ndarray, "cells width"]:
    cells = np.asarray(given)
    if not cells.size:
        return np.empty((0, width), np.int32)
    if cells.shape[1:] != (width,) or cells.dtype.kind not in "iu":
        raise ValueError(
            f"{name} must be rows of {width} integers, not {cells.dtype}{cells.shape}."
        )
    if cells.min() < 0 or cells.max() >= n_nodes:
        raise ValueError(f"{name} must name nodes from 0 to {n_nodes - 1}.")
    return cells.astype(np.int32)
