"""Bootstrap intervals for means, ratios of means and any other statistic."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped

from core_jax.numerics import as_float, kernel
from core_jax.stats.intervals import (
    Interval,
    Method,
    check_options,
    from_draws,
    jackknife_influence,
)
from core_jax.stats.resampling import (
    block_size,
    cluster_ids,
    draw_counts,
    draw_indices,
    in_blocks,
    resampled_sums,
)

MOST_DRAWS = 1 << 24  # held at once, over all statistics
MOST_JACKKNIFE_GROUPS = 1000
OPTIONS = ("n_resamples", "method", "confidence")


def bootstrap_mean(
    values: Float[ArrayLike, "n *statistics"],
    *,
    key: PRNGKeyArray,
    clusters: Shaped[ArrayLike, " n"] | None = None,
    n_resamples: int = 10_000,
    method: Method = "bca",
    confidence: float = 0.95,
) -> Interval:
    """The mean over the first axis. All statistics share one set of resamples.

    Args:
        values: One row a case.
        key: Seeds the resamples.
        clusters: A label for each case. Cases with one label are resampled together.
        n_resamples: How many.
        method: "bca", "percentile" or "basic".
        confidence: The interval's level.

    Returns:
        The estimate and the ends of its interval.
    """
    ids, n = cluster_ids(clusters, values)
    return _ratio_of_sums(as_float(values), None, key, ids, n, n_resamples, method, confidence)


def bootstrap_ratio(
    x: Float[ArrayLike, "n *statistics"],
    y: Float[ArrayLike, "n *statistics"],
    *,
    key: PRNGKeyArray,
    clusters: Shaped[ArrayLike, " n"] | None = None,
    n_resamples: int = 10_000,
    method: Method = "bca",
    confidence: float = 0.95,
) -> Interval:
    """mean(x) / mean(y), with xᵢ and yᵢ resampled together. Options are `bootstrap_mean`'s."""
    if np.shape(x) != np.shape(y):
        raise ValueError(f"x and y are paired, but have shapes {np.shape(x)} and {np.shape(y)}.")
    ids, n = cluster_ids(clusters, x)
    return _ratio_of_sums(as_float(x), as_float(y), key, ids, n, n_resamples, method, confidence)


@kernel(*OPTIONS)
def bootstrap_crossed(
    target: Float[Array, " texts"],
    controls: Float[Array, "texts controls"],
    *,
    key: PRNGKeyArray,
    n_resamples: int = 10_000,
    method: Method = "bca",
    confidence: float = 0.95,
) -> Interval:
    """mean(target) / mean(controls), resampling texts and controls independently.

    This is Owen's pigeonhole bootstrap. It errs on the wide side when a cell's own noise
    outweighs the differences among texts and among controls.
    """
    texts, count = controls.shape
    check_options(texts, n_resamples, method, confidence)
    estimate = target.mean() / controls.mean()

    def draw(key: PRNGKeyArray, rows: int) -> Float[Array, " rows"]:
        text_key, control_key = jax.random.split(key)
        by_text, by_control = (
            draw_counts(text_key, rows, texts),
            draw_counts(control_key, rows, count),
        )
        return count * (by_text @ target) / ((by_text @ controls) * by_control).sum(1)

    errors = in_blocks(draw, key, n_resamples, texts + count) - estimate
    total = controls.sum()
    left_out = [count * (target.sum() - target) / (total - controls.sum(1))]
    if count > 1:
        left_out.append((count - 1) * target.sum() / (total - controls.sum(0)))
    influence = jnp.concatenate([jackknife_influence(v[:, None]) for v in left_out])
    return from_draws(estimate[None], errors[None], influence, method, confidence)[0]


def bootstrap_unpaired_ratio(
    x: Float[ArrayLike, "n *statistics"],
    y: Float[ArrayLike, "m *statistics"],
    *,
    key: PRNGKeyArray,
    clusters: tuple[Shaped[ArrayLike, " n"], Shaped[ArrayLike, " m"]] | None = None,
    n_resamples: int = 10_000,
    method: Method = "bca",
    confidence: float = 0.95,
) -> Interval:
    """mean(x) / mean(y) for two independent samples.

    `clusters` holds labels for x and labels for y. The rest is as in `bootstrap_mean`.
    """
    ids, counts = zip(*map(cluster_ids, clusters or (None, None), (x, y)), strict=True)
    samples = as_float(x), as_float(y)
    return _unpaired_ratio(samples, ids, key, counts, n_resamples, method, confidence)


