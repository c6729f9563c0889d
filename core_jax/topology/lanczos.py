"""The lowest eigenpairs of a symmetric operator, by thick-restart Lanczos on a Chebyshev filter.

The filter makes several cheap products for each costly orthogonalisation. Lanczos sees only one
copy of a repeated eigenvalue, and sheaves repeat theirs often, so every answer is checked for a
missing eigenvalue, and the search goes on from any that turns up.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from core_jax.numerics import eigh_descending, kernel, unit
from core_jax.topology.chebyshev import PROBE_STEPS, Filter, Operator, Vector, choose_filter

Rows = Float[Array, "rows dimension"]

STEPS = 16  # between restarts
MISS_CHANCE = 1e-3  # at most this often, the check overlooks a missing eigenvalue


@dataclass(frozen=True, eq=False)
class Eigenpairs:
    """The most extreme pair comes first. An eigenvalue lies within its residual of each value."""

    values: Float[Array, " count"]
    vectors: Float[Array, "count *shape"]
    residuals: Float[Array, " count"]  # ‖Lv − λv‖, computed afresh
    norm: float  # ‖L‖, estimated from below
    converged: bool  # every residual is at most tolerance × norm, and no eigenvalue is missing
    products: int  # of L with a vector


class _Krylov(NamedTuple):
    basis: Rows  # size + 1 of them; those not yet reached are zero
    projected: Float[Array, "size size"]  # the filter on the basis; its lower triangle counts


def basis_size(count: int) -> int:
    return count + max(count // 2, STEPS // 2) + STEPS


def lowest_eigenpairs(
    operator: Operator,
    like: jax.ShapeDtypeStruct,
    count: int,
    key: PRNGKeyArray,
    tolerance: float,
    max_restarts: int,
) -> Eigenpairs:
    """`like` has a vector's shape and dtype."""
    key, noise = _draw(key, like)
    polynomial, norm = choose_filter(operator, noise, count)
    size, products, converged = basis_size(count), PROBE_STEPS, False
    # Eigenvalues closer than this to the last one found are as good as it.
    close = max(tolerance, 100 * float(np.finfo(like.dtype).eps)) * (norm or 1)
    locked = jax.device_put(np.empty((0, like.size), like.dtype))
    krylov, reached, level = _start(noise, size), 0, -np.inf
    for left in reversed(range(max_restarts)):
        key, noise = _draw(key, like)
        krylov, lag = _cycle(operator, polynomial, locked, krylov, reached, noise, level, count)
        products += (size - reached) * polynomial.degree + 1
        reached = size - STEPS
        if left and float(lag) > tolerance * norm:
            continue
        values, rows, residuals = _rayleigh_ritz(operator, locked, krylov.basis, count)
        products += len(locked) + count
        if np.asarray(residuals).max() > tolerance * norm:
            continue
        key, noise = _draw(key, like)
        level = float(polynomial.at(np.asarray(values)[-1] - close))
        clear, witness, steps = _check(
            operator, polynomial, rows, noise, level, STEPS * max_restarts
        )
        products += int(steps) * polynomial.degree
        if converged := bool(clear):
            break
        locked, krylov, reached = rows, _start(witness, size), 0
    return Eigenpairs(values, rows, residuals, norm, converged, products)


@kernel("like")
def _draw(key: PRNGKeyArray, like: jax.ShapeDtypeStruct) -> tuple[PRNGKeyArray, Vector]:
    key, used = jax.random.split(key)
    return key, jax.random.normal(used, like.shape, like.dtype)


@kernel("size")
def _start(first: Vector, size: int) -> _Krylov:
    return _Krylov(
        jnp.pad(unit(first)[None], ((0, size), (0, 0))), jnp.zeros((size, size), first.dtype)
    )


def _without(rows: Rows, x: Vector) -> Vector:
    return x - (rows @ x) @ rows


