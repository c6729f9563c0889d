"""The learned restriction map: a linear content readout trained on a contrastive loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from core_jax.numerics import in_enough_precision, kernel, over_leading_axes, unit, with_ridge
from core_jax.sheaf.decomposition import SheafFit
from core_jax.sheaf.moments import group_moments
from core_jax.sheaf.restrictions import SHRINKAGE, generalized_axes

LEARNING_RATE = 3e-3
TEMPERATURE = 0.25
VALIDATION_TEMPERATURE = 0.02  # sharp enough that the mean probability is close to the accuracy
# Isotropic input noise, as a share of a typical paraphrase's deviation. Without it a few hundred
# groups are memorised within 20 steps, and the result is worse than the start.
NOISE = 0.4
ROUNDS, STEPS_A_ROUND = 12, 10
VALIDATION_SHARE = 0.15
MOST_IN_BATCH = 4096
FEWEST_GROUPS = 14


class Readout(nnx.Module):  # type: ignore[misc]
    """Linear, on the eigenvectors of the whitened Laplacian. It starts as that map's H⁰."""

    def __init__(self, k: int, m: int) -> None:
        self.weights = nnx.Param(jnp.eye(k, m, dtype=jnp.float32))

    def __call__(self, x: Float[Array, "n k"]) -> Float[Array, "n m"]:
        return x @ self.weights[...]


class Groups(NamedTuple):
    """Rows of the data, sorted by group, with the groups numbered from zero."""

    rows: Int[np.ndarray, " n"]
    ids: Int[np.ndarray, " n"]