@kernel("counts", *OPTIONS)
def _unpaired_ratio(
    samples: tuple[Array, Array],
    clusters: tuple[Int[Array, " cases"] | None, ...],
    key: PRNGKeyArray,
    counts: tuple[int, ...],
    n_resamples: int,
    method: Method,
    confidence: float,
) -> Interval:
    check_options(min(counts), n_resamples, method, confidence)

    def means(v: Array, ids: Array | None, n: int, key: PRNGKeyArray) -> tuple[Array, ...]:
        """Of all the cases, of each resample, and with each cluster left out."""
        v = jnp.hstack([v.reshape(len(v), -1), jnp.ones((len(v), 1), v.dtype)])
        v = v if ids is None else jax.ops.segment_sum(v, ids, n)
        sums = (v.sum(0), resampled_sums(v, key, n_resamples), v.sum(0) - v)
        return tuple(total[..., :-1] / total[..., -1:] for total in sums)

    (x, x_drawn, x_out), (y, y_drawn, y_out) = map(
        means, samples, clusters, counts, jax.random.split(key)
    )
    influence = jnp.concatenate([jackknife_influence(v) for v in (x_out / y, x / y_out)])
    interval = from_draws(x / y, (x_drawn / y_drawn - x / y).T, influence, method, confidence)
    return jax.tree.map(lambda v: v.reshape(samples[0].shape[1:]), interval)


@kernel("statistic", *OPTIONS)
def bootstrap(
    statistic: Callable[[Any], Float[Array, " *statistics"]],
    data: Any,
    *,
    key: PRNGKeyArray,
    n_resamples: int = 10_000,
    method: Method = "bca",
    confidence: float = 0.95,
) -> Interval:
    """An interval for `statistic(data)`, a JAX function of an array or a tuple of paired arrays.

    Above 1,000 cases BCa's jackknife leaves out random groups, which keeps its cost linear.
    """
    leaves = jax.tree.leaves(data)
    n, size = len(leaves[0]), sum(leaf.size for leaf in leaves)
    if any(len(leaf) != n for leaf in leaves):
        raise ValueError("The arrays in data are paired, so they must have the same length.")
    check_options(n, n_resamples, method, confidence)
    estimate = as_float(statistic(data))

    def error(rows: Int[Array, " rows"]) -> Float[Array, " statistics"]:
        return (statistic(jax.tree.map(lambda leaf: leaf[rows], data)) - estimate).ravel()

    errors = in_blocks(lambda k, c: jax.vmap(error)(draw_indices(k, c, n)), key, n_resamples, size)
    influence = None
    if method == "bca":
        group = -(-n // MOST_JACKKNIFE_GROUPS)
        order = jax.random.permutation(key, n) if group > 1 else jnp.arange(n)
        kept = jnp.arange(n - group)
        left_out = jax.lax.map(
            lambda start: error(order[kept + group * (kept >= start)]),
            group * jnp.arange(n // group),
            batch_size=max(1, block_size() // size),
        )
        influence = jackknife_influence(left_out)
    interval = from_draws(estimate.ravel(), errors.T, influence, method, confidence)
    return jax.tree.map(lambda v: v.reshape(estimate.shape), interval)


@kernel("n", *OPTIONS)
def _ratio_of_sums(
    x: Float[Array, "cases *statistics"],
    y: Float[Array, "cases *statistics"] | None,
    key: PRNGKeyArray,
    clusters: Int[ArrayLike, " cases"] | None,
    n: int,
    n_resamples: int,
    method: Method,
    confidence: float,
) -> Interval:
    """Σx / Σy over n resampled clusters. A mean has y = 1."""
    check_options(n, n_resamples, method, confidence)
    shape, cases = x.shape[1:], len(x)

    def block(
        x: Float[Array, "cases columns"], y: Float[Array, "cases columns"] | None
    ) -> Interval:
        constant = y is None and clusters is None
        if y is None:
            # Measured from the first case, all-equal data gives exactly that value.
            estimate, y = x[0] + (x - x[0]).mean(0), jnp.ones((cases, 1), x.dtype)
        else:
            # A GPU's division can be off in the last place, which one Newton step mends.
            estimate = x.sum(0) / y.sum(0)
            step = (x - estimate * y).sum(0) / y.sum(0)
            estimate = jnp.where(jnp.isfinite(step), estimate + step, estimate)
        # Resampling residuals keeps a large mean from swamping the error in float32.
        residual = x - estimate * y
        if clusters is not None:
            residual, y = (jax.ops.segment_sum(v, clusters, n) for v in (residual, y))
        if constant:
            errors = resampled_sums(residual, key, n_resamples) / n
        else:
            sums = resampled_sums(jnp.hstack([residual, y]), key, n_resamples)
            errors = sums[:, : len(estimate)] / sums[:, len(estimate) :]
        influence = jackknife_influence(-residual / (y.sum(0) - y))
        return from_draws(estimate, errors.T, influence, method, confidence)

    count = x.size // cases
    blocks = -(-count // max(1, MOST_DRAWS // n_resamples))
    columns = -(-count // blocks)

    def split(v: Float[Array, "cases *statistics"]) -> Float[Array, "blocks cases columns"]:
        v = jnp.pad(v.reshape(cases, count), ((0, 0), (0, blocks * columns - count)), "edge")
        return v.reshape(cases, blocks, columns).swapaxes(0, 1)

    interval = jax.lax.map(lambda pair: block(*pair), jax.tree.map(split, (x, y)))
    return jax.tree.map(lambda v: v.ravel()[:count].reshape(shape), interval)
