"""The closed-form restriction maps. Each is P = P₀T for a k × k transform T.

All share the span of P₀, so they differ only in how they scale and mix its columns. That is why
P is never orthonormalised before the Laplacian is formed.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Float

from core_jax.numerics import eigh_descending, signs, unit, with_ridge
from core_jax.sheaf.moments import Moments

Square = Float[Array, "k k"]

SHRINKAGE = 0.1
# With fewer than 2k pairs many canonical correlations are exactly 1, and only the ridge orders
# them. It must be large enough to decide that in place of rounding.
CCA_RIDGE = 1e-3
CONTRASTIVE_RIDGE = 1e-6
RIDGE = 0.5  # ε of the ridge map, as a share of the mean variance


def pca(moments: Moments) -> Square:
    return jnp.eye(len(moments.variances), dtype=moments.variances.dtype)


def cca(moments: Moments) -> Square:
    """The first side's canonical directions, of unit length."""
    second = jnp.linalg.cholesky(with_ridge(moments.second, CCA_RIDGE))
    half = solve_triangular(second, moments.cross.T, lower=True)
    return unit(generalized_axes(half.T @ half, with_ridge(moments.first, CCA_RIDGE)), axis=0)


def contrastive(moments: Moments) -> Square:
    """The solutions of C_neg v = λ C_W v, of unit length."""
    within = with_ridge(moments.within, CONTRASTIVE_RIDGE)
    return unit(generalized_axes(moments.negative, within), axis=0)


def whitened(moments: Moments) -> Square:
    return whitened_transform(moments.variances)


def ridge(moments: Moments) -> Square:
    """(C_T + εI)^(−½): it whitens the strong axes, but does not blow up the weak ones."""
    return whitened_transform(moments.variances + RIDGE * moments.variances.mean())


def whitened_transform(variances: Float[Array, " k"]) -> Square:
    """C_T^(−½). An axis without variance is left at zero."""
    return jnp.diag(jnp.where(variances > 0, variances**-0.5, 0))


# Whitening without shrinkage solves L v = λ PᵀC_T P v, which is the Fisher baseline.
CLOSED_FORMS: dict[str, Callable[[Moments], Square]] = {
    "pca": pca,
    "cca": cca,
    "contrastive": contrastive,
    "whitened": whitened,
    "fisher": whitened,
    "ridge": ridge,
}


def laplacian(transform: Square, within: Square, restriction: str) -> Square:
    """L = PᵀC_W P, with C_W shrunk toward the identity for the maps that whiten."""
    if restriction == "pca":
        return within
    if restriction in ("whitened", "learned"):
        within = with_ridge(within, SHRINKAGE)
    return transform.T @ within @ transform


def ridge_content(transform: Square, within: Square, variances: Float[Array, " k"]) -> Square:
    """The eigenvectors of Pᵀ(C_W/2 + εI)P, whose bottom is the ridge map's H⁰.

    The bottom of L itself would be the axes that barely vary. With ε on both sides of the ratio
    such an axis scores 1, so a direction must both vary and survive rephrasing.
    """
    noise = within / 2 + RIDGE * variances.mean() * jnp.eye(len(within), dtype=within.dtype)
    vectors = jnp.linalg.eigh(transform.T @ noise @ transform)[1]
    return vectors * signs(vectors)


def generalized_axes(matrix: Square, metric: Square) -> Square:
    """The solutions of matrix · v = λ · metric · v, largest λ first, with vᵀ · metric · v = 1."""
    factor = jnp.linalg.cholesky(metric)
    half = solve_triangular(factor, matrix, lower=True)
    vectors = eigh_descending(solve_triangular(factor, half.T, lower=True))[1]
    return solve_triangular(factor, vectors, lower=True, trans="T")
