"""Second moments of a paraphrase graph, from centred coordinates on the principal axes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int


class Moments(NamedTuple):
    """Means over the edges (a, b). Under `jit`, those that a map does not read cost nothing."""

    variances: Float[Array, " k"]  # the diagonal of C_T, which is all of it on these axes
    within: Float[Array, "k k"]  # C_W, the mean of δδᵀ, not centred
    negative: Float[Array, "k k"]  # the same over all vectors that no edge joins
    first: Float[Array, "k k"]  # cov(a)
    second: Float[Array, "k k"]  # cov(b)
    cross: Float[Array, "k k"]  # cov(a, b)

    def leading(self, k: int) -> "Moments":
        """The moments on the first k axes."""
        return Moments(self.variances[:k], *(matrix[:k, :k] for matrix in self[1:]))

    def against(
        self, negatives: Float[Array, "others d"] | None, axes: Float[Array, "d k"]
    ) -> "Moments":
        """Use the differences of labelled non-paraphrases, if any, for `negative`."""
        if negatives is None:
            return self
        return self._replace(negative=second_moment(negatives @ axes))


def second_moment(x: Float[Array, "*batch n k"]) -> Float[Array, "*batch k k"]:
    return x.mT @ x / x.shape[-2]


def pair_moments(scores: Float[Array, "two_n k"]) -> Moments:
    """Rows i and n + i are a pair."""
    a, b = jnp.split(scores, 2)
    n, delta = len(a), a - b
    a, b = a - a.mean(0), b - b.mean(0)
    sums = (delta.T @ delta, a.T @ a, b.T @ b, a.T @ b)
    return moments_from_sums(2.0 * n, (scores * scores).mean(0), float(n), *sums)


def group_moments(scores: Float[Array, "n k"], groups: Int[Array, " n"]) -> Moments:
    """Every two members of a group are an edge, the earlier one first. Ids lie in [0, n).

    Sums over a group stand in for its edges, so the cost is linear in the vectors.
    """
    n = len(scores)
    order = jnp.argsort(groups, stable=True)
    z, groups = scores[order], groups[order]
    size = jnp.bincount(groups, length=n)[groups].astype(z.dtype)[:, None]
    earlier = (jnp.arange(n) - jnp.searchsorted(groups, groups)).astype(z.dtype)[:, None]
    later = size - 1 - earlier
    edges = earlier.sum()
    centroid = jax.ops.segment_sum(z, groups, n)[groups] / size
    residual = z - centroid
    a, b = z - (later * z).sum(0) / edges, z - (earlier * z).sum(0) / edges
    # Residuals sum to zero over a group, so one running sum serves all groups.
    sum_of_earlier = residual.cumsum(0) - residual + earlier * (a - residual)
    sums = ((size * residual).T @ residual, (later * a).T @ a, (earlier * b).T @ b)
    return moments_from_sums(
        float(n), (scores * scores).mean(0), edges, *sums, sum_of_earlier.T @ b
    )


def moments_from_midpoints(
    n: Float[Array, ""],
    variances: Float[Array, " k"],
    shift: Float[Array, " k"],
    ss: Float[Array, "k k"],
    sd: Float[Array, "k k"],
    dd: Float[Array, "k k"],
) -> Moments:
    """From n pairs' sums of products of s = (a + b)/2, centred, and δ, whose mean is `shift`."""
    centred = dd - n * jnp.outer(shift, shift)
    first, second = (ss + sign * (sd + sd.T) / 2 + centred / 4 for sign in (1, -1))
    cross = ss + (sd.T - sd) / 2 - centred / 4
    return moments_from_sums(2 * n, variances, n, dd, first, second, cross)


def moments_from_sums(
    n: float | Float[Array, ""],
    variances: Float[Array, " k"],
    edges: float | Float[Array, ""],
    within: Float[Array, "k k"],
    first: Float[Array, "k k"],
    second: Float[Array, "k k"],
    cross: Float[Array, "k k"],
) -> Moments:
    """From sums over the edges among n vectors."""
    negative = (jnp.diag(n * n * variances) - within) / (n * (n - 1) / 2 - edges)
    return Moments(
        variances, within / edges, negative, first / edges, second / edges, cross / edges
    )
