"""Fit a sheaf to pairs or groups of paraphrase vectors."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.devices import sharded
from core_jax.numerics import (
    as_float,
    in_enough_precision,
    kernel,
    lapack_threads,
    over_leading_axes,
)
from core_jax.sheaf.axes import principal_axes
from core_jax.sheaf.decomposition import Decomposition, decompose
from core_jax.sheaf.moments import group_moments, pair_moments
from core_jax.sheaf.restrictions import CLOSED_FORMS

RESTRICTIONS = (*CLOSED_FORMS, "learned")


class Choice(NamedTuple):
    restriction: str
    k: int
    m: int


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
    return _fit_any((a, b), None, Choice(restriction, k, m), negatives, key)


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
    return _fit_any((x,), ids.astype(np.int32), Choice(restriction, k, m), negatives, key)


def fit_choices(
    a: Float[ArrayLike, "*batch pairs d"],
    b: Float[ArrayLike, "*batch pairs d"],
    choices: Sequence[Choice],
    *,
    negatives: Float[ArrayLike, "*batch others d"] | None = None,
) -> list[Decomposition]:
    """`fit_sheaf` for several closed-form choices, which share the costly principal axes."""
    return _fit_checked((as_float(a), as_float(b)), None, choices, negatives) if choices else []


def check_options(n: int, d: int, k: int, m: int, restriction: str, known: Collection[str]) -> None:
    if restriction not in known:
        raise ValueError(f"Unknown restriction {restriction!r}: use {', '.join(known)}.")
    if k > min(d, n - 1):
        raise ValueError(f"{n} vectors of width {d} allow k up to {min(d, n - 1)}, not {k}.")
    if not 1 <= m <= k // 2:
        raise ValueError(f"m must lie from 1 to k/2 = {k // 2}, or H⁰ and H¹ overlap; it is {m}.")


def _fit_any(
    sides: tuple[Array, ...],
    groups: Int[np.ndarray, " n"] | None,
    choice: Choice,
    negatives: ArrayLike | None,
    key: PRNGKeyArray | None,
) -> Decomposition:
    n, d = len(sides) * sides[0].shape[-2], sides[0].shape[-1]
    check_options(n, d, choice.k, choice.m, choice.restriction, RESTRICTIONS)
    if choice.restriction != "learned":
        return _fit_checked(sides, groups, [choice], negatives)[0]
    from core_jax.sheaf.learned import learn  # Flax and optax are slow to import

    if key is None:
        raise ValueError("The learned map is trained at random: pass key=jax.random.key(seed).")
    (start,) = _fit_checked(sides, groups, [choice._replace(restriction="whitened")], None)
    ids = np.tile(np.arange(n // 2), 2) if groups is None else groups
    return learn(start, jnp.concatenate(sides, axis=-2), ids, key)


def _fit_checked(
    sides: tuple[Array, ...],
    groups: Int[np.ndarray, " n"] | None,
    choices: Sequence[Choice],
    negatives: ArrayLike | None,
) -> list[Decomposition]:
    n, d = len(sides) * sides[0].shape[-2], sides[0].shape[-1]
    for restriction, k, m in choices:
        check_options(n, d, k, m, restriction, CLOSED_FORMS)
    contrastive = any(choice.restriction == "contrastive" for choice in choices)
    others = as_float(negatives) if negatives is not None and contrastive else None
    with lapack_threads(min(n, d)):
        return in_enough_precision(partial(_fit, choices=tuple(choices)), sides, groups, others)


@kernel("choices")
def _fit(
    sides: tuple[Float[Array, "*batch n d"], ...],
    groups: Int[Array, " n"] | None,
    negatives: Float[Array, "*#batch others d"] | None,
    *,
    choices: tuple[Choice, ...],
) -> tuple[list[Decomposition], Float[Array, "choices *batch"]]:
    def fit_one(inputs: tuple[tuple[Array, ...], Array | None]) -> list[Decomposition]:
        x, negatives = inputs
        axes, scores, *summary = principal_axes(x, max(choice.k for choice in choices))
        moments = pair_moments(scores) if groups is None else group_moments(scores, groups)
        moments = moments.against(negatives, axes)

        def under(restriction: str, k: int, m: int) -> Decomposition:
            top = moments.leading(k)
            parts = (axes[:, :k], CLOSED_FORMS[restriction](top), top.within, top.variances)
            return decompose(*parts, *summary, m=m, restriction=restriction)

        return [under(*choice) for choice in choices]

    batch = sides[0].shape[:-2]
    if negatives is not None:
        negatives = jnp.broadcast_to(negatives, batch + negatives.shape[-2:])
    batched = over_leading_axes(fit_one, len(batch))
    fits = sharded(batched, (sides, negatives)) if batch else batched((sides, negatives))
    return fits, jnp.stack([fitted.condition for fitted in fits])
