"""Fit a sheaf to pairs or groups of paraphrase vectors."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.batches import each, on_host
from core_jax.devices import sharded
from core_jax.numerics import (
    as_float,
    cast_tree,
    in_enough_precision,
    in_float64,
    kernel,
    lapack_threads,
    over_leading_axes,
)
from core_jax.sheaf.axes import principal_axes
from core_jax.sheaf.decomposition import SheafFit, decompose
from core_jax.sheaf.large import PairSums, pair_sums
from core_jax.sheaf.moments import Moments, group_moments, moments_from_midpoints, pair_moments
from core_jax.sheaf.restrictions import CLOSED_FORMS

RESTRICTIONS = (*CLOSED_FORMS, "learned")
MANY_PAIRS = 5000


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
) -> SheafFit:
    """Decompose by L = PᵀC_W P, where C_W is the mean of δδᵀ and δ = a − b, not centred.

    N pairs leave a kernel of at least k − N dimensions that means nothing: the result's `rank` is
    then below k.

    Args:
        a: The first sides. Leading axes are batched.
        b: The second sides.
        k: How many principal axes the map P keeps.
        m: The size of H⁰ and of H¹.
        restriction: The map: pca, ridge, cca, contrastive, whitened, fisher or learned. The
            default is the published one; ridge, which the studies use, gives a far steadier H⁰.
        negatives: Differences between non-paraphrases, for the contrastive map. A batch shares
            them.
        key: Seeds the learned map.

    Returns:
        The spectrum, H⁰ and H¹.

    >>> a, b = np.random.default_rng(0).normal(size=(2, 100, 32))
    >>> fit_sheaf(a, b, k=16, m=4, restriction="ridge").h0.shape
    (32, 4)
    """
    a, b = as_float(a), as_float(b)
    if a.shape != b.shape or a.ndim < 2:
        raise ValueError(f"a and b must share a shape (..., pairs, d), not {a.shape}, {b.shape}.")
    return fit_each((a, b), None, [Choice(restriction, k, m)], negatives, key)[0]


def fit_groups(
    x: Float[ArrayLike, "*batch n d"],
    groups: Int[ArrayLike, " n"],
    k: int = 128,
    m: int = 20,
    restriction: str = "pca",
    *,
    negatives: Float[ArrayLike, "others d"] | None = None,
    key: PRNGKeyArray | None = None,
) -> SheafFit:
    """`fit_sheaf` with an edge between every two vectors that share a label in `groups`.

    `x` holds all the vectors. The other arguments and the result are those of `fit_sheaf`.
    """
    x = as_float(x)
    labels, ids = np.unique(np.asarray(groups), return_inverse=True)
    if ids.shape != x.shape[-2:-1]:
        raise ValueError(f"groups must hold one label for each vector of x, shape {x.shape}.")
    if len(labels) in (1, len(ids)):
        raise ValueError("Give at least two groups, one of them with two or more vectors.")
    choices = [Choice(restriction, k, m)]
    return fit_each((x,), ids.astype(np.int32), choices, negatives, key)[0]


def fit_choices(
    a: Float[ArrayLike, "*batch pairs d"],
    b: Float[ArrayLike, "*batch pairs d"],
    choices: Sequence[Choice],
    *,
    negatives: Float[ArrayLike, "*batch others d"] | None = None,
) -> list[SheafFit]:
    """`fit_sheaf` for several closed-form choices, which share the costly principal axes."""
    return fit_each((as_float(a), as_float(b)), None, choices, negatives) if choices else []


def check_options(n: int, d: int, k: int, m: int, restriction: str, known: Collection[str]) -> None:
    if restriction not in known:
        raise ValueError(f"Unknown restriction {restriction!r}: use {', '.join(known)}.")
    if k > min(d, n - 1):
        raise ValueError(f"{n} vectors of width {d} allow k up to {min(d, n - 1)}, not {k}.")
    if not 1 <= m <= k // 2:
        raise ValueError(f"m must lie from 1 to k/2 = {k // 2}, or H⁰ and H¹ overlap; it is {m}.")


def fit_each(
    sides: tuple[Array, ...],
    groups: Int[np.ndarray, " n"] | None,
    choices: Sequence[Choice],
    negatives: ArrayLike | None = None,
    key: PRNGKeyArray | None = None,
) -> list[SheafFit]:
    """Fit each choice on shared axes: of pairs (a, b), or of (x,) in groups numbered from 0."""
    n, d = len(sides) * sides[0].shape[-2], sides[0].shape[-1]
    for restriction, k, m in choices:
        check_options(n, d, k, m, restriction, RESTRICTIONS)
    names = [choice.restriction for choice in choices]
    if "learned" in names and key is None:
        raise ValueError("The learned map is trained at random: pass key=jax.random.key(seed).")
    others = as_float(negatives) if negatives is not None and "contrastive" in names else None
    starts = tuple(
        choice._replace(restriction="whitened") if choice.restriction == "learned" else choice
        for choice in choices
    )
    fits = _fit_closed(sides, groups, others, starts)
    for i in (i for i, name in enumerate(names) if name == "learned"):
        from core_jax.sheaf.learned import learn  # Flax and optax are slow to import

        assert key is not None
        ids = np.tile(np.arange(n // 2), 2) if groups is None else groups
        fits[i] = learn(fits[i], jnp.concatenate(sides, axis=-2), ids, key)
    return fits


def fit_from_moments(
    choice: Choice,
    moments: Moments,
    axes: Float[Array, "d k"],
    mean: Float[Array, " d"],
    coordinate_variances: Float[Array, " d"],
) -> SheafFit:
    restriction, k, m = choice
    top = moments.leading(k)
    parts = (axes[:, :k], CLOSED_FORMS[restriction](top), top.within, top.variances)
    return decompose(*parts, mean, coordinate_variances, m=m, restriction=restriction)


def _fit_closed(
    sides: tuple[Array, ...],
    groups: Int[np.ndarray, " n"] | None,
    negatives: Array | None,
    choices: tuple[Choice, ...],
) -> list[SheafFit]:
    *batch, pairs, d = sides[0].shape
    solve = partial(_fit, choices=choices)
    traced = any(isinstance(x, jax.core.Tracer) for x in (*sides, negatives))
    if groups is None and not batch and not traced and pairs >= max(MANY_PAIRS, d):
        if jax.default_backend() == "cpu":
            return in_enough_precision(partial(_fit_on_host, choices=choices), sides, negatives)
        if sides[0].dtype == jnp.float32:
            # So many pairs pin the axes down more finely than a float32 eigensolver does.
            return in_float64(solve, sides, groups, negatives)
    if batch and on_host([*sides, negatives]):
        shared = jax.tree.map(lambda x: x[(None,) * (len(batch) + 2 - x.ndim)], negatives)
        ids = None if groups is None else groups[(None,) * len(batch)]
        solve = partial(each, _fit, len(batch), choices=choices)
        return jax.device_put(in_enough_precision(solve, sides, ids, shared))
    with lapack_threads(min(len(sides) * pairs, d)):
        return in_enough_precision(solve, sides, groups, negatives)


def _fit_on_host(
    sides: tuple[Array, Array], negatives: Array | None, *, choices: tuple[Choice, ...]
) -> tuple[list[SheafFit], Float[Array, " choices"]]:
    a, b = map(np.asarray, sides)
    cross = any(choice.restriction == "cca" for choice in choices)
    sums = pair_sums(a, b, max(choice.k for choice in choices), cross=cross)
    # The small eigenproblem would lose what the large one gained, and in float64 it costs little.
    with jax.enable_x64(True):
        found = _fit_sums(cast_tree(sums, jnp.float64), float(len(a)), negatives, choices)
        return cast_tree(found, a.dtype)


@kernel("choices")
def _fit_sums(
    sums: PairSums, n: Any, negatives: Array | None, choices: tuple[Choice, ...]
) -> tuple[list[SheafFit], Float[Array, " choices"]]:
    axes, mean, coordinate_variances, *products = map(jnp.asarray, sums)
    moments = moments_from_midpoints(n, *products).against(negatives, axes)
    fits = [fit_from_moments(one, moments, axes, mean, coordinate_variances) for one in choices]
    return fits, jnp.stack([fitted.condition for fitted in fits])


@kernel("choices")
def _fit(
    sides: tuple[Float[Array, "*batch n d"], ...],
    groups: Int[Array, " n"] | None,
    negatives: Float[Array, "*#batch others d"] | None,
    *,
    choices: tuple[Choice, ...],
) -> tuple[list[SheafFit], Float[Array, "choices *batch"]]:
    def fit_one(inputs: tuple[tuple[Array, ...], Array | None]) -> list[SheafFit]:
        x, negatives = inputs
        axes, scores, *summary = principal_axes(x, max(choice.k for choice in choices))
        moments = pair_moments(scores) if groups is None else group_moments(scores, groups)
        moments = moments.against(negatives, axes)
        return [fit_from_moments(choice, moments, axes, *summary) for choice in choices]

    batch = sides[0].shape[:-2]
    if negatives is not None:
        negatives = jnp.broadcast_to(negatives, batch + negatives.shape[-2:])
    batched = over_leading_axes(fit_one, len(batch))
    fits = sharded(batched, (sides, negatives)) if batch else batched((sides, negatives))
    return fits, jnp.stack([fitted.condition for fitted in fits])
