"""Symmetry: whether a linear map commutes with a group."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.lens.nulls import around
from core_jax.numerics import kernel
from core_jax.stats.intervals import Interval

Maps = Float[Array, "*heads tokens tokens"]


class Errors(NamedTuple):
    swap: Float[Array, " *heads"]  # of the first two tokens
    cycle: Float[Array, " *heads"]
    group: Float[Array, " *heads"]  # the RMS over all permutations
    trace: Float[Array, " *heads"]  # from −1, suppressing every token, to 1, copying it


class Equivariance(NamedTuple):
    """Intervals are a jackknife over tokens: the weights themselves have no sampling error."""

    worst: Interval  # over maps and generators
    group: Interval  # the mean over maps
    random: Float[Array, " draws"]  # the same for Gaussian matrices


@kernel()
def equivariance_error(
    w: Float[Array, "*batch out inp"],
    rho_in: Float[Array, "*batch inp inp"],
    rho_out: Float[Array, "*batch out out"],
) -> Float[Array, " *batch"]:
    """‖W·ρ_in − ρ_out·W‖_F / ‖W‖_F."""
    return jnp.linalg.matrix_norm(w @ rho_in - rho_out @ w) / jnp.linalg.matrix_norm(w)


@kernel()
def token_maps(
    values: Float[Array, "*heads tokens head_dim"],
    w_o: Float[Array, "*heads head_dim d"],
    unembedding: Float[Array, "tokens d"],
) -> Maps:
    """M = C·Ẽ·W_V·W_O·Uᵀ·C: how attending to one token moves the logit of another.

    In the stream's own basis a swap of two tokens moves one direction in hundreds, so even a
    random matrix nearly commutes with it. In the token basis it does not.
    """
    return _centred(values @ (w_o @ unembedding.T))


@kernel()
def permutation_errors(maps: Maps) -> Errors:
    """For centred maps. The RMS over the group is √2·‖M − C·tr M/(n − 1)‖ / ‖M‖."""
    n = maps.shape[-1]
    eye, norm = jnp.eye(n, dtype=maps.dtype), jnp.linalg.matrix_norm(maps)
    generators = eye[np.r_[1, 0, 2:n]], jnp.roll(eye, 1, 0)
    swap, cycle = (equivariance_error(maps, rho, rho) for rho in generators)
    scale = jnp.linalg.trace(maps) / (n - 1)
    residual = jnp.linalg.matrix_norm(maps - scale[..., None, None] * (eye - 1 / n))
    return Errors(swap, cycle, 2**0.5 * residual / norm, scale * (n - 1) ** 0.5 / norm)


@kernel("n_draws")
def equivariance(
    maps: Float[Array, "heads tokens tokens"], *, key: PRNGKeyArray, n_draws: int = 199
) -> Equivariance:
    def measure(maps: Maps) -> Float[Array, " 2"]:
        errors = permutation_errors(_centred(maps))
        return jnp.stack([jnp.maximum(errors.swap, errors.cycle).max(), errors.group.mean()])

    n = maps.shape[-1]
    kept = jnp.arange(n - 1) + (jnp.arange(n - 1) >= jnp.arange(n)[:, None])
    left_out = jax.lax.map(lambda rows: measure(maps[:, rows][:, :, rows]), kept)
    interval = around(measure(maps), (n - 1) ** 0.5 * left_out.std(0), 2)
    keys = jax.random.split(key, n_draws)
    random = jax.lax.map(lambda key: measure(jax.random.normal(key, maps.shape))[1], keys)
    return Equivariance(interval[0], interval[1], random)


def _centred(maps: Maps) -> Maps:
    maps = maps - maps.mean(-1, keepdims=True)
    return maps - maps.mean(-2, keepdims=True)
