"""The phrasing share of a subspace: its held-out energy over twice its variance.

It is 0 if paraphrases agree on the subspace, and 1 if they are unrelated there.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.numerics import kernel
from core_jax.sheaf.refits import Refits
from core_jax.stats.bootstraps import bootstrap_ratio
from core_jax.stats.intervals import Interval
from core_jax.stats.scrambles import sign_flips
from core_jax.stats.splits import Clusters


class Shares(NamedTuple):
    """By (layers, choices, ends), where the ends are H⁰ and H¹. `full` is by layer alone."""

    ends: Interval
    full: Interval
    scrambled: Float[np.ndarray, "layers choices ends orders"]  # the true pairing is first
    excess: Float[np.ndarray, "layers choices ends draws"]  # over `full`; then with signs flipped


def phrasing_shares(
    found: Refits,
    scores: Float[Array, "layers 1 two_n k"],
    a: Float[Array, "layers n d"],
    b: Float[Array, "layers n d"],
    *,
    key: PRNGKeyArray,
    clusters: Clusters,
    n_resamples: int,
) -> Shares:
    """For held-out pairs, given also as `scores` on the refits' axes."""
    energy, variance, refitted = jax.device_get(_all_terms(found, scores, a, b))
    shares = jax.device_get(
        bootstrap_ratio(energy, variance, key=key, clusters=clusters, n_resamples=n_resamples)
    )
    # Each pair's first-order part of a ratio of means, so that two shares compare pair by pair.
    with np.errstate(all="ignore"):
        parts = shares.estimate + (energy - shares.estimate * variance) / variance.mean(0)
    excess = sign_flips(np.moveaxis(parts - parts[..., -1:], 0, -1), clusters, key)

    def of_ends(x: np.ndarray) -> np.ndarray:
        return x[:, :-1].reshape(len(x), -1, 2, *x.shape[2:])

    return Shares(jax.tree.map(of_ends, shares), shares[:, -1], refitted, of_ends(excess))


@kernel()
def _all_terms(found: Refits, scores: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    bases = jnp.stack([found.h0, found.h1], axis=-3)[:, 0]
    inside = _terms(*jnp.split(scores[:, :, None, None] @ bases, 2, axis=-2))
    true = inside[:, :, 0].reshape(2, len(a), -1, a.shape[1])
    energy, variance = jnp.concatenate([true, _terms(a, b)[:, :, None]], 2).transpose(0, 3, 1, 2)
    return energy, variance, jnp.moveaxis(inside[0].sum(-1) / inside[1].sum(-1), 1, -1)


def _terms(
    a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]
) -> Float[Array, "2 *batch n"]:
    """Each pair's energy, and its part of twice the variance."""
    mean = (a + b).mean(-2, keepdims=True) / 2
    return jnp.stack([((a - b) ** 2).sum(-1), ((a - mean) ** 2 + (b - mean) ** 2).sum(-1)])
