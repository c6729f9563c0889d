"""Fit a sheaf to pairs or groups of paraphrase vectors."""

from functools import partial

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.axes import principal_axes
from core_jax.decomposition import Decomposition, decompose
from core_jax.moments import group_moments, pair_moments
from core_jax.numerics import (
    as_float,
    in_enough_precision,
    kernel,
    lapack_threads,
    over_leading_axes,
)
from core_jax.restrictions import CLOSED_FORMS

RESTRICTIONS = (*CLOSED_FORMS, "learned")


def fit_sheaf(
    a: Float[ArrayLike, "*batch pairs d"],
    b: Float[ArrayLike, "*batch pairs d"],
    k: int = 128,
    m: int = 20,
    restriction: str = "pca",
    *,
    negatives: Float[ArrayLike, "others d"] | None = None,
    key: PRNGKeyArray | None = None,
) -> Decomposition:
    """Decompose by L = PᵀC_W P, where C_W is the mean of δδᵀ and δ = a − b, not centred.

    Leading axes are batched. `negatives` holds differences between non-paraphrases, for the
    contrastive map; a batch shares them. `key` is for the learned map.

    N pairs leave a kernel of at least k − N dimensions that means nothing: the result's `rank` is
    then below k.
    """
    a, b = as_float(a), as_float(b)
    if a.shape != b.shape or a.ndim < 2:
        raise ValueError(f"a and b must share a shape (..., pairs, d), not {a.shape}, {b.shape}.")
    return _checked_fit((a, b), None, k, m, restriction, negatives, key)


def fit_groups(
    x: Float[ArrayLike, "*batch n d"],
    groups: Int[ArrayLike, " n"],
    k: int = 128,
    m: int = 20,
    restriction: str = "pca",
    *,
    negatives: Float[ArrayLike, "others d"] | None = None,
    key: PRNGKeyArray | None = None,
) -> Decomposition:
    """`fit_sheaf` with an edge between every two vectors that share a label in `groups`."""
    x = as_float(x)
    labels, ids = np.unique(np.asarray(groups), return_inverse=True)
    if ids.shape != x.shape[-2:-1]:
        raise ValueError(f"groups must hold one label for each vector of x, shape {x.shape}.")
    if len(labels) in (1, len(ids)):
        raise ValueError("Give at least two groups, one of them with two or more vectors.")
    return _checked_fit((x,), ids.astype(np.int32), k, m, restriction, negatives, key)


def _checked_fit(
    sides: tuple[Array, ...],
    groups: Int[np.ndarray, " n"] | None,
    k: int,
    m: int,
    restriction: str,
    negatives: ArrayLike | None,
    key: PRNGKeyArray | None,
) -> Decomposition:
    n, d = len(sides) * sides[0].shape[-2], sides[0].shape[-1]
    if restriction not in RESTRICTIONS:
        raise ValueError(f"Unknown restriction {restriction!r}: use {', '.join(RESTRICTIONS)}.")
    if k > min(d, n - 1):
        raise ValueError(f"{n} vectors of width {d} allow k up to {min(d, n - 1)}, not {k}.")
    if not 1 <= m <= k // 2:
        raise ValueError(f"m must lie from 1 to k/2 = {k // 2}, or H⁰ and H¹ overlap; it is {m}.")
    closed_form = "whitened" if restriction == "learned" else restriction
    others = as_float(negatives) if negatives is not None and restriction == "contrastive" else None
    solve = partial(_fit, k=k, m=m, restriction=closed_form)
    with lapack_threads(min(n, d)):
        fitted = in_enough_precision(solve, sides, groups, others)
    if restriction != "learned":
        return fitted
    from core_jax.learned import learn  # Flax and optax are slow to import

    if key is None:
        raise ValueError("The learned map is trained at random: pass key=jax.random.key(seed).")
    ids = np.tile(np.arange(n // 2), 2) if groups is None else groups
    return learn(fitted, jnp.concatenate(sides, axis=-2), ids, key)


@kernel("k", "m", "restriction")
def _fit(
    sides: tuple[Float[Array, "*batch n d"], ...],
    groups: Int[Array, " n"] | None,
    negatives: Float[Array, "others d"] | None,
    *,
    k: int,
    m: int,
    restriction: str,
) -> tuple[Decomposition, Float[Array, " *batch"]]:
    def fit_one(x: Float[Array, "n d"]) -> Decomposition:
        axes, scores, mean, coordinate_variances = principal_axes(x, k)
        moments = pair_moments(scores) if groups is None else group_moments(scores, groups)
        transform = CLOSED_FORMS[restriction](moments.against(negatives, axes))
        statistics = (moments.within, moments.variances, mean, coordinate_variances)
        return decompose(axes, transform, *statistics, m=m, restriction=restriction)

    x = jnp.concatenate(sides, axis=-2)
    fitted = over_leading_axes(fit_one, x.ndim - 2)(x)
    return fitted, fitted.condition
