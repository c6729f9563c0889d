"""A polynomial that lifts the low end of a spectrum above the rest, and how to choose it."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from core_jax.numerics import kernel, unit

Vector = Float[Array, " dimension"]
Operator = Callable[[Vector], Vector]  # symmetric, and a pytree

PROBE_STEPS = 32
GROWTH = 2.5  # the polynomial reaches about cosh(GROWTH); a steeper one wastes products
MARGIN = 0.005  # of the spectrum's width


class Filter(NamedTuple):
    """p(L) = T_degree((center − L) / radius), which lies in [−1, 1] on the unwanted eigenvalues.

    The degree is odd, so an eigenvalue above that interval goes down, away from the wanted ones.
    """

    center: float
    radius: float
    degree: int

    def at(self, value: float) -> float:
        return np.polynomial.Chebyshev.basis(self.degree)((self.center - value) / self.radius)

    def apply(self, operator: Operator, x: Vector) -> Vector:
        def recur(i: Array, last_two: tuple[Vector, Vector]) -> tuple[Vector, Vector]:
            before, x = last_two
            factor = jnp.where(i == 0, 1, 2) / self.radius
            return x, factor * (self.center * x - operator(x)) - before

        return jax.lax.fori_loop(0, self.degree, recur, (jnp.zeros_like(x), x))[1]


def choose_filter(operator: Operator, noise: Vector, count: int) -> tuple[Filter, float]:
    """A filter that lifts at least `count` eigenvalues, and ‖L‖ from below.

    A few Lanczos steps from Gaussian noise give a quadrature rule for the spectrum. The weight of
    the nodes before a node is at most the noise's share in the eigenvalues below it (Chebyshev,
    Markov and Stieltjes), and `count` eigenvalues hold a share of about χ²(count) / dimension.
    """
    from scipy.linalg import eigh_tridiagonal

    diagonal, beside = np.asarray(_tridiagonal(operator, noise), np.float64)
    nodes, vectors = eigh_tridiagonal(diagonal, beside[:-1])
    enough = np.searchsorted(len(noise) * (vectors[0] ** 2).cumsum(), 2 * count + 30)
    norm = float(np.abs(nodes).max())
    margin = MARGIN * (max(nodes[-1] - nodes[0], norm / 100) or 1)
    cut = nodes[min(enough + 1, PROBE_STEPS - 1)] + margin
    top = max(nodes[-1], cut) + 2 * margin
    center, radius = float(top + cut) / 2, float(top - cut) / 2
    return Filter(center, radius, int(GROWTH / math.acosh((center - nodes[0]) / radius)) | 1), norm


@kernel()
def _tridiagonal(operator: Operator, noise: Vector) -> Float[Array, "2 steps"]:
    def step(state: tuple[Vector, Vector], _: None) -> tuple[tuple[Vector, Vector], Array]:
        behind, v = state
        w = operator(v) - behind
        alpha = v @ w
        w -= alpha * v
        beta = jnp.linalg.norm(w)
        return (beta * v, unit(w)), jnp.stack([alpha, beta])

    return jax.lax.scan(step, (jnp.zeros_like(noise), unit(noise)), length=PROBE_STEPS)[1].T
