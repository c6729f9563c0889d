"""Curvature: the Fisher metric of the next-token distribution, on a circuit's writes.

A prompt's metric is F = Jᵀ(diag p − ppᵀ)J, with J the Jacobian of the logits. It is given here as
a factor G with F = GᵀG, one row a backward pass, so no matrix of the circuit's width is needed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.lens.angles import leading_axes
from core_jax.lens.nulls import halves
from core_jax.lens.writes import Writes
from core_jax.numerics import kernel, solve_each, unit
from core_jax.stats.bootstraps import bootstrap_ratio
from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import permutations

Factors = Float[Array, "n passes d"]
Targets = Float[Array, "n targets"]

TOP = 3


class Ellipsoid(NamedTuple):
    """The mean metric. The ellipsoid's half-axes are the square roots of `values`."""

    values: Float[Array, " rank"]  # largest first; 0 where rounding hides them
    axes: Float[Array, "d top"]


class Curvature(NamedTuple):
    ellipsoid: Ellipsoid
    r2: Interval  # of the targets, from the top three axes
    axis_r2: Float[Array, " top"]  # from each alone
    permuted_r2: Float[Array, " permutations"]
    anisotropy: Interval  # λ₁ / (tr F / d)
    eccentricities: Float[Array, " held_out"]  # the same for each prompt, along the mean's axis
    literal_ratio: Float[Array, ""]  # λ_max / λ_min: infinite when F lacks rank


@kernel()
def fisher_form(factors: Factors, step: Float[Array, " d"]) -> Float[Array, " n"]:
    """δᵀFδ for each prompt: twice the KL divergence that a small step δ causes."""
    return ((factors @ step) ** 2).sum(1)


@kernel()
def fisher_ellipsoid(factors: Factors) -> Ellipsoid:
    values, axes = leading_axes(jax.lax.collapse(factors, 0, 2), TOP)
    floor = 8 * jnp.finfo(values.dtype).eps * values[0]
    return Ellipsoid(jnp.where(values > floor, values, 0) / len(factors), axes)


def site_shares(
    axes: Float[np.ndarray, "d top"], widths: Sequence[int]
) -> Float[np.ndarray, "top sites"]:
    """The share of each axis that lies in each site, for sites side by side."""
    return np.add.reduceat(axes**2, np.cumsum([0, *widths[:-1]])).T


@kernel("n_permutations")
def curvature(
    x: Float[Array, "n d"],
    factors: Factors,
    targets: Targets,
    *,
    key: PRNGKeyArray,
    n_permutations: int = 999,
) -> Curvature:
    """Whether the directions that move the output most are those that carry the label.

    `targets` is a column of numbers or one-hot classes. The source gates on λ_max / λ_min, which
    is infinite for any F of low rank, and in sample even noise has a large λ₁. So `anisotropy`
    takes the top axis from the fitted prompts and measures F along it on the others.
    """
    ellipsoid, scores, along, average = _fit(x, factors)
    resamples, shuffles = jax.random.split(key)
    residual, total = _errors(scores, targets)
    orders = permutations(shuffles, n_permutations, len(x))
    tops, bottoms = jnp.stack([total - residual, along], 1), jnp.stack([total, average], 1)
    ratios = bootstrap_ratio(tops, bottoms, key=resamples)
    smallest = ellipsoid.values[-1] * (len(ellipsoid.values) == x.shape[1])
    return Curvature(
        ellipsoid,
        ratios[0],
        solve_each(lambda score: _r2(score[:, None], targets), scores.T),
        jax.vmap(lambda order: _r2(scores, targets[order]))(orders),
        ratios[1],
        along / average,
        ellipsoid.values[0] / smallest,
    )


@kernel()
def circuit_curvatures(
    writes: Writes, factors: Writes, targets: Targets, circuits: Int[Array, "circuits chosen"]
) -> tuple[Float[Array, " circuits"], Float[Array, " circuits"]]:
    """R² and anisotropy of each circuit, with its own axes."""

    def measure(chosen: Int[Array, " chosen"]) -> tuple[Array, Array]:
        _, scores, along, average = _fit(writes.joined(chosen), factors.joined(chosen))
        return _r2(scores, targets), along.sum() / average.sum()

    return jax.lax.map(measure, circuits)


@kernel()
def sensitivities(
    writes: Writes, factors: Writes, circuits: Int[ArrayLike, "circuits chosen"]
) -> tuple[Float[Array, "n circuits"], Float[Array, "n heads_and_mlps"]]:
    """½ δᵀFδ on each prompt, with δ the write less its mean: for each circuit, and each site alone.

    To second order, that is the KL divergence from putting the mean in the write's place.
    """
    heads, mlps = (
        jnp.einsum("npsd,nsd->nps", factor, x - x.mean(0))
        for factor, x in ((factors.heads, writes.heads), (factors.mlps, writes.mlps))
    )
    together = heads[..., circuits].sum(-1) + mlps.sum(-1, keepdims=True)
    return (together**2).sum(1) / 2, (jnp.concatenate([heads, mlps], -1) ** 2).sum(1) / 2


def _fit(x: Float[Array, "n d"], factors: Factors) -> tuple[Ellipsoid, Array, Array, Array]:
    fitted, held_out = halves(factors)
    ellipsoid = fisher_ellipsoid(fitted)
    scores = unit((x - halves(x)[0].mean(0)) @ ellipsoid.axes, axis=0)
    average = (held_out**2).sum((1, 2)) / x.shape[1]
    return ellipsoid, scores, fisher_form(held_out, ellipsoid.axes[:, 0]), average


def _errors(scores: Float[Array, "n top"], targets: Targets) -> tuple[Array, Array]:
    """Each held-out prompt's squared error with the regression, and with the fitted mean alone."""
    (x, new_x), (y, new_y) = halves(scores), halves(targets - halves(targets)[0].mean(0))
    residual = new_y - new_x @ (jnp.linalg.pinv(x) @ y)
    return (residual**2).sum(1), (new_y**2).sum(1)


def _r2(scores: Float[Array, "n top"], targets: Targets) -> Float[Array, ""]:
    residual, total = _errors(scores, targets)
    return 1 - residual.sum() / total.sum()
