"""How much a decomposition depends on which pairs it was given."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.numerics import kernel
from core_jax.sheaf.decomposition import SheafFit
from core_jax.sheaf.fit import Choice, fit_sheaf
from core_jax.sheaf.refits import Frames, Refits, pairings, refit
from core_jax.stats.resampling import permutations
from core_jax.stats.splits import Clusters, deal_evenly

SPLITS = 5


class Overlaps(NamedTuple):
    """`ends` is H⁰ and then H¹."""

    splits: Float[np.ndarray, "layers choices ends splits"]
    scrambled: Float[np.ndarray, "layers choices ends orders"]  # the true pairing comes first
    gaps: Float[np.ndarray, "layers choices"]  # the median of the fits


def halves(
    key: PRNGKeyArray, clusters: Clusters, size: int, n_splits: int = SPLITS
) -> Int[np.ndarray, "splits 2 size"]:
    """Disjoint sets of up to `size` pairs. The first split keeps their order; others are random."""
    orders = np.array(permutations(key, n_splits, len(clusters)))
    orders[0] = np.arange(len(clusters))
    return deal_evenly(orders, clusters, 2, size)


def disjoint_fits(
    a: Float[Array, "pairs d"],
    b: Float[Array, "pairs d"],
    *,
    key: PRNGKeyArray,
    size: int,
    k: int,
    m: int,
    restriction: str = "pca",
    negatives: Float[Array, "others d"] | None = None,
    n_splits: int = SPLITS,
    clusters: Clusters | None = None,
) -> SheafFit:
    """Fit twice, on disjoint sets of pairs, to see how much the fits share.

    Args:
        a: The first sides.
        b: The second sides.
        key: Seeds the splits. The first takes the pairs in the order given.
        size: Pairs in each set.
        k: As in `fit_sheaf`.
        m: As in `fit_sheaf`.
        restriction: As in `fit_sheaf`.
        negatives: As in `fit_sheaf`.
        n_splits: How many times to split.
        clusters: A label for each pair. Pairs with one label stay in one set.

    Returns:
        The fits, with batch axes (splits, 2).
    """
    if 2 * size > len(a):
        raise ValueError(f"Two disjoint sets of {size} need {2 * size} pairs, not {len(a)}.")
    rows = halves(key, np.arange(len(a)) if clusters is None else clusters, size, n_splits)
    return fit_sheaf(a[rows], b[rows], k, m, restriction, negatives=negatives, key=key)


def split_overlaps(
    frames: Frames, choices: Sequence[Choice], key: PRNGKeyArray, scrambles: int
) -> Overlaps:
    """‖UᵀU′‖²_F / m between the fits on frames 0 and 1, on frames 2 and 3, and so on.

    Only the first split is scrambled, each half within itself. That is an exact test. A mean over
    the splits would not be: they share their true pairing, but would not share a scrambled one.
    """
    m = np.array([choice.m for choice in choices])[:, None, None]
    found = refit(frames, choices, key)
    shared, gaps = jax.device_get((_shared(frames.axes, found), found.gap))
    splits, gaps = shared[..., 0] / m, np.median(gaps, axis=(1, 2))
    if not scrambles:
        return Overlaps(splits, splits[..., :1], gaps)
    first = jax.tree.map(lambda x: x[:, :2], frames)
    orders = np.stack([pairings(key, scrambles, first.scores.shape[2] // 2, i) for i in (0, 1)])
    shared = jax.device_get(_shared(first.axes, refit(first, choices, key, orders)))
    return Overlaps(splits, shared[..., 0, :] / m, gaps)


@kernel()
def _shared(
    axes: Float[Array, "layers subsets d k"], found: Refits
) -> Float[Array, "layers choices ends splits orders"]:
    between = (axes[:, ::2].mT @ axes[:, 1::2])[:, :, None, None, None]
    bases = jnp.stack([found.h0, found.h1], axis=-3)
    products = bases[:, ::2].mT @ (between @ bases[:, 1::2])
    return (products**2).sum((-2, -1)).transpose(0, 3, 4, 1, 2)


@kernel()
def content_energies(
    found: Refits, scores: Float[Array, "layers 1 two_n k"]
) -> Float[Array, "n layers choices"]:
    """`SheafFit.h0_energy` under the true pairing's fits, for pairs on their axes."""
    a, b = jnp.split(scores, 2, axis=-2)
    return (((a - b) @ found.readout[:, 0, 0]) ** 2).sum(-1).transpose(2, 0, 1)
