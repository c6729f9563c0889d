"""Whether consistency energy tells paraphrases from other pairs."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.devices import sharded
from core_jax.numerics import kernel, rounding
from core_jax.sheaf.decomposition import SheafFit
from core_jax.sheaf.moments import second_moment
from core_jax.sheaf.refits import Frames, Refits
from core_jax.stats.bootstraps import bootstrap_ratio
from core_jax.stats.intervals import Interval
from core_jax.stats.splits import Clusters

MOST_PARTNERS = 200
MOST_IN_ONE_PRODUCT = 2000  # above this, n² products would outgrow the partners that are used

Energies = tuple[Float[Array, "*batch n"], Float[Array, "*batch partners n"]]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Discrimination:
    ratio: Interval  # mean energy of the other pairs over that of paraphrases
    auc: Interval

    def __getitem__(self, index: Any) -> "Discrimination":
        return Discrimination(self.ratio[index], self.auc[index])


def partners_of(clusters: Clusters) -> Int[np.ndarray, "partners n"]:
    """Row s pairs aᵢ with bᵢ₊ₛ₊₁: every mismatch, up to 200 partners a text.

    A partner from the text's own cluster may be its paraphrase, so another stands in for it.
    """
    n = len(clusters)
    partners = (np.arange(n) + np.arange(1, min(n, MOST_PARTNERS + 1))[:, None]) % n
    related = clusters[partners] == clusters
    for text in np.flatnonzero(related.any(0)):
        others = np.roll(np.arange(n), -text)
        if len(others := others[clusters[others] != clusters[text]]):
            partners[related[:, text], text] = np.resize(others, related[:, text].sum())
    return partners.astype(np.int32)


@kernel()
def mismatched_energy(
    dec: SheafFit, a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]
) -> Float[Array, "*batch partners n"]:
    """The energy of texts with partners that are not their own.

    Args:
        dec: A fit.
        a: The first sides.
        b: The second sides.

    Returns:
        In row s, the energy of aᵢ with bᵢ₊ₛ₊₁: every mismatch, up to 200 partners a text.
    """
    a, b = (dec.restrict(x - dec.mean[..., None, :]) for x in (a, b))
    return _energies(a, b, jnp.asarray(partners_of(np.arange(a.shape[-2]))))[1]


@kernel()
def pair_energies(
    found: Refits,
    scores: Float[Array, "layers subsets two_n k"],
    partners: Int[np.ndarray, "subsets partners n"],
) -> tuple[Float[Array, "layers choices subsets n"], Float[Array, "layers choices subsets p n"]]:
    """The energy of pairs and of their mismatches, under each frame's fits of the true pairing."""
    a, b = jnp.split(scores[:, :, None] @ found.transform[:, :, 0], 2, axis=-2)
    return jax.vmap(_energies, (1, 1, 0), 2)(a, b, jnp.asarray(partners))


@kernel()
def scores_on(
    frames: Frames,
    a: Float[Array, "layers pairs d"],
    b: Float[Array, "layers pairs d"],
    rows: Int[np.ndarray, "subsets n"],
) -> Float[Array, "layers subsets two_n k"]:
    """Some pairs for each frame, on its axes."""
    x = jnp.concatenate([a[:, rows], b[:, rows]], axis=2)
    return (x - frames.mean[:, :, None]) @ frames.axes


@kernel()
def energies_of(
    found: Refits,
    frames: Frames,
    a: Float[Array, "layers pairs d"],
    b: Float[Array, "layers pairs d"],
    rows: Int[np.ndarray, "subsets n"],
) -> Float[Array, "layers choices subsets n"]:
    """The energy alone, of some pairs for each frame."""
    delta = (a - b)[:, rows] @ frames.axes
    return ((delta[:, :, None] @ found.transform[:, :, 0]) ** 2).sum(-1).swapaxes(1, 2)


@kernel()
def scrambled_ratios(
    found: Refits, scores: Float[Array, "layers 1 two_n k"], orders: Int[np.ndarray, "orders two_n"]
) -> Float[Array, "layers choices orders"]:
    """The energy ratio of each refit, with the held-out pairs scrambled as its own pairs were."""
    a, b = jnp.split(scores[:, 0, orders], 2, axis=-2)
    n, means = a.shape[-2], [x[:, :1].mean(-2, keepdims=True) for x in (a, b)]
    sides = second_moment(a[:, :1] - means[0]) + second_moment(b[:, :1] - means[1])
    every_way = sides + second_moment(means[0] - means[1])
    metric = found.transform[:, 0] @ found.transform[:, 0].mT
    matched, total = (
        (metric * moment[:, :, None]).sum((-2, -1)) for moment in (second_moment(a - b), every_way)
    )
    return ((n * total - matched) / (n - 1) / matched).mT


