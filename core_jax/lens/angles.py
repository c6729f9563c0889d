"""Class angles: principal angles between the subspaces of classes. Angles are in radians."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.lens.nulls import around, halves
from core_jax.numerics import as_float, eigh_descending, kernel, over_leading_axes, solve_each, unit
from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import block_size, permutations

Points = Float[Array, "n d"]
Members = Float[Array, "n classes"]  # one-hot, or weighted
Bases = Float[Array, "classes rank d"]

TOLERANCE = 1e-5
MOST_ITERATIONS = 300
DRAWS_AT_ONCE = 16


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
    """The angles between two column spaces, smallest first. Columns must be independent.

    A QR of [u v] gives v's parts inside and outside the span of u. Their singular values are the
    cosines and the sines: a float32 cosine alone cannot tell angles below 0.03° apart.
    """
    u, v = (u, v) if u.shape[-1] >= v.shape[-1] else (v, u)
    r = u.shape[-1]

    def between(u: Array, v: Array) -> Array:
        parts = jnp.linalg.qr(jnp.linalg.qr(jnp.hstack([u, v]), mode="r")[:, r:])[0]
        parts = jnp.pad(parts, ((0, 2 * r - len(parts)), (0, 0)))
        cosines, sines = map(jnp.linalg.svdvals, jnp.split(parts, 2))
        return jnp.arctan2(sines[::-1], cosines)

    return over_leading_axes(between, u.ndim - 2)(u, v)


def leading_axes(x: Points, count: int) -> tuple[Array, Float[Array, "d count"]]:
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
    members, (n, d) = np.eye(classes.max() + 1, dtype=np.float32)[classes], np.shape(x)
    smallest = min(int(half.sum(0).min()) for half in np.array_split(members, 2))
    if members.shape[1] < 2 or not 1 <= rank <= min(smallest, d):
        raise ValueError(
            f"Subspaces of rank {rank} need two or more classes, each with that many columns and "
            f"that many rows in both halves; the smallest of {members.shape[1]} has {smallest}."
        )
    points, keys = _narrowed(as_float(x)), jax.random.split(key, 4)
    figures, angles, spreads = _observed(points, members, rank)
    errors = _resampled(points, members, keys[0], rank, n_draws).std(0, ddof=1)
    interval = around(figures, errors, jnp.array([jnp.pi / 2, jnp.pi / 2, jnp.inf]))
    return Separation(
        angles,
        spreads,
        interval[0],
        interval[1],
        interval[2],
        permuted_angles(points, members, permutations(keys[1], n_draws, (n + 1) // 2), rank),
        _split_half(points, members, keys[2], rank, n_draws),
        principal_angles(*jax.random.normal(keys[3], (2, n_draws, d, rank))).mean(1),
    )


@kernel("rank")
def permuted_angles(
    x: Points, members: Members, orders: Int[Array, "draws fitted"], rank: int = 1
) -> Float[Array, " draws"]:
    """The mean angle between classes, with the labels of the fitted rows in each given order."""
    bases = _refits(_narrowed(halves(x)[0]), members[orders], rank)
    return solve_each(lambda each: _between(each).mean(), bases, DRAWS_AT_ONCE)


@kernel("rank")
def _observed(x: Points, members: Members, rank: int) -> tuple[Array, Array, Array]:
    def exact(mask: Float[Array, " n"]) -> Float[Array, "rank d"]:
        return leading_axes(halves(x * mask[:, None])[0], rank)[1].T

    return _measure(x, members, solve_each(exact, members.T))


@kernel("rank", "n_draws")
def _resampled(x: Points, members: Members, key: PRNGKeyArray, rank: int, n_draws: int) -> Array:
    weighted, fitted = members * jax.random.exponential(key, (n_draws, len(x), 1)), halves(x)[0]
    bases = _refits(fitted, weighted[:, : len(fitted)], rank)
    return solve_each(lambda draw: _measure(x, *draw)[0], (weighted, bases), DRAWS_AT_ONCE)


@kernel("rank", "n_draws")
def _split_half(x: Points, members: Members, key: PRNGKeyArray, rank: int, n_draws: int) -> Array:
    def split(order: Int[Array, " n"]) -> Members:
        odd = (members[order].cumsum(0) % 2)[order.argsort()]
        return jnp.hstack([members * odd, members * (1 - odd)])

    bases = _refits(x, jax.vmap(split)(permutations(key, n_draws, len(x))), rank)
    return principal_angles(*jnp.split(bases.mT, 2, axis=1)).mean((1, 2))


def _measure(x: Points, members: Members, bases: Bases) -> tuple[Array, Array, Array]:
    """The mean angle, the spread and their ratio; then all angles, and each class's spread."""
    x, members = halves(x)[1], halves(members)[1]
    own = bases[members.argmax(1)]
    inside = jnp.einsum("nrd,nd->nr", own, x)
    outside = x - jnp.einsum("nrd,nr->nd", own, inside)
    squares = jnp.arctan2(*(jnp.linalg.norm(v, axis=1) for v in (outside, inside))) ** 2 @ members
    angles, spread = _between(bases), jnp.sqrt(squares.sum() / members.sum())
    figures = jnp.stack([angles.mean(), spread, angles.mean() / spread])
    return figures, angles, jnp.sqrt(squares / members.sum(0))


