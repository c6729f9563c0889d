"""Edge agreement: whether two sites agree once each is mapped to a space that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.lens.nulls import halves
from core_jax.numerics import as_float, kernel
from core_jax.stats.bootstraps import bootstrap
from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import permutations

Images = Float[Array, "pairs held_out rank"]

RIDGE = 0.1  # of the mean variance
RESAMPLES = 2000


class Coherence(NamedTuple):
    edges: Interval  # one entry an edge
    mean: Interval
    weakest: Interval
    shuffled_prompts: Float[Array, " draws"]  # the mean, with the receivers' prompts permuted


def restrict(
    sites: Sequence[Float[Array, "n _"]], pairs: Int[np.ndarray, "pairs 2"], rank: int = 4
) -> tuple[Images, Images]:
    """Both ends of each pair of sites under ridge-CCA maps, on the held-out prompts.

    The maps are centred and of unit variance on the fitted prompts. They must not be scored there:
    in sample, independent noise agrees at about 0.9.
    """
    width = min(max(site.shape[1] for site in sites), (len(sites[0]) + 1) // 2)
    if not 1 <= rank <= width:
        raise ValueError(f"The restriction maps need a rank from 1 to {width}, not {rank}.")
    whitened = jnp.stack([_whiten(as_float(x), width) for x in sites])
    return _restrict(whitened, jnp.asarray(pairs), rank)


@kernel()
def consistency(a: Images, b: Images) -> Float[Array, " pairs"]:
    """1 − Σ‖a − b‖² / Σ(‖a‖² + ‖b‖²), from −1 to 1. It is 0 for unrelated or constant sites."""
    return _ratio(_terms(a, b))


@kernel("n_draws")
def coherence(a: Images, b: Images, *, key: PRNGKeyArray, n_draws: int = 199) -> Coherence:
    """Intervals resample the held-out prompts, with the maps fixed."""
    resamples, shuffles = jax.random.split(key)
    found = bootstrap(_each_and_mean, _terms(a, b), key=resamples, n_resamples=RESAMPLES)
    orders = permutations(shuffles, n_draws, a.shape[1])
    shuffled = jax.lax.map(lambda order: consistency(a, b[:, order]).mean(), orders)
    return Coherence(found[:-1], found[-1], jax.tree.map(jnp.min, found[:-1]), shuffled)


@kernel("size", "n_draws")
def random_graphs(
    scores: Float[Array, " pairs"], size: int, *, key: PRNGKeyArray, n_draws: int = 999
) -> Float[Array, " draws"]:
    """The mean score of `size` random pairs, which repeat only if there are too few to choose."""

    def draw(key: PRNGKeyArray) -> Float[Array, ""]:
        return jax.random.choice(key, scores, (size,), replace=size >= len(scores)).mean()

    return jax.vmap(draw)(jax.random.split(key, n_draws))


@kernel("width")
def _whiten(x: Float[Array, "n d"], width: int) -> Float[Array, "n width"]:
    """x·(XᵀX + ridge)^(−½) on its own axes, padded with zeros so that all sites have one shape."""
    fitted = halves(x)[0]
    _, s, axes = jnp.linalg.svd(fitted - fitted.mean(0), full_matrices=False)
    # Whitening would turn the rounding of a constant site into a signal.
    real = s > 100 * jnp.finfo(x.dtype).eps * jnp.linalg.norm(fitted)
    scale = jnp.where(real, jax.lax.rsqrt(s**2 + RIDGE * (s**2).mean()), 0)
    return jnp.pad((x - fitted.mean(0)) @ axes.T * scale, ((0, 0), (0, width - len(s))))


@kernel("rank")
def _restrict(sites: Float[Array, "sites n width"], pairs: Array, rank: int) -> tuple[Array, Array]:
    def image(x: Float[Array, "n rank"]) -> Float[Array, "held_out rank"]:
        fitted, held_out = halves(x)
        deviation = fitted.std(0)
        return jnp.where(deviation > 0, held_out / deviation, 0)

    def fit(pair: Int[Array, " 2"]) -> tuple[Array, Array]:
        a, b = sites[pair]
        left, _, right = jnp.linalg.svd(halves(a)[0].T @ halves(b)[0])
        return image(a @ left[:, :rank]), image(b @ right[:rank].T)

    return jax.lax.map(fit, pairs)


def _terms(a: Images, b: Images) -> Float[Array, "held_out 2 pairs"]:
    return jnp.stack([2 * (a * b).sum(2), (a * a + b * b).sum(2)]).transpose(2, 0, 1)


def _ratio(terms: Float[Array, "held_out 2 pairs"]) -> Float[Array, " pairs"]:
    shared, total = terms.sum(0)
    return jnp.where(total > 0, shared / total, 0)


def _each_and_mean(terms: Float[Array, "held_out 2 pairs"]) -> Float[Array, " pairs_and_1"]:
    scores = _ratio(terms)
    return jnp.append(scores, scores.mean())
