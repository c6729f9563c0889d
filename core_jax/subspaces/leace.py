"""Least-squares concept erasure (Belrose et al. 2023) of one binary label."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from core_jax.numerics import as_float, in_enough_precision, kernel, spread


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Eraser:
    """x ← x − write · readᵀ(x − mean): the least change that leaves both classes one mean."""

    read: Float[Array, " d"]
    write: Float[Array, " d"]
    mean: Float[Array, " d"]

    @kernel()
    def erased(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return ((x - self.mean) @ self.read)[:, None] * self.write

    def kept(self, x: Float[Array, "n d"]) -> Float[Array, "n d"]:
        return x - self.erased(x)


def fit_leace(x: Float[ArrayLike, "n d"], label: Bool[ArrayLike, " n"]) -> Eraser:
    """With c = cov(x, label), write = c and read = Σ⁻¹c / cᵀΣ⁻¹c.

    Σ is shrunk toward the identity by the rule of Bodnar, Gupta and Parolya (2014), as the
    authors' library does, so it can be inverted with fewer vectors than dimensions.
    """
    label = jnp.asarray(label, bool)
    if label.all() or not label.any():
        raise ValueError("LEACE needs examples of both labels.")
    return in_enough_precision(_fit, as_float(x), label)


@kernel()
def pair_distances(
    x: Float[Array, "n d"], first: Int[ArrayLike, " pairs"], second: Int[ArrayLike, " pairs"]
) -> Float[Array, "pairs d"]:
    """|a − b| by coordinate. Unlike a − b, its mean shows whether pairs are paraphrases."""
    return jnp.abs(x[first] - x[second])


@kernel()
def _fit(x: Float[Array, "n d"], label: Bool[Array, " n"]) -> tuple[Eraser, Float[Array, ""]]:
    n, d = x.shape
    mean = x.mean(0)
    x = x - mean
    covariance = x.T @ x / n
    trace, squares = jnp.trace(covariance), (covariance**2).sum()
    # squares − trace²/d is the squared distance from a multiple of the identity.
    shrinkage = (trace**2 / n / (squares - trace**2 / d).clip(min=1e-30)).clip(max=1)
    shrunk = (1 - shrinkage) * covariance + shrinkage * trace / d * jnp.eye(d, dtype=x.dtype)
    write = label.astype(x.dtype) @ x / n
    read = jax.scipy.linalg.solve(shrunk, write, assume_a="pos")
    scale = read @ write
    eraser = Eraser(read / jnp.where(scale > 0, scale, 1), write, mean)
    return eraser, spread(jnp.stack([jnp.sqrt(squares), shrinkage * trace / d]))