def _between(bases: Bases) -> Float[Array, "pairs rank"]:
    first, second = np.triu_indices(len(bases), 1)
    return principal_angles(bases[first].mT, bases[second].mT)


def _refits(
    x: Points, draws: Float[Array, "draws n classes"], rank: int
) -> Float[Array, "draws classes rank d"]:
    """`_refit` in batches that fit in memory. A last, shorter batch would be compiled apart."""
    batches = -(-draws.size * draws.shape[2] * 32 // block_size())
    size = -(-len(draws) // batches)
    padded = draws[jnp.arange(len(draws) + -len(draws) % size) % len(draws)]
    return jax.lax.map(lambda each: _refit(x, each, rank), padded, batch_size=size)[: len(draws)]


def _refit(x: Points, members: Members, rank: int) -> Bases:
    """Each class's top axes by subspace iteration, so that many refits are two large products.

    It fails to converge only where eigenvalues nearly tie, so that the subspace is ill defined.
    The random start then leaves angles too large, which widens nulls and intervals.
    """

    def step(state: tuple[Bases, Array, int]) -> tuple[Bases, Array, int]:
        bases, _, count = state
        new = _orthonormal((bases @ x.T * members.T[:, None]) @ x)
        moved = new - new @ bases.mT @ bases
        return new, jnp.linalg.matrix_norm(moved).max(), count + 1

    start = jax.random.normal(jax.random.key(0), (members.shape[1], rank, x.shape[1]), x.dtype)
    return jax.lax.while_loop(
        lambda state: (state[1] > TOLERANCE) & (state[2] < MOST_ITERATIONS),
        step,
        (_orthonormal(start), jnp.ones((), x.dtype), 0),
    )[0]


def _orthonormal(rows: Bases) -> Bases:
    """Gram–Schmidt, with each projection made twice to stay orthogonal in float32."""

    def add(i: int, done: Bases) -> Bases:
        row = rows[:, i, None]
        for _ in range(2):
            row = row - row @ done.mT @ done
        return done.at[:, i].set(unit(row[:, 0]))

    first = jnp.zeros_like(rows).at[:, 0].set(unit(rows[:, 0]))
    return jax.lax.fori_loop(1, rows.shape[1], add, first)


@kernel()
def _narrowed(x: Points) -> Float[Array, "n min_n_d"]:
    """The rows in a basis of their own span, so that a refit costs the same at any width."""
    return jnp.linalg.qr(x.T, mode="r").T if x.shape[1] > len(x) else x
