"""Control edits for an ablation h ← h − UUᵀ(h − μ)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from core_jax.numerics import eigh_descending, in_enough_precision, kernel, noise_floor, solve_each
from core_jax.stability import overlap

FAMILIES = ("variance_matched", "norm_matched", "random")
MATCH_TOLERANCE = 0.01
BETA_RANGE = (-4.0, 12.0)
BISECTIONS = 18


class TokenSpectrum(NamedTuple):
    """S, the second moment of h − μ over the edited tokens, as eigenpairs, largest first."""

    values: Float[Array, " d"]
    vectors: Float[Array, "d d"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Controls:
    """The edits h ← h − write · readᵀ(h − μ), and how they compare with the target."""

    read: Float[Array, "controls d m"]
    write: Float[Array, "controls d m"]
    energy_ratio: Float[Array, " controls"]  # the energy that it removes over the target's
    overlap: Float[Array, " controls"]  # of `write` with the target

    @property
    def matched(self) -> Bool[Array, ""]:
        """Whether every control removes the target's energy, within 1%."""
        return (jnp.abs(self.energy_ratio - 1) <= MATCH_TOLERANCE).all()


def token_spectrum(tokens: Float[Array, "tokens d"], center: Float[Array, " d"]) -> TokenSpectrum:
    return in_enough_precision(_token_spectrum, tokens, center)


@kernel()
def _token_spectrum(
    tokens: Float[Array, "tokens d"], center: Float[Array, " d"]
) -> tuple[TokenSpectrum, Float[Array, ""]]:
    x = tokens - center
    values, vectors = eigh_descending(x.T @ x / len(x))
    # With fewer tokens than dimensions S is singular. A floor keeps S^β continuous through β = 0.
    values = values.clip(min=noise_floor(values))
    return TokenSpectrum(values, vectors), values[0] / values[min(x.shape) // 2]


@kernel("count", "d", "m")
def random_subspaces(key: PRNGKeyArray, count: int, d: int, m: int) -> Float[Array, "count d m"]:
    """Orthonormal frames, uniform in their orientation as well as their span."""
    q, r = solve_each(jnp.linalg.qr, jax.random.normal(key, (count, d, m), jnp.float32))
    return q * jnp.sign(jnp.diagonal(r, axis1=1, axis2=2))[:, None]


@kernel("family", "count")
def draw_controls(
    family: str,
    target: Float[Array, "d m"],
    spectrum: TokenSpectrum,
    *,
    key: PRNGKeyArray,
    count: int = 20,
) -> Controls:
    """Draw one family of controls.

    `variance_matched` ablates orth(S^β G), with G Gaussian and β solved so that it holds the
    target's energy: check `matched`. `norm_matched` reads the target and pushes each token as far,
    in a random direction. `random` ablates a uniform subspace, which depends on the key alone.
    """
    if family not in FAMILIES:
        raise ValueError(f"Unknown control {family!r}: use {', '.join(FAMILIES)}.")
    if family == "variance_matched":
        gaussians = jax.random.normal(key, (count, *target.shape), target.dtype)
        energy = _energy(target, spectrum)
        matched = solve_each(lambda g: _match_energy(g, spectrum.values, energy), gaussians)
        write = spectrum.vectors @ matched
    else:
        write = random_subspaces(key, count, *target.shape)
    read = jnp.broadcast_to(target, write.shape) if family == "norm_matched" else write
    return _compared(read, write, target, spectrum)


@kernel("count")
def coordinate_test(
    a: Float[Array, "pairs d"], b: Float[Array, "pairs d"], spectrum: TokenSpectrum, count: int = 64
) -> tuple[Float[Array, "d count"], Controls, Float[Array, ""]]:
    """The published procedure: the raw coordinates of highest mean |a − b|, against the next.

    Also returns how many times the control's variance the target holds, over the fitted vectors.
    """
    d = a.shape[1]
    if 2 * count > d:
        raise ValueError(f"Two sets of {count} coordinates do not fit in a width of {d}.")
    order = jnp.argsort(-jnp.abs(a - b).mean(0))
    target, control = jax.nn.one_hot(order[: 2 * count].reshape(2, count), d, axis=1, dtype=a.dtype)
    variances = jnp.concatenate([a, b]).var(0)
    mismatch = (variances @ target).sum() / (variances @ control).sum()
    return target, _compared(control[None], control[None], target, spectrum), mismatch


def _compared(
    read: Float[Array, "controls d m"],
    write: Float[Array, "controls d m"],
    target: Float[Array, "d m"],
    spectrum: TokenSpectrum,
) -> Controls:
    ratio = _energy(read, spectrum) / _energy(target, spectrum)
    return Controls(read, write, ratio, overlap(write, target))


def _energy(basis: Float[Array, "*batch d m"], spectrum: TokenSpectrum) -> Float[Array, " *batch"]:
    """tr(QᵀSQ)."""
    return ((basis.mT @ spectrum.vectors) ** 2).sum(-2) @ spectrum.values


def _match_energy(
    gaussian: Float[Array, "d m"], values: Float[Array, " d"], energy: Float[Array, ""]
) -> Float[Array, "d m"]:
    """Bisect on β, in the basis where S^β is diagonal: a Gaussian is the same in any basis."""
    m, logs = gaussian.shape[1], jnp.log(values)

    def basis(beta: Float[Array, ""]) -> Float[Array, "d m"]:
        # Rows far above the m-th heaviest lie in the span whatever their weight, and rows far below
        # it do not. Capping both keeps the QR accurate and free of subnormal numbers.
        weights = beta * (logs - jnp.where(beta > 0, logs[m - 1], logs[-m]))
        return jnp.linalg.qr(jnp.exp(weights.clip(-20, 9))[:, None] * gaussian)[0]

    def halve(step: int, beta: Float[Array, ""]) -> Float[Array, ""]:
        too_much = (basis(beta) ** 2).sum(1) @ values > energy
        return beta + jnp.where(too_much, -1, 1) * (high - low) / 2.0 ** (step + 2)

    low, high = BETA_RANGE
    return basis(jax.lax.fori_loop(0, BISECTIONS, halve, jnp.asarray((low + high) / 2, logs.dtype)))
