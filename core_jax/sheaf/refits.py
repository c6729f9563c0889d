"""Many fits for the price of one set of principal axes.

The axes are nearly all of a fit's cost, and depend on neither the map, nor m, nor on which vector
is paired with which. A smaller k takes the first of them. So they are found once for each subset
of the data, and every choice and every scrambled pairing is then solved in k dimensions.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax.batches import each
from core_jax.numerics import in_enough_precision, kernel, spread
from core_jax.sheaf.axes import principal_axes
from core_jax.sheaf.decomposition import WHITENING, SheafFit, solve_ends
from core_jax.sheaf.fit import Choice, fit_groups, fit_sheaf
from core_jax.sheaf.moments import Moments, group_moments, pair_moments, second_moment
from core_jax.sheaf.restrictions import CLOSED_FORMS
from core_jax.stats.scrambles import scrambles


class Frames(NamedTuple):
    """Subsets of the data, each on its own principal axes. Pairs are rows i and n/2 + i."""

    axes: Float[Array, "layers subsets d k"]
    mean: Float[Array, "layers subsets d"]
    scores: Float[Array, "layers subsets n k"]
    negative: Float[Array, "layers subsets k k"] | None  # of labelled non-paraphrases


class Refits(NamedTuple):
    """Fits on a frame's axes. Smaller choices are padded with zeros, so that shapes repeat."""

    transform: Float[Array, "layers subsets orders choices k k"]
    h0: Float[Array, "layers subsets orders choices k m"]
    h1: Float[Array, "layers subsets orders choices k m"]
    readout: Float[Array, "layers subsets orders choices k m"]  # H⁰ on the map's own scale
    gap: Float[Array, "layers subsets orders choices"]


def frames_of(
    a: Float[Array, "layers pairs d"],
    b: Float[Array, "layers pairs d"],
    negatives: Float[Array, "layers others d"] | None,
    subsets: Int[np.ndarray, "subsets size"],
    k: int,
) -> Frames:
    """Find the axes of each subset of the pairs, at each layer."""

    def solve(*data: Any) -> tuple[Frames, Array]:
        return each(_frame, 2, *widened(data, 1), subsets[None], k=k)

    return in_enough_precision(solve, a, b, negatives)


@kernel()
def on_axes(
    axes: Float[Array, "*layers d k"],
    mean: Float[Array, "*layers d"],
    sides: tuple[Float[Array, "*layers n d"], ...],
    negatives: Float[Array, "*layers others d"] | None = None,
) -> Frames:
    """Vectors on the axes that a fit has found already. It has no axis of subsets."""
    scores = (jnp.concatenate(sides, axis=-2) - mean[..., None, :]) @ axes
    negative = None if negatives is None else second_moment(negatives @ axes)
    return Frames(axes, mean, scores, negative)


def pairings(
    key: PRNGKeyArray, count: int, pairs: int, part: int = 0
) -> Int[np.ndarray, "orders n"]:
    """Orders of a frame's rows: the true pairs, and then `count` times with new partners."""
    partners = scrambles(key, count, pairs, part)
    return np.hstack([np.broadcast_to(partners[0], partners.shape), pairs + partners])


def refit(
    frames: Frames,
    choices: Sequence[Choice],
    key: PRNGKeyArray,
    orders: Int[np.ndarray, "#subsets orders n"] | None = None,
    groups: Int[np.ndarray, " n"] | None = None,
) -> Refits:
    """Solve every choice on every frame, with its rows in each order. `key` is for `learned`."""
    if orders is None:
        orders = np.arange(frames.scores.shape[2], dtype=np.int32)[None, None]
    data = widened((frames.scores, frames.negative), 2)
    shared = None if groups is None else groups[None, None, None]
    sided = any(choice.restriction == "cca" for choice in choices)
    moments = each(_moments, 3, *data, orders[None], shared, sided=sided)
    size = (frames.scores.shape[-1], max(choice.m for choice in choices))

    def solve(choice: Choice) -> Refits:
        if choice.restriction == "learned":
            return _learned(frames, choice, size, key, orders, groups)
        return in_enough_precision(partial(each, _solve, 3, choice=choice, size=size), moments)

    return _side_by_side([solve(choice) for choice in choices])


def scrambled_bases(
    dec: SheafFit,
    scores: Float[Array, "n k"],
    *,
    key: PRNGKeyArray,
    count: int = 19,
    groups: Int[np.ndarray, " n"] | None = None,
    negative: Float[Array, "k k"] | None = None,
) -> tuple[Float[Array, "count d m"], Float[Array, "count d m"]]:
    """What the fit finds when each text has a random partner: a null for H⁰ and H¹.

    Args:
        dec: A fit. Its axes, map, k and m are used.
        scores: Its vectors on its axes, `(x - dec.mean) @ dec.axes`: all a, and then all b.
        key: Seeds the partners.
        count: How many refits.
        groups: For a fit of groups, each vector's group, numbered from 0.
        negative: For a contrastive fit with labelled non-paraphrases, the second moment of their
            differences on the axes.

    Returns:
        The orthonormal bases of each refit's H⁰, and of its H¹.
    """
    found = _scrambled(dec, dec.restriction, scores, key, count, groups, negative)
    return _pulled_back(dec.axes, found.h0[0, 0, 1:, 0]), _pulled_back(
        dec.axes, found.h1[0, 0, 1:, 0]
    )