def learn(
    start: SheafFit,
    x: Float[Array, "*batch n d"],
    groups: Int[np.ndarray, " n"],
    key: PRNGKeyArray,
) -> SheafFit:
    """Refine a whitened decomposition. Leading axes are batched, each with its own noise.

    A run on 85% of the groups finds the step at which the rest are best retrieved. A second run
    on all groups stops at that step. Each starts from the whitened map of its own groups.
    """
    count = int(groups.max()) + 1
    if count < FEWEST_GROUPS:
        raise ValueError(f"The learned map needs {FEWEST_GROUPS} or more groups, not {count}.")
    place = np.asarray(jax.random.permutation(key, count))[groups]
    held = min(int(VALIDATION_SHARE * count), MOST_IN_BATCH // 8)
    parts = [_select(place, place >= first) for first in (held, 0)]
    sizes = tuple(min(int(part.ids[-1]) + 1, MOST_IN_BATCH) for part in parts)
    weights = _train_batch(start, x, parts, held, key, sizes)
    return in_enough_precision(_complete_batch, start, weights)


def _select(groups: Int[np.ndarray, " n"], keep: Bool[np.ndarray, " n"]) -> Groups:
    rows = np.flatnonzero(keep)[np.argsort(groups[keep], kind="stable")]
    return Groups(rows, np.unique(groups[rows], return_inverse=True)[1])


def _surprise(
    embedded: Float[Array, "n m"], ids: Int[Array, " n"], size: int, temperature: float
) -> tuple[Float[Array, " n"], Bool[Array, " n"]]:
    """InfoNCE: −log p of a vector's own centroid, less itself, among the batch's centroids.

    Also returns which vectors have a partner in the batch, and so count.
    """
    sums = jax.ops.segment_sum(embedded, ids, size)
    counts = jnp.bincount(ids, length=size)
    direction = unit(embedded) / temperature
    own = (direction * unit(sums[ids] - embedded)).sum(1)
    rival = (counts > 0) & (ids[:, None] != jnp.arange(size))
    # Cosines are bounded, so the exponentials need no shift.
    rivals = jnp.where(rival, jnp.exp(direction @ unit(sums).T), 0).sum(1)
    return jnp.log(rivals + jnp.exp(own)) - own, counts[ids] > 1


def _train(
    z: Float[Array, "n k"],
    ids: Int[Array, " n"],
    size: int,
    m: int,
    key: PRNGKeyArray,
) -> Float[Array, "checkpoints k m"]:
    """The readout on the principal axes, at the start and after each round."""
    within, total = group_moments(z, ids).within, with_ridge(jnp.cov(z.T, bias=True), 1e-6)
    basis = generalized_axes(with_ridge(within, SHRINKAGE), total)[:, ::-1]
    x, noise = z @ basis, NOISE * jnp.sqrt(jnp.diagonal(within).mean() / 2) * basis
    graph, state = nnx.split(Readout(len(basis), m))
    optimizer = optax.adam(LEARNING_RATE)

    def loss(state: nnx.State, key: PRNGKeyArray) -> Float[Array, ""]:
        readout, (window_key, noise_key) = nnx.merge(graph, state), jax.random.split(key)
        rows, groups = x, ids
        if len(x) > MOST_IN_BATCH:  # a window of the shuffled groups
            start = jax.random.randint(window_key, (), 0, len(x) - MOST_IN_BATCH + 1)
            rows, groups = (jax.lax.dynamic_slice_in_dim(v, start, MOST_IN_BATCH) for v in (x, ids))
        # Noise drawn after the readout has the same law, and needs m numbers a vector, not k.
        image = readout(noise)
        draws = jax.random.normal(noise_key, (len(rows), m), x.dtype)
        jitter = draws @ jnp.linalg.cholesky(with_ridge(image.T @ image, 1e-6)).T
        surprise, paired = _surprise(readout(rows) + jitter, groups - groups[0], size, TEMPERATURE)
        return (surprise * paired).sum() / paired.sum().clip(1)

    def step(carry: tuple[nnx.State, optax.OptState], key: PRNGKeyArray) -> tuple[object, Array]:
        state, moments = carry
        updates, moments = optimizer.update(jax.grad(loss)(state, key), moments)
        return (optax.apply_updates(state, updates), moments), nnx.merge(graph, state).weights[...]

    keys = jax.random.split(key, ROUNDS * STEPS_A_ROUND + 1)
    history = jax.lax.scan(step, (state, optimizer.init(state)), keys)[1]  # type: ignore[arg-type]
    return basis @ history[::STEPS_A_ROUND]


@kernel("sizes")
def _train_batch(
    start: SheafFit,
    x: Float[Array, "*batch n d"],
    parts: list[Groups],
    held: int,
    key: PRNGKeyArray,
    sizes: tuple[int, ...],
) -> Float[Array, "*batch k m"]:
    training, everything = parts

    def one(start: SheafFit, x: Float[Array, "n d"], key: PRNGKeyArray) -> Float[Array, "k m"]:
        z = (x - start.mean) @ start.axes

        def run(part: Groups, size: int) -> Float[Array, "checkpoints k m"]:
            return _train(z[part.rows], jnp.asarray(part.ids), size, start.m, key)

        checkpoints = run(training, sizes[0])
        # The validation groups come first, and the next groups add rivals for them.
        rivals, ids = (
            z[everything.rows[:MOST_IN_BATCH]],
            jnp.asarray(everything.ids[:MOST_IN_BATCH]),
        )

        def accuracy(readout: Float[Array, "k m"]) -> Float[Array, ""]:
            surprise, paired = _surprise(rivals @ readout, ids, sizes[1], VALIDATION_TEMPERATURE)
            return (jnp.exp(-surprise) * paired * (ids < held)).sum()

        best = jax.lax.map(accuracy, checkpoints).argmax()
        return run(everything, sizes[1])[best]

    return over_leading_axes(one, x.ndim - 2)(start, x, jax.random.split(key, x.shape[:-2]))


@kernel()
def _complete_batch(
    start: SheafFit, weights: Float[Array, "*batch k m"]
) -> tuple[SheafFit, Float[Array, " *batch"]]:
    learned = over_leading_axes(_complete, weights.ndim - 2)(start, weights)
    return learned, learned.condition


def _complete(start: SheafFit, readout: Float[Array, "k m"]) -> SheafFit:
    """Extend the readout to a map whose Laplacian has it as H⁰.

    The other k − m columns are whitened, and orthogonal to it under the shrunk C_W, so L is block
    diagonal. Cosines ignore the readout's scale, which is set to put its block at the bottom.
    """
    within = with_ridge(start.within, SHRINKAGE)
    rest = jnp.linalg.qr(within @ readout, mode="complete")[0][:, start.m :]
    rest = rest @ generalized_axes(rest.T @ within @ rest, rest.T * start.variances @ rest)
    lowest_rest = rest[:, -1] @ within @ rest[:, -1]
    highest = jnp.linalg.eigvalsh(readout.T @ within @ readout)[-1]
    scale = jnp.minimum(1 / (start.variances @ readout**2).mean(), 0.9 * lowest_rest / highest)
    return start.remapped(jnp.hstack([jnp.sqrt(scale) * readout, rest]), "learned")