@kernel("count")
def _cycle(
    operator: Operator,
    polynomial: Filter,
    locked: Rows,
    krylov: _Krylov,
    reached: int,
    noise: Vector,
    level: float,
    count: int,
) -> tuple[_Krylov, Float[Array, ""]]:
    """Fill the basis, orthogonally to `locked`, and then drop its worst STEPS directions.

    Also gives the residual of the slowest vector that matters: the last one above `level`.
    """
    size = len(krylov.projected)
    # Noise just above rounding supplies new directions if the Krylov space closes up.
    noise = 4 * jnp.finfo(noise.dtype).eps * unit(noise)

    def step(i: Array, krylov: _Krylov) -> _Krylov:
        basis, projected = krylov
        w = polynomial.apply(operator, basis[i])
        w += jnp.linalg.norm(w).clip(min=1) * jnp.roll(noise, i)
        overlaps = basis @ w
        w = _without(locked, w - overlaps @ basis)
        w = _without(locked, _without(basis, w))  # the first pass's own rounding
        return _Krylov(basis.at[i + 1].set(unit(w)), projected.at[i].set(overlaps[:size]))

    basis, projected = jax.lax.fori_loop(reached, size, step, krylov)
    values, vectors = eigh_descending(jnp.tril(projected) + jnp.tril(projected, -1).T, size - STEPS)
    # One product rotates the kept rows, moves the last row up behind them and clears the rest.
    rotation = jnp.pad(vectors.T, ((0, STEPS + 1), (0, 1))).at[size - STEPS, size].set(1)
    basis = rotation @ basis
    slowest = unit(basis[(values > level).sum().clip(1, count) - 1])
    image = _without(locked, operator(slowest))
    lag = jnp.linalg.norm(image - (slowest @ image) * slowest)
    return _Krylov(basis, jnp.diag(jnp.pad(values, (0, STEPS)))), lag


@kernel("count")
def _rayleigh_ritz(
    operator: Operator, locked: Rows, basis: Rows, count: int
) -> tuple[Float[Array, " count"], Rows, Float[Array, " count"]]:
    """The operator's own lowest pairs among the locked and leading rows, with their residuals."""
    rows = unit(jnp.concatenate([locked, basis[:count]]))
    images = jax.lax.map(operator, rows)
    # A GPU's matrix product adds its terms in turn, and over a long row loses 1e-4 of the sum.
    # So the large diagonal comes from a tree-like reduction, and only the rest from a product.
    quotients = (rows * images).sum(1)
    rest = rows @ (images - quotients[:, None] * rows).T
    values, vectors = jnp.linalg.eigh(jnp.diag(quotients) + rest)
    values, rotation = values[:count], vectors.T[:count]
    rows, images = rotation @ rows, rotation @ images
    return values, rows, jnp.linalg.norm(images - values[:, None] * rows, axis=1)


@kernel()
def _check(
    operator: Operator, polynomial: Filter, found: Rows, noise: Vector, level: float, limit: int
) -> tuple[Bool[Array, ""], Vector, Array]:
    """Whether p(L) stays below `level` outside `found`; if not, a witness; and the steps taken.

    Conjugate gradients solve (level − p(L))x = noise there. While every curvature is positive, the
    residual cannot shrink along an eigenvector above the level. The noise has a standard normal
    share in such a vector, so a residual under MISS_CHANCE rules one out with that chance of error.
    """
    State = tuple[Vector, Vector, Array, Array]

    def unsettled(state: State) -> Array:
        residual, _, positive, steps = state
        return positive & (residual @ residual > MISS_CHANCE**2) & (steps < limit)

    def step(state: State) -> State:
        residual, direction, _, steps = state
        image = level * direction - _without(found, polynomial.apply(operator, direction))
        curvature, before = direction @ image, residual @ residual
        residual -= before / curvature * image
        turned = residual + residual @ residual / before * direction
        return residual, jnp.where(curvature > 0, turned, direction), curvature > 0, steps + 1

    noise = _without(found, noise)
    state = (noise, noise, jnp.array(True), jnp.array(0))
    residual, direction, positive, steps = jax.lax.while_loop(unsettled, step, state)
    clear = positive & (residual @ residual <= MISS_CHANCE**2)
    return clear, _without(found, direction), steps
