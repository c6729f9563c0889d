"""Whether consistency energy tells paraphrases from other pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.devices import sharded
from core_jax.numerics import kernel
from core_jax.sheaf.decomposition import Decomposition
from core_jax.stats.bootstraps import bootstrap_mean, bootstrap_ratio, bootstrap_unpaired_ratio
from core_jax.stats.comparisons import auc, share_below
from core_jax.stats.intervals import Interval

MOST_PARTNERS = 200
MOST_IN_ONE_PRODUCT = 2000  # above this, n² products would outgrow the partners that are used
FOLDS = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Discrimination:
    ratio: Interval  # mean energy of the other pairs over that of paraphrases
    auc: Interval

    def __getitem__(self, index: Any) -> "Discrimination":
        return Discrimination(self.ratio[index], self.auc[index])


@kernel()
def mismatched_energy(
    dec: Decomposition, a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]
) -> Float[Array, "*batch partners n"]:
    """Row s holds the energy of aᵢ with bᵢ₊ₛ₊₁: every mismatch, up to 200 partners a text."""
    return _energies(dec, a, b)[1]


@kernel()
def held_out_energies(
    fits: Sequence[Decomposition], a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]
) -> tuple[Float[Array, "fits *batch n"], Float[Array, "fits *batch partners n"]]:
    """The energy of the pairs and of their mismatches, under each of several fits."""
    matched, mismatched = zip(*(_energies(dec, a, b) for dec in fits), strict=True)
    return jnp.stack(matched), jnp.stack(mismatched)


def _energies(
    dec: Decomposition, a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]
) -> tuple[Float[Array, "*batch n"], Float[Array, "*batch partners n"]]:
    a, b = (dec.restrict(x - dec.mean[..., None, :]) for x in (a, b))
    n = a.shape[-2]
    partners = (jnp.arange(n) + jnp.arange(1, min(n, MOST_PARTNERS + 1))[:, None]) % n
    if n <= MOST_IN_ONE_PRODUCT:
        products = (a @ b.mT)[..., jnp.arange(n), partners]
    else:
        products = jnp.moveaxis(jax.lax.map(lambda p: (a * b[..., p, :]).sum(-1), partners), 0, -2)
    mismatched = (a * a).sum(-1)[..., None, :] + (b * b).sum(-1)[..., partners] - 2 * products
    return ((a - b) ** 2).sum(-1), mismatched.clip(min=0)


@kernel("n_resamples", "pool")
def discriminate(
    matched: Float[Array, "*batch n"],
    mismatched: Float[Array, "*batch partners n"],
    *,
    key: PRNGKeyArray,
    n_resamples: int = 10_000,
    pool: bool = False,
) -> Discrimination:
    """The discrimination ratio and AUC against random pairs.

    Leading axes are fits on the same pairs, which share their resamples. With `pool` they are
    folds of different pairs, which give one result. n pairs give many mismatches but only n
    independent cases, so each pair is given its first-order share of the statistic (its Hoeffding
    projection), and those are resampled.
    """
    n = matched.shape[-1]
    rows = (matched.reshape(-1, n), mismatched.reshape(-1, *mismatched.shape[-2:]))
    shares = sharded(partial(jax.lax.map, lambda row: _shares(*row)), rows)
    energy, wins, matched = (
        x.ravel() if pool else x.T.reshape(n, *matched.shape[:-1]) for x in (*shares, rows[0])
    )
    ratio = bootstrap_ratio(energy, matched, key=key, n_resamples=n_resamples)
    area = bootstrap_mean(wins, key=key, n_resamples=n_resamples)
    return Discrimination(ratio, jax.tree.map(lambda v: v.clip(0, 1), area))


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
    left = jnp.searchsorted(matched[order], others, method="scan_unrolled")
    ends = jnp.append(jnp.searchsorted(matched[order], matched[order], "right"), n)
    right = jnp.where(matched[order][left] == others, ends[left], left)
    beaten = sum(jnp.bincount(side.ravel(), length=n + 1) for side in (left, right))
    own_wins = (1 - jnp.cumsum(beaten)[:n] / (2 * others.size))[jnp.argsort(order)]
    wins = (left + right).astype(others.dtype) / (2 * n)
    return by_pair(others), by_pair(wins) + own_wins - wins.mean()


@kernel()
def folds(x: Float[Array, "n d"]) -> tuple[Float[Array, "5 rest d"], Float[Array, "5 size d"]]:
    """Training and test rows for five folds of equal size. Up to four rows only ever train."""
    size = len(x) // FOLDS
    rotations = jnp.stack([jnp.roll(x, -size * fold, axis=0) for fold in range(FOLDS)])
    return rotations[:, size:], rotations[:, :size]


@kernel("n_resamples")
def discriminate_labelled(
    matched: Float[Array, "folds n"],
    others: Float[Array, "folds m"],
    *,
    key: PRNGKeyArray,
    n_resamples: int = 10_000,
) -> Discrimination:
    """The ratio and AUC against an independent sample, such as labelled non-paraphrases."""
    matched, others = matched.ravel(), others.ravel()
    ratio = bootstrap_unpaired_ratio(others, matched, key=key, n_resamples=n_resamples)
    return Discrimination(ratio, auc(others, matched))


@kernel("confidence")
def probe(
    matched: Float[Array, "folds n"], others: Float[Array, "folds m"], confidence: float = 0.95
) -> Interval:
    """The balanced accuracy of an energy threshold that is chosen on the other folds.

    The interval is Agresti and Coull's, for the mean of two proportions.
    """

    def hits(fold: Int[Array, ""]) -> tuple[Float[Array, ""], Float[Array, ""]]:
        low, high = (jnp.roll(x, -fold, axis=0) for x in (matched, others))
        energies = jnp.sort(jnp.concatenate([low[1:].ravel(), high[1:].ravel()]))
        cuts = (energies[1:] + energies[:-1]) / 2
        cut = cuts[jnp.argmax(share_below(low[1:], cuts) - share_below(high[1:], cuts))]
        return (low[0] <= cut).sum(), (high[0] > cut).sum()

    right = jnp.stack(jax.vmap(hits)(jnp.arange(len(matched)))).sum(1)
    sizes, z = jnp.array([matched.size, others.size]), ndtri((1 + confidence) / 2)
    shrunk = (right + z**2 / 4) / (sizes + z**2 / 2)
    reach = z * jnp.sqrt((shrunk * (1 - shrunk) / (sizes + z**2 / 2)).sum()) / 2
    bounds = (shrunk.mean() + jnp.array([-reach, reach])).clip(0, 1)
    return Interval((right / sizes).mean(), *bounds)
