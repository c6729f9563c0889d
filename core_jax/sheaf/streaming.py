"""Fit on more pairs than memory holds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from core_jax.numerics import as_float, cast_tree, eigh_descending, kernel, signs
from core_jax.sheaf.decomposition import SheafFit
from core_jax.sheaf.fit import Choice, check_options, fit_from_moments
from core_jax.sheaf.moments import moments_from_midpoints
from core_jax.sheaf.restrictions import CLOSED_FORMS

Square = Float[Array, "d d"]

BLOCK = 2048  # pairs widened to float64 at a time


class _Sums(NamedTuple):
    """Of the midpoints s = (a + b)/2 and differences δ. Products are of centred values.

    In a and b themselves, C_W would be a small difference of large sums.
    """

    n: Float[Array, ""]
    s: Float[Array, " d"]  # means
    delta: Float[Array, " d"]
    ss: Square
    sd: Square
    dd: Square


class SheafFitter:
    """Accumulates pairs in three d × d matrices of float64, however many there are.

    Blocks are centred on their own means and merged by the rule of Chan, Golub and LeVeque, so a
    large common offset costs no accuracy.
    """

    def __init__(self) -> None:
        self._sums: _Sums | None = None
        self.n_pairs = 0

    def update(
        self, a: Float[ArrayLike, "pairs d"], b: Float[ArrayLike, "pairs d"]
    ) -> "SheafFitter":
        """Add the pairs (aᵢ, bᵢ), and return this fitter."""
        with jax.enable_x64(True):
            a, b = as_float(a), as_float(b)
            if a.shape != b.shape or a.ndim != 2:
                raise ValueError(
                    f"a and b must share a shape (pairs, d), not {a.shape}, {b.shape}."
                )
            if not _finite(a, b):
                raise ValueError("These pairs hold inf or NaN, so none of them was added.")
            for start in range(0, len(a), BLOCK):
                self._add(_block_sums(a[start : start + BLOCK], b[start : start + BLOCK]))
        return self

    def merge(self, other: "SheafFitter") -> "SheafFitter":
        """Add another fitter's pairs to this one. The other is unchanged."""
        if other._sums is not None:
            with jax.enable_x64(True):
                self._add(other._sums)
        return self

    def fit(self, k: int = 128, m: int = 20, restriction: str = "pca") -> SheafFit:
        """What `fit_sheaf` would give on all the pairs so far, for a closed-form map."""
        if self._sums is None:
            raise ValueError("The fitter has no pairs yet: call update first.")
        check_options(2 * self.n_pairs, len(self._sums.s), k, m, restriction, CLOSED_FORMS)
        with jax.enable_x64(True):
            return cast_tree(_solve(self._sums, k, m, restriction), jnp.float32)

    def _add(self, sums: _Sums) -> None:
        if self._sums is not None and self._sums.s.shape != sums.s.shape:
            raise ValueError(f"This fitter has width {len(self._sums.s)}, not {len(sums.s)}.")
        self._sums = sums if self._sums is None else _merged(self._sums, sums)
        self.n_pairs = int(self._sums.n)  # waits, so that queued blocks cannot pile up


@kernel()
def _finite(a: Array, b: Array) -> Array:
    return jnp.isfinite(a).all() & jnp.isfinite(b).all()


@kernel()
def _block_sums(a: Float[Array, "pairs d"], b: Float[Array, "pairs d"]) -> _Sums:
    a, b = a.astype(jnp.float64).T, b.astype(jnp.float64).T
    s, delta = (a + b) / 2, a - b
    means = s.mean(1), delta.mean(1)
    s, delta = jax.lax.optimization_barrier((s - means[0][:, None], delta - means[1][:, None]))
    return _Sums(jnp.float64(s.shape[1]), *means, s @ s.T, s @ delta.T, delta @ delta.T)


@kernel()
def _merged(x: _Sums, y: _Sums) -> _Sums:
    count = x.n + y.n
    share, s, delta = y.n / count, y.s - x.s, y.delta - x.delta
    weight = x.n * share
    return _Sums(
        count,
        x.s + share * s,
        x.delta + share * delta,
        x.ss + y.ss + weight * jnp.outer(s, s),
        x.sd + y.sd + weight * jnp.outer(s, delta),
        x.dd + y.dd + weight * jnp.outer(delta, delta),
    )


@kernel("k", "m", "restriction")
def _solve(sums: _Sums, k: int, m: int, restriction: str) -> SheafFit:
    within = sums.dd + sums.n * jnp.outer(sums.delta, sums.delta)
    total = (sums.ss + within / 4) / sums.n
    variances, axes = eigh_descending(total, k)
    axes = axes * signs(axes)
    products = (axes.T @ x @ axes for x in (sums.ss, sums.sd, within))
    moments = moments_from_midpoints(sums.n, variances, sums.delta @ axes, *products)
    return fit_from_moments(Choice(restriction, k, m), moments, axes, sums.s, jnp.diagonal(total))
