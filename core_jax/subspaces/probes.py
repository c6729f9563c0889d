"""Directions that tell classes apart. Each fit takes many labellings of the same activations."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from core_jax.numerics import kernel, solve_each, unit

# On activations scaled to a variance of 1. With fewer prompts than dimensions the classes can
# always be separated, and a weak penalty would then fit the noise of the nearest prompts.
PENALTY = 0.1
TOLERANCE = 1e-4
MOST_STEPS = 500


@kernel("n_classes", "rank")
def mean_differences(
    x: Float[Array, "n d"], labels: Int[Array, "fits n"], n_classes: int, rank: int
) -> Float[Array, "fits d rank"]:
    """From class 0's mean to class 1's. For more classes, the main axes of their means."""
    members = jax.nn.one_hot(labels, n_classes, axis=1, dtype=x.dtype)
    means = members @ (x - x.mean(0)) / members.sum(-1, keepdims=True).clip(min=1)
    return _span(means[:, 1:] - means[:, :1] if n_classes == 2 else means, rank)


@kernel("n_classes", "rank")
def logistic_probes(
    x: Float[Array, "n d"], labels: Int[Array, "fits n"], n_classes: int, rank: int
) -> Float[Array, "fits d rank"]:
    """The weights of logistic regression with an intercept and an L2 penalty.

    It minimises the mean loss plus PENALTY·‖w‖²/2. With more than two classes, each is fitted
    against the rest, and the main axes of those weights are given.

    The Hessian is at most XᵀX/4n + PENALTY whatever the labels (Böhning's bound). So one
    factorisation preconditions every fit, and a step of all the fits is two matrix products.
    """
    n, x = len(x), x - x.mean(0)
    x = unit(x.ravel()).reshape(x.shape) * x.size**0.5
    wide = n < x.shape[1]
    squares, axes = jnp.linalg.eigh(x @ x.T if wide else x.T @ x)
    squares = squares.clip(min=1e-6 * squares.max() + 1e-12)
    scores = jnp.hstack([axes * squares**0.5 if wide else x @ axes, jnp.ones((n, 1), x.dtype)])
    penalty = jnp.append(jnp.full_like(squares, PENALTY), 0)
    bound = jnp.append(squares / (4 * n), 0.25) + penalty
    wanted = jax.nn.one_hot(labels, n_classes, axis=1, dtype=x.dtype)[:, int(n_classes == 2) :]
    targets = wanted.reshape(-1, n)

    def step(state: tuple[Array, ...]) -> tuple[Array, ...]:
        """Nesterov's step. A fit's momentum starts afresh when it points uphill."""
        weights, moved, age, _, count = state
        ahead = weights + age / (age + 3) * moved
        slope = (jax.nn.sigmoid(ahead @ scores.T) - targets) @ scores / n + penalty * ahead
        moved = ahead - slope / bound - weights
        age = jnp.where((slope * moved).sum(1, keepdims=True) > 0, 0, age + 1)
        return weights + moved, moved, age, jnp.abs(slope).max(), count + 1

    zero = jnp.zeros((len(targets), len(bound)), x.dtype)
    start: tuple[Array, ...] = (zero, zero, zero[:, :1], jnp.ones((), x.dtype), jnp.int32(0))
    weights = jax.lax.while_loop(lambda s: (s[3] > TOLERANCE) & (s[4] < MOST_STEPS), step, start)[0]
    found = (weights[:, :-1] / squares**0.5) @ axes.T @ x if wide else weights[:, :-1] @ axes.T
    return _span(found.reshape(*wanted.shape[:2], -1), rank)


def _span(rows: Float[Array, "fits k d"], rank: int) -> Float[Array, "fits d rank"]:
    if rows.shape[1] == 1:
        return unit(rows).mT
    return solve_each(lambda r: jnp.linalg.svd(r.T, full_matrices=False)[0][:, :rank], rows)


@kernel("n_classes")
def decoded(
    x: Float[Array, "n m"], labels: Int[Array, " n"], half: Bool[Array, " n"], n_classes: int
) -> Bool[Array, " n"]:
    """Whether each case is nearest to its own class's mean, among the means of the other half."""
    members = jax.nn.one_hot(labels, n_classes, axis=0, dtype=x.dtype)

    def nearest(known: Bool[Array, " n"]) -> Int[Array, " n"]:
        counts = members @ known
        means = (members * known) @ x / counts.clip(min=1)[:, None]
        return jnp.where(counts > 0, ((x[:, None] - means) ** 2).sum(-1), jnp.inf).argmin(1)

    return jnp.where(half, nearest(~half), nearest(half)) == labels
