"""Whether consistency energy tells paraphrases from other pairs."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.bootstraps import bootstrap_mean, bootstrap_ratio, bootstrap_unpaired_ratio
from core_jax.comparisons import auc, share_below
from core_jax.decomposition import Decomposition
from core_jax.intervals import Interval
from core_jax.numerics import kernel

MOST_PARTNERS = 200
FOLDS = 5


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Discrimination:
    ratio: Interval  # mean energy of the other pairs over that of paraphrases
    auc: Interval


@kernel()
def mismatched_energy(
    dec: Decomposition, a: Float[Array, "*folds n d"], b: Float[Array, "*folds n d"]
) -> Float[Array, "*folds partners n"]:
    """Row s holds the energy of aᵢ with bᵢ₊ₛ₊₁: every mismatch, up to 200 partners a text."""
    a, b = (dec.restrict(x - dec.mean[..., None, :]) for x in (a, b))
    shifts = jnp.arange(1, min(a.shape[-2], MOST_PARTNERS + 1))
    energies = jax.lax.map(lambda s: ((a - jnp.roll(b, -s, axis=-2)) ** 2).sum(-1), shifts)
    return jnp.moveaxis(energies, 0, -2)


@kernel("n_resamples")
def discriminate(
    matched: Float[Array, "*folds n"],
    mismatched: Float[Array, "*folds partners n"],
    *,
    key: PRNGKeyArray,
    n_resamples: int = 10_000,
) -> Discrimination:
    """The discrimination ratio and AUC against random pairs, averaged over any folds.

    n pairs give many mismatches but only n independent cases. Each pair is therefore given its
    first-order share of the statistic (its Hoeffding projection), and those are resampled.
    """

    def shares(matched: Float[Array, " n"], others: Float[Array, "partners n"]) -> Array:
        def by_pair(x: Float[Array, "partners n"]) -> Float[Array, " n"]:
            as_second = jax.vmap(jnp.roll)(x, jnp.arange(1, len(x) + 1))
            return x.mean(0) + as_second.mean(0) - x.mean()

        wins = share_below(matched, others)
        own_wins = 1 - share_below(others, matched)
        return jnp.stack([by_pair(others), by_pair(wins) + own_wins - wins.mean()], axis=-1)

    n = matched.shape[-1]
    by_fold = (matched.reshape(-1, n), mismatched.reshape(-1, *mismatched.shape[-2:]))
    energy, wins = jax.vmap(shares)(*by_fold).reshape(-1, 2).T
    ratio = bootstrap_ratio(energy, matched.ravel(), key=key, n_resamples=n_resamples)
    area = bootstrap_mean(wins, key=key, n_resamples=n_resamples)
    return Discrimination(ratio, jax.tree.map(lambda v: v.clip(0, 1), area))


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
