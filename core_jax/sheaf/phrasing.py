"""The phrasing share of a subspace: its held-out energy over twice its variance.

It is 0 if paraphrases agree on the subspace, and 1 if they are unrelated there.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.numerics import kernel
from core_jax.sheaf.refits import Refits
from core_jax.stats.bootstraps import bootstrap_ratio
from core_jax.stats.intervals import Interval
from core_jax.stats.splits import Clusters


def phrasing_shares(
    found: Refits,
    scores: Float[Array, "layers 1 two_n k"],
    a: Float[Array, "layers n d"],
    b: Float[Array, "layers n d"],
    *,
    key: PRNGKeyArray,
    clusters: Clusters,
    n_resamples: int,
) -> tuple[Interval, Interval, Float[Array, "layers choices ends orders"]]:
    """For held-out pairs, given also as `scores` on the refits' axes.

    Returns the shares of H⁰ and H¹ under the true pairing, by (layers, choices, ends); of the
    whole space, by layer; and of H⁰ and H¹ in every refit.
    """
    energy, variance, refitted = _all_terms(found, scores, a, b)
    shares = jax.device_get(
        bootstrap_ratio(energy, variance, key=key, clusters=clusters, n_resamples=n_resamples)
    )
    ends = jax.tree.map(lambda x: x[:, :-1].reshape(len(x), -1, 2), shares)
    return ends, shares[:, -1], refitted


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
