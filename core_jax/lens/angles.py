"""C11: principal angles between the subspaces of classes. Angles are in radians."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.controls import random_subspaces
from core_jax.intervals import Interval
from core_jax.lens.nulls import around, halves, permutations
from core_jax.numerics import as_float, eigh_descending, kernel, unit

Bases = Float[Array, "classes d rank"]


class Separation(NamedTuple):
    angles: Float[Array, "pairs rank"]  # for each pair of classes, in the order of triu_indices
    spreads: Float[Array, " classes"]
    angle: Interval  # the mean of `angles`
    spread: Interval  # the RMS angle from a held-out point to its class's subspace
    ratio: Interval
    permuted: Float[Array, " draws"]  # the mean angle under permuted labels
    split_half: Float[Array, " draws"]  # between two halves of one class
    uniform: Float[Array, " draws"]  # between uniformly random subspaces


@kernel()
def principal_angles(
    u: Float[Array, "*batch d r"], v: Float[Array, "*batch d s"]
) -> Float[Array, "*batch min_r_s"]:
    """The angles between two column spaces, smallest first. Columns must be independent."""
    u, v = (u, v) if u.shape[-1] >= v.shape[-1] else (v, u)
    return _angles(jnp.linalg.qr(u)[0], jnp.linalg.qr(v)[0])


def leading_axes(x: Float[Array, "n d"], count: int) -> tuple[Array, Float[Array, "d count"]]:
    """All eigenvalues of the uncentred xᵀx and its top axes, by the smaller square matrix."""
    wide = x.shape[0] < x.shape[1]
    values, vectors = eigh_descending(x @ x.T if wide else x.T @ x)
    return values, unit(x.T @ vectors[:, :count], axis=0) if wide else vectors[:, :count]


def separation(
    x: Float[ArrayLike, "n d"],
    classes: Int[np.ndarray, " n"],
    *,
    key: PRNGKeyArray,
    rank: int = 1,
    n_draws: int = 199,
) -> Separation:
    """The angles between each class's top `rank` directions. Classes are numbered from 0.

    Subspaces are not centred: centring a class removes what sets it apart, and puts two samples of
    one Gaussian at nearly 90°. Intervals come from a Bayesian bootstrap with every subspace
    refitted. Sampling noise adds to an angle, by about as much as `split_half` shows.
    """
    layout = _layout(classes, rank, np.shape(x)[1])
    return _separation(as_float(x), jnp.asarray(classes), key, *layout, rank, n_draws)


def permuted_angles(
    x: Float[ArrayLike, "n d"],
    classes: Int[np.ndarray, " n"],
    orders: Int[Array, "draws fitted"],
    rank: int = 1,
) -> Float[Array, " draws"]:
    """The mean angle between classes, with the fitted rows in each of the given orders."""
    layout = _layout(classes, rank, np.shape(x)[1])
    return _permuted(as_float(x), jnp.asarray(classes), orders, *layout, rank)


def _layout(classes: Int[np.ndarray, " n"], rank: int, d: int) -> tuple[int, int]:
    """The number of classes, and the most rows that one has in either half."""
    count = int(classes.max()) + 1
    sizes = np.array([np.bincount(half, minlength=count) for half in np.array_split(classes, 2)])
    if count < 2 or not 1 <= rank <= min(sizes.min(), d):
        raise ValueError(
            f"Subspaces of rank {rank} need two or more classes, each with that many rows in both "
            f"halves and that many columns; there are {count}, and the smallest has {sizes.min()}."
        )
    return count, int(sizes.max())


@kernel("count", "size", "rank")
def _permuted(x: Array, classes: Array, orders: Array, count: int, size: int, rank: int) -> Array:
    x, fit = _narrowed(halves(x)[0]), partial(_bases, halves(classes)[0], count, size, rank)
    return jax.lax.map(lambda order: _between(fit(x[order])).mean(), orders)


@kernel("count", "size", "rank", "n_draws")
def _separation(
    x: Array, classes: Array, key: PRNGKeyArray, count: int, size: int, rank: int, n_draws: int
) -> Separation:
    (n, d), x = x.shape, _narrowed(x)
    fit, refit = (partial(_bases, half, count, size, rank) for half in halves(classes))
    (fitted, held_out), members = halves(x), jax.nn.one_hot(halves(classes)[1], count)

    def measure(weights: Float[Array, " n"]) -> tuple[Array, Array, Array]:
        first, second = halves(weights)
        bases = fit(fitted * jnp.sqrt(first)[:, None])
        own = bases[halves(classes)[1]]
        angles, squares = _between(bases), _angles(own, unit(held_out)[..., None])[:, 0] ** 2
        angle, spread = angles.mean(), jnp.sqrt(second @ squares / second.sum())
        by_class = jnp.sqrt(squares @ members / members.sum(0))
        return jnp.stack([angle, spread, angle / spread]), angles, by_class

    def split_half(noise: Float[Array, " n"]) -> Float[Array, ""]:
        first, second = halves(x.at[jnp.argsort(classes)].set(x[jnp.lexsort((noise, classes))]))
        return _angles(fit(first), refit(second)).mean()

    keys = jax.random.split(key, 4)
    weights = jax.random.exponential(keys[0], (n_draws + 1, n), x.dtype).at[0].set(1)
    figures, angles, spreads = jax.lax.map(measure, weights)
    most = jnp.array([jnp.pi / 2, jnp.pi / 2, jnp.inf])
    interval = around(figures[0], figures[1:].std(0, ddof=1), most)
    return Separation(
        angles[0],
        spreads[0],
        interval[0],
        interval[1],
        interval[2],
        _permuted(x, classes, permutations(keys[1], n_draws, len(fitted)), count, size, rank),
        jax.lax.map(split_half, jax.random.uniform(keys[2], (n_draws, n))),
        _angles(random_subspaces(keys[3], n_draws, d, rank), jnp.eye(d, rank)).mean(1),
    )


def _angles(u: Float[Array, "*batch d r"], v: Float[Array, "*batch d s"]) -> Array:
    """For orthonormal columns and r ≥ s. A cosine alone cannot tell angles below 0.03° apart."""
    inside = u.mT @ v
    outside = v - u @ inside
    if v.shape[-1] == 1:
        return jnp.arctan2(*(jnp.linalg.norm(part, axis=-2) for part in (outside, inside)))
    sines, cosines = (jnp.linalg.svdvals(part) for part in (outside, inside))
    return jnp.arctan2(sines[..., ::-1], cosines)


def _between(bases: Bases) -> Float[Array, "pairs rank"]:
    first, second = np.triu_indices(len(bases), 1)
    return _angles(bases[first], bases[second])


def _bases(classes: Int[Array, " n"], count: int, size: int, rank: int, x: Array) -> Bases:
    # Rows of zeros bring the classes to one size, and change no subspace.
    rows = jax.vmap(lambda c: jnp.nonzero(classes == c, size=size, fill_value=len(x))[0])
    blocks = x.at[rows(jnp.arange(count))].get(mode="fill", fill_value=0)
    return jax.vmap(lambda block: leading_axes(block, rank)[1])(blocks)


def _narrowed(x: Float[Array, "n d"]) -> Float[Array, "n min_n_d"]:
    """The rows in a basis of their own span, so that a refit costs the same at any width."""
    return jnp.linalg.qr(x.T, mode="r").T if x.shape[1] > len(x) else x
