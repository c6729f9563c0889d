"""Whether consistency energy tells paraphrases from other pairs."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.bootstraps import bootstrap_mean, bootstrap_ratio
from core_jax.comparisons import share_below
from core_jax.decomposition import Decomposition
from core_jax.intervals import Interval
from core_jax.numerics import kernel

MOST_PARTNERS = 200


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Discrimination:
    ratio: Interval  # mean energy of the other pairs over that of paraphrases
    auc: Interval


@kernel()
def mismatched_energy(
    dec: Decomposition, a: Float[Array, "n d"], b: Float[Array, "n d"]
) -> Float[Array, "partners n"]:
    """Row s holds the energy of aᵢ with bᵢ₊ₛ₊₁: every mismatch, up to 200 partners a text."""
    a, b = dec.restrict(a - dec.mean), dec.restrict(b - dec.mean)
    shifts = jnp.arange(1, min(len(a), MOST_PARTNERS + 1))
    return jax.lax.map(lambda s: ((a - jnp.roll(b, -s, axis=0)) ** 2).sum(1), shifts)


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
    folds = (matched.reshape(-1, n), mismatched.reshape(-1, *mismatched.shape[-2:]))
    energy, wins = jax.vmap(shares)(*folds).reshape(-1, 2).T
    ratio = bootstrap_ratio(energy, matched.ravel(), key=key, n_resamples=n_resamples)
    area = bootstrap_mean(wins, key=key, n_resamples=n_resamples)
    return Discrimination(ratio, jax.tree.map(lambda v: v.clip(0, 1), area))


@kernel()
def probe_hits(
    train_low: Float[Array, " a"],
    train_high: Float[Array, " b"],
    low: Float[Array, " c"],
    high: Float[Array, " d"],
) -> tuple[Float[Array, " c"], Float[Array, " d"]]:
    """The energy probe: fit the threshold of best balanced accuracy, and mark each test case."""
    energies = jnp.sort(jnp.concatenate([train_low, train_high]))
    cuts = (energies[1:] + energies[:-1]) / 2
    cut = cuts[jnp.argmax(share_below(train_low, cuts) - share_below(train_high, cuts))]
    return (low <= cut).astype(low.dtype), (high > cut).astype(high.dtype)
