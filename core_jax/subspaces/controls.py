"""Control edits for an ablation h ← h − UUᵀ(h − μ)."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from core_jax.numerics import (
    eigh_descending,
    in_enough_precision,
    kernel,
    lapack_threads,
    noise_floor,
    solve_each,
)
from core_jax.stats.resampling import draw_normal
from core_jax.subspaces.bases import overlap

FAMILIES = ("variance_matched", "norm_matched", "random")
MATCH_TOLERANCE = 0.01
BETA_RANGE = (-4.0, 12.0)
MOST_STEPS = 30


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
    with lapack_threads(len(center)):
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
    q, r = solve_each(jnp.linalg.qr, draw_normal(key, (count, d, m)))
    return q * jnp.sign(jnp.diagonal(r, axis1=1, axis2=2))[:, None]


def draw_controls(
    family: str,
    target: Float[Array, "d m"],
    spectrum: TokenSpectrum,
    *,
    key: PRNGKeyArray,
    count: int = 20,
    steady: bool = False,
) -> Controls:
    """Draw one family of controls.

    `variance_matched` ablates orth(S^β G), with G Gaussian and β solved so that it holds the
    target's energy: check `matched`. `norm_matched` reads the target and pushes each token as far,
    in a random direction. `random` ablates a uniform subspace, which depends on the key alone.

    G is drawn on the eigenvectors of S, which rounding can turn or negate. With `steady` it is
    drawn on the model's own axes, at the cost of one more product, so that a key gives the same
    controls whatever the batches were.
    """
    if family not in FAMILIES:
        raise ValueError(f"Unknown control {family!r}: use {', '.join(FAMILIES)}.")
    with lapack_threads(target.shape[1]):  # it must outlast the kernel, hence the wait
        return jax.block_until_ready(_draw(family, target, spectrum, key, count, steady))


@kernel("family", "count", "steady")
def _draw(
    family: str,
    target: Float[Array, "d m"],
    spectrum: TokenSpectrum,
    key: PRNGKeyArray,
    count: int,
    steady: bool,
) -> Controls:
    energy = _energy(target, spectrum)
    if family == "variance_matched":
        gaussians = draw_normal(key, (count, *target.shape))
        if steady:
            gaussians = (gaussians.mT @ spectrum.vectors).mT
        start = _match_energy(gaussians[0], spectrum.values, energy, jnp.zeros_like(energy)).beta
        found = solve_each(lambda g: _match_energy(g, spectrum.values, energy, start), gaussians)
        write = (found.rows @ spectrum.vectors.T).mT
        return Controls(write, write, found.ratio, overlap(write, target))
    write = random_subspaces(key, count, *target.shape)
    if family == "norm_matched":  # it reads the target, so its energy is exactly the target's
        read = jnp.broadcast_to(target, write.shape)
        return Controls(read, write, jnp.ones(count, energy.dtype), overlap(write, target))
    return as_controls(write, target, spectrum)


@kernel("count")
def coordinate_test(
    a: Float[Array, "pairs d"], b: Float[Array, "pairs d"], count: int = 64
) -> tuple[Float[Array, "d count"], Float[Array, "d count"], Float[Array, ""]]:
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
    return target, control, mismatch


@kernel()
def as_controls(
    bases: Float[Array, "controls d m"], target: Float[Array, "d m"], spectrum: TokenSpectrum
) -> Controls:
    """Ablations of given orthonormal bases, compared with the target."""
    ratio = _energy(bases, spectrum) / _energy(target, spectrum)
    return Controls(bases, bases, ratio, overlap(bases, target))


def _energy(basis: Float[Array, "*batch d m"], spectrum: TokenSpectrum) -> Float[Array, " *batch"]:
    """tr(QᵀSQ)."""
    return ((basis.mT @ spectrum.vectors) ** 2).sum(-2) @ spectrum.values


class _Search(NamedTuple):
    rows: Float[Array, "m d"]  # an orthonormal basis, on the eigenvectors of S
    ratio: Float[Array, ""]  # its energy over the target's
    beta: Float[Array, ""]  # the next to try
    low: Float[Array, ""]
    high: Float[Array, ""]
    steps: Int[Array, ""]


def _match_energy(
    gaussian: Float[Array, "d m"],
    values: Float[Array, " d"],
    energy: Float[Array, ""],
    start: Float[Array, ""],
) -> _Search:
    """Solve for β, in the basis where S^β is diagonal: a Gaussian is the same in any basis.

    Each trial costs a QR. From a near start Newton's steps need one or two; a step that leaves
    the bracket, or comes after they should have ended, gives way to bisection.
    """
    m, logs = gaussian.shape[1], jnp.log(values)

    def step(search: _Search) -> _Search:
        beta = search.beta
        # Rows far above the m-th heaviest lie in the span whatever their weight, and rows far below
        # it do not. Capping both keeps the QR accurate and free of subnormal numbers.
        weights = beta * (logs - jnp.where(beta > 0, logs[m - 1], logs[-m]))
        rows = jnp.linalg.qr(jnp.exp(weights.clip(-20, 9))[:, None] * gaussian)[0].T
        shares = (rows * rows).sum(0)
        held = shares @ values
        # A share p moves at a rate of about 2p(1 − p)(log λ − c), with c keeping their sum at m.
        rates = shares * (1 - shares)
        slope = 2 * (rates * (logs - rates @ logs / rates.sum())) @ values / held
        low = jnp.where(held > energy, search.low, beta)
        high = jnp.where(held > energy, beta, search.high)
        newton = beta - jnp.log(held / energy) / slope
        trusted = (low < newton) & (newton < high) & (search.steps < MOST_STEPS // 3)
        following = jnp.where(trusted, newton, (low + high) / 2)
        return _Search(rows, held / energy, following, low, high, search.steps + 1)

    def unfinished(search: _Search) -> Bool[Array, ""]:
        return (jnp.abs(search.ratio - 1) > MATCH_TOLERANCE / 2) & (search.steps < MOST_STEPS)

    low, high = jnp.array(BETA_RANGE, start.dtype)
    rows = gaussian.T.astype(start.dtype)
    first = _Search(rows, jnp.zeros_like(start), start, low, high, jnp.int32(0))
    return jax.lax.while_loop(unfinished, step, first)