def scrambled_readouts(
    dec: SheafFit,
    scores: Float[Array, "n k"],
    key: PRNGKeyArray,
    count: int,
    groups: Int[np.ndarray, " n"] | None,
    negative: Float[Array, "k k"] | None,
) -> Float[Array, "orders d m"]:
    """What `embed` multiplies by: under the true pairing, and then under `count` scrambled ones.

    Training would cost too much to repeat, so the learned map's whitened start stands for it.
    """
    name = "whitened" if dec.restriction == "learned" else dec.restriction
    found = _scrambled(dec, name, scores, key, count, groups, negative)
    return _pulled_back(dec.axes, (found.readout if name in WHITENING else found.h0)[0, 0, :, 0])


def _scrambled(
    dec: SheafFit,
    restriction: str,
    scores: Float[Array, "n k"],
    key: PRNGKeyArray,
    count: int,
    groups: Int[np.ndarray, " n"] | None,
    negative: Float[Array, "k k"] | None,
) -> Refits:
    frames = widened(widened(jax.device_get(Frames(dec.axes, dec.mean, scores, negative)), 0), 0)
    # Groups keep their sizes, and exchange their members.
    n = len(scores)
    orders = pairings(key, count, n // 2) if groups is None else scrambles(key, count, n)
    return refit(frames, [Choice(restriction, dec.k, dec.m)], key, orders[None], groups)


def widened(tree: Any, axis: int) -> Any:
    """Each array with a new axis of length one."""
    return jax.tree.map(lambda x: x[(slice(None),) * axis + (None,)], tree)


@kernel("k")
def _frame(
    a: Array, b: Array, negatives: Array | None, rows: Array, k: int
) -> tuple[Frames, Array]:
    axes, scores, mean, _ = principal_axes((a[rows], b[rows]), k)
    negative = None if negatives is None else second_moment(negatives @ axes)
    return Frames(axes, mean, scores, negative), spread((scores * scores).mean(0))


@kernel("sided")
def _moments(
    scores: Array, negative: Array | None, order: Array, groups: Array | None, sided: bool
) -> Moments:
    scores = scores[order]
    moments = pair_moments(scores) if groups is None else group_moments(scores, groups)
    if not sided:  # only CCA reads the last three, and what is not returned is not computed
        moments = Moments(*moments[:3], *jnp.zeros((3, 0, 0), scores.dtype))
    return moments if negative is None else moments._replace(negative=negative)


@kernel("choice", "size")
def _solve(moments: Moments, choice: Choice, size: tuple[int, int]) -> tuple[Refits, Array]:
    top = moments.leading(choice.k)
    transform = CLOSED_FORMS[choice.restriction](top)
    ends = solve_ends(transform, top.within, top.variances, choice.m, choice.restriction)
    found = Refits(transform, ends.h0, ends.h1, transform @ ends.content, spread(ends.eigenvalues))
    # These bases are compared and scored, never kept, so a tenth of a fit's accuracy serves.
    return _padded(found, size), found.gap / 10


def _learned(
    frames: Frames,
    choice: Choice,
    size: tuple[int, int],
    key: PRNGKeyArray,
    orders: Int[np.ndarray, "#subsets orders n"],
    groups: Int[np.ndarray, " n"] | None,
) -> Refits:
    """Layer by layer, so that a fit's noise does not depend on the layers beside it."""
    name, k, m = choice
    layers = []
    for scores in frames.scores:
        x = jnp.take_along_axis(scores[:, None, :, :k], orders[..., None], axis=2)
        if groups is None:
            a, b = jnp.split(x, 2, axis=2)
            fit = fit_sheaf(a, b, k, m, name, key=key)
        else:
            fit = fit_groups(x, groups, k, m, name, key=key)
        layers.append(_from_fit(fit, size))
    return jax.tree.map(lambda *x: jnp.stack(x), *layers)


@kernel("size")
def _from_fit(fit: SheafFit, size: tuple[int, int]) -> Refits:
    transform = fit.axes @ fit.transform
    return _padded(Refits(transform, fit.h0, fit.h1, transform @ fit.content, fit.gap), size)


def _padded(found: Refits, size: tuple[int, int]) -> Refits:
    def pad(x: Array, columns: int) -> Array:
        ends = [(0, size[0] - x.shape[-2]), (0, columns - x.shape[-1])]
        return jnp.pad(x, [(0, 0)] * (x.ndim - 2) + ends)

    h0, h1, readout = (pad(x, size[1]) for x in (found.h0, found.h1, found.readout))
    return Refits(pad(found.transform, size[0]), h0, h1, readout, found.gap)


def _side_by_side(found: list[Refits]) -> Refits:
    on_host = all(isinstance(one.h0, np.ndarray) for one in found)
    return jax.tree.map(lambda *x: (np if on_host else jnp).stack(x, axis=3), *found)


@kernel()
def _pulled_back(axes: Float[Array, "d k"], bases: Float[Array, "count k m"]) -> Array:
    return axes @ bases
