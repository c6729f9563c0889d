"""What an interchange does to first order, and the geometry around an audited subspace.

With δ = h − h_twin and g the metric's gradient, the interchange of U lowers the metric by about
δᵀUUᵀg. That only screens directions and starts a search: every figure comes from exact passes.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from core_jax.numerics import eigh_descending, kernel, solve_each, unit
from core_jax.stats.resampling import draw_normal
from core_jax.subspaces.controls import TokenSpectrum


@kernel("rank")
def best_to_first_order(
    deltas: Float[Array, "n d"],
    gradients: Float[Array, "n d"],
    weights: Float[Array, "fits n"],
    rank: int,
) -> Float[Array, "fits d rank"]:
    """For each fit, the U that maximises Σᵢ wᵢ δᵢᵀUUᵀgᵢ: the top eigenvectors of that form."""
    span = jnp.linalg.qr(jnp.vstack([deltas, gradients]).T)[0]
    deltas, gradients = deltas @ span, gradients @ span

    def solve(w: Float[Array, " n"]) -> Float[Array, "d rank"]:
        form = (deltas.T * w) @ gradients
        return span @ eigh_descending(form + form.T, rank)[1]

    return solve_each(solve, weights)


@kernel()
def first_order(
    directions: Float[Array, "features d"],
    deltas: Float[Array, "n d"],
    gradients: Float[Array, "n d"],
) -> Float[Array, " features"]:
    """The mean effect of each unit direction."""
    return ((directions @ deltas.T) * (directions @ gradients.T)).mean(1)


@kernel("count")
def best_of_turned(
    directions: Float[Array, "features d"],
    deltas: Float[Array, "n d"],
    gradients: Float[Array, "n d"],
    key: PRNGKeyArray,
    count: int,
) -> Float[Array, "count d"]:
    """The direction that `first_order` would pick, from each of `count` turned dictionaries.

    A turn shuffles the coordinates and their signs. It keeps the angles between the features,
    and so the number of different chances that the dictionary has.
    """
    d = directions.shape[1]

    def best(key: PRNGKeyArray) -> Float[Array, " d"]:
        order_key, sign_key = jax.random.split(key)
        order, signs = jax.random.permutation(order_key, d), jax.random.rademacher(sign_key, (d,))
        scores = first_order(directions, deltas[:, order] * signs, gradients[:, order] * signs)
        return jnp.zeros(d, directions.dtype).at[order].set(directions[scores.argmax()] * signs)

    return jax.lax.map(best, jax.random.split(key, count))


@kernel("count", "m")
def shaped_subspaces(
    spectrum: TokenSpectrum, key: PRNGKeyArray, count: int, m: int
) -> Float[Array, "count d m"]:
    """orth(S^½ G): the spans of random mixtures of the activations."""
    mixed = (
        spectrum.vectors * spectrum.values**0.5 @ draw_normal(key, (count, len(spectrum.values), m))
    )
    return solve_each(lambda columns: jnp.linalg.qr(columns)[0], mixed)


@kernel()
def seen_by(weights: Float[Array, "d out"], basis: Float[Array, "d m"]) -> Float[Array, "d m"]:
    """An orthonormal basis of the part of U that lies outside the null space of the weights."""
    span = jnp.linalg.qr(weights)[0]
    return jnp.linalg.qr(span @ (span.T @ basis)).Q


@kernel()
def other_half_means(x: Float[Array, "n d"], half: Bool[Array, " n"]) -> Float[Array, "n d"]:
    """For each case, the mean of the half that it is not in."""
    means = [side.astype(x.dtype) @ x / side.sum().clip(min=1) for side in (~half, half)]
    return jnp.where(half[:, None], means[0], means[1])


@kernel()
def coordinates(x: Float[Array, "n d"], basis: Float[Array, "d m"]) -> Float[Array, "n m"]:
    return (x - x.mean(0)) @ basis


@kernel()
def dose_steps(
    x: Float[Array, "n d"], toward: Float[Array, "n d"], basis: Float[Array, "d m"]
) -> Float[Array, "n d"]:
    """For each case, a step in U on the side of `toward`, as long as x's deviation in U.

    Where x does not vary in U, the step is a tenth of x's length.
    """
    spread, size = (jnp.sqrt((v**2).sum(1).mean()) for v in (coordinates(x, basis), x))
    return unit(toward @ basis) @ basis.T * jnp.where(spread > 1e-4 * size, spread, 0.1 * size)


@kernel()
def slopes(doses: Float[Array, " doses"], values: Float[Array, "n doses"]) -> Float[Array, " n"]:
    """Each case's least-squares slope."""
    centred = doses - doses.mean()
    return values @ centred / (centred @ centred)


@kernel()
def toward_own_class(x: Float[Array, "n d"], second: Bool[Array, " n"]) -> Float[Array, "n d"]:
    """For each case, from the mean of the other class to that of its own."""
    other = other_half_means(x, second)
    return other[second.argmax()] + other[second.argmin()] - 2 * other
