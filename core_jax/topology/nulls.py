"""A cloud's principal coordinates, Gaussian clouds to set beside it, and the comparison."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.numerics import in_enough_precision, kernel, noise_floor, spread
from core_jax.sheaf.axes import principal_axes
from core_jax.stats.intervals import Interval

TAIL = 40  # one draw in this many lies beyond each end of a 95% interval
FEWEST_DRAWS = TAIL - 1


def principal_cloud(x: Float[Array, "n d"], k: int) -> Float[Array, "n k"]:
    """Coordinates on the top k principal axes, so that squared distance is consistency energy."""
    scores, full_rank = in_enough_precision(partial(_scores, k=k), x)
    if not full_rank:
        raise ValueError(f"The points vary along fewer than k = {k} directions: lower k.")
    return scores


@kernel("k")
def _scores(x: Float[Array, "n d"], k: int) -> tuple[tuple[Array, Array], Array]:
    scores = principal_axes(x, k).scores
    variances = (scores * scores).mean(0)
    return (scores, variances.min() > noise_floor(variances)), spread(variances)


@kernel("shape")
def isotropic_clouds(key: PRNGKeyArray, shape: tuple[int, int, int]) -> Float[Array, "draws n k"]:
    return jax.random.normal(key, shape)


@kernel("draws")
def matched_clouds(
    key: PRNGKeyArray, cloud: Float[Array, "n k"], draws: int
) -> Float[Array, "draws n k"]:
    """Gaussian clouds conditioned on having exactly this cloud's sample covariance.

    A Gaussian sample, even after PCA, is exchangeable with these, so a rank test is exact. Plain
    draws from the covariance would add sampling spread to variances that already hold it.
    """
    noise = jax.random.normal(key, (draws, *cloud.shape), cloud.dtype)
    u, _, vt = jnp.linalg.svd(noise - noise.mean(1, keepdims=True), full_matrices=False)
    return u @ vt @ jnp.linalg.qr(cloud - cloud.mean(0), mode="r")


def ratio_to_null(value: float, draws: Sequence[float]) -> Interval:
    """value / mean(draws), between value over a high draw and value over a low one.

    The interval excludes 1 exactly when a two-sided rank test rejects at 5%. A bootstrap would
    not serve: repeated points shrink a cloud, and its persistence with it. A null of zero gives
    inf or NaN.
    """
    if len(draws) < FEWEST_DRAWS:
        raise ValueError(f"A 95% interval needs {FEWEST_DRAWS} or more draws, not {len(draws)}.")
    ordered, rank = np.sort(draws), (len(draws) + 1) // TAIL
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = value / np.array([ordered.mean(), ordered[-rank], ordered[rank - 1]])
    return Interval(*map(jnp.asarray, ratios))