def _energies(
    a: Float[Array, "*batch n k"], b: Float[Array, "*batch n k"], partners: Int[Array, "partners n"]
) -> Energies:
    n = a.shape[-2]
    if n <= MOST_IN_ONE_PRODUCT:
        products = (a @ b.mT)[..., jnp.arange(n), partners]
    else:
        products = jnp.moveaxis(jax.lax.map(lambda p: (a * b[..., p, :]).sum(-1), partners), 0, -2)
    mismatched = (a * a).sum(-1)[..., None, :] + (b * b).sum(-1)[..., partners] - 2 * products
    return ((a - b) ** 2).sum(-1), mismatched.clip(min=0)


def discriminate(
    matched: Float[Array, "*batch n"],
    mismatched: Float[Array, "*batch partners n"],
    *,
    key: PRNGKeyArray,
    n_resamples: int = 10_000,
    pool: bool = False,
    clusters: Clusters | None = None,
) -> Discrimination:
    """The discrimination ratio and AUC against random pairs.

    n pairs give many mismatches but only n independent cases, so each pair is given its
    first-order share of the statistic (its Hoeffding projection), and those are resampled.

    Args:
        matched: The pairs' energies. Leading axes are fits, which share their resamples.
        mismatched: From `mismatched_energy`.
        key: Seeds the resamples.
        n_resamples: How many.
        pool: The last leading axis holds folds of different pairs, which give one result.
        clusters: A label for each pair. Pairs with one label are resampled together.

    Returns:
        The ratio and the AUC, with their intervals.
    """
    terms = pair_terms(matched, mismatched, pool and matched.ndim > 1)
    return from_terms(terms, key, n_resamples, clusters)


def from_terms(
    terms: tuple[Array, Array], key: PRNGKeyArray, n_resamples: int, clusters: Clusters | None
) -> Discrimination:
    return _divided(bootstrap_ratio(*terms, key=key, n_resamples=n_resamples, clusters=clusters))


def wins(
    matched: Float[np.ndarray, "*batch n"], mismatched: Float[np.ndarray, "*batch partners n"]
) -> Float[np.ndarray, "*batch n"]:
    """For each text, the share of its wrong partners that lie farther than the right one."""
    lead = mismatched - matched[..., None, :]
    return (1 + (np.sign(lead) * (abs(lead) > rounding(mismatched))).mean(-2)) / 2


@kernel("pool")
def pair_terms(matched: Array, mismatched: Array, pool: bool = False) -> tuple[Array, Array]:
    """Numerators and denominators, (cases, 2, *fits), of the ratio and of the AUC."""
    n = matched.shape[-1]
    rows = (matched.reshape(-1, n), mismatched.reshape(-1, *mismatched.shape[-2:]))
    shares = sharded(partial(jax.lax.map, lambda row: _shares(*row)), rows)
    shape = (2, *matched.shape[: -2 if pool else -1], -1)
    top, bottom = jnp.stack(shares), jnp.stack([rows[0], jnp.ones_like(rows[0])])
    return jnp.moveaxis(top.reshape(shape), -1, 0), jnp.moveaxis(bottom.reshape(shape), -1, 0)


@kernel()
def _divided(both: Interval) -> Discrimination:
    return Discrimination(both[0], jax.tree.map(lambda v: v.clip(0, 1), both[1]))


def _shares(
    matched: Float[Array, " n"], others: Float[Array, "partners n"]
) -> tuple[Float[Array, " n"], Float[Array, " n"]]:
    """Each pair's share of the mean mismatched energy, and of the AUC."""
    partners, n = others.shape
    shifts = jnp.arange(1, partners + 1)[:, None]

    def by_pair(x: Float[Array, "partners n"]) -> Float[Array, " n"]:
        as_second = jnp.take_along_axis(x, (jnp.arange(n) - shifts) % n, axis=1)
        return x.mean(0) + as_second.mean(0) - x.mean()

    # Placing the mismatches among the few sorted pairs gives both sides' ranks with no large sort.
    order = jnp.argsort(matched)
    ranked, slack = matched[order], rounding(others)
    left = jnp.searchsorted(ranked, others - slack)
    ends = jnp.append(jnp.searchsorted(ranked, ranked + 2 * rounding(ranked), "right"), n)
    right = jnp.where(ranked[left] <= others + slack, ends[left], left)
    beaten = sum(jnp.bincount(side.ravel(), length=n + 1) for side in (left, right))
    own_wins = (1 - jnp.cumsum(beaten)[:n] / (2 * others.size))[jnp.argsort(order)]
    won = (left + right).astype(others.dtype) / (2 * n)
    return by_pair(others), by_pair(won) + own_wins - won.mean()
