"""The top principal axes P₀, by whichever of the two square matrices is smaller."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from core_jax.numerics import eigh_descending, signs, unit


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
        scores = scores_from_gram(x @ x.T, k)
        axes = unit(x.T @ scores, axis=0)
    else:
        axes = eigh_descending(x.T @ x, k)[1]
        scores = x @ axes
    flip = signs(axes)
    return Principal(axes * flip, scores * flip, mean, (x * x).mean(0))


def scores_from_gram(gram: Float[Array, "n n"], k: int) -> Float[Array, "n k"]:
    """Coordinates on the top k principal axes, from the products of centred vectors."""
    values, vectors = eigh_descending(gram, k)
    return vectors * jnp.sqrt(values.clip(min=0))
