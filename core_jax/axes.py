"""The top principal axes P₀, by whichever of the two square matrices is smaller."""

from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from core_jax.numerics import eigh_descending, signs


class Principal(NamedTuple):
    axes: Float[Array, "d k"]
    scores: Float[Array, "n k"]
    mean: Float[Array, " d"]
    coordinate_variances: Float[Array, " d"]


def principal_axes(x: Float[Array, "n d"], k: int) -> Principal:
    # Centring first keeps a large mean from swamping the variance in the products.
    mean = x.mean(0)
    x = x - mean
    if x.shape[0] < x.shape[1]:
        scores = scores_from_gram(_lower_gram(x), k)
        squares = (scores * scores).sum(0)
        # XLA would fold these transposes into a product that runs at half the speed on a CPU.
        weights = optimization_barrier((scores / jnp.where(squares > 0, squares, 1)).T)
        axes = optimization_barrier(weights @ x).T
    else:
        axes = eigh_descending(_lower_gram(optimization_barrier(x.T)), k)[1]
        scores = x @ axes
        axes, scores = axes * signs(scores), scores * signs(scores)
    return Principal(axes, scores, mean, (x * x).mean(0))


def scores_from_gram(gram: Float[Array, "n n"], k: int) -> Float[Array, "n k"]:
    """Coordinates on the top k principal axes, from the products of centred vectors."""
    values, vectors = eigh_descending(gram, k)
    return vectors * signs(vectors) * jnp.sqrt(values.clip(min=0))


def _lower_gram(x: Float[Array, "n d"]) -> Float[Array, "n n"]:
    """xxᵀ without its upper right block, which eigh does not read. XLA has no symmetric product."""
    a, b = jnp.array_split(x, 2)
    return jnp.block([[a @ a.T, jnp.zeros((len(a), len(b)), x.dtype)], [b @ a.T, b @ b.T]])
