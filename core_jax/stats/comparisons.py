"""Effect sizes and classical tests. Exact p-values come from SciPy."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import expit, logit, ndtri
from jaxtyping import Array, ArrayLike, Bool, Float, Shaped

from core_jax.numerics import as_float, kernel, rounding
from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import cluster_ids


@kernel()
def cohens_d(x: Float[Array, "..."], y: Float[Array, "..."]) -> Float[Array, ""]:
    """The difference of the means over the pooled standard deviation."""
    pooled = (x.size * x.var() + y.size * y.var()) / (x.size + y.size - 2)
    return (x.mean() - y.mean()) / jnp.sqrt(pooled)


@kernel()
def cohens_h(p: Float[ArrayLike, "..."], q: Float[ArrayLike, "..."]) -> Float[Array, "..."]:
    """The effect size between two proportions: 2 asin √p − 2 asin √q."""
    return 2 * (jnp.arcsin(jnp.sqrt(p)) - jnp.arcsin(jnp.sqrt(q)))


def share_below(values: Float[Array, "..."], x: Float[Array, "..."]) -> Float[Array, "..."]:
    """For each x, the share of `values` below it, with ties counting half."""
    ordered, slack = jnp.sort(values.ravel()), jnp.nan_to_num(rounding(x), posinf=0)
    left, right = (
        jnp.searchsorted(ordered, x - slack),
        jnp.searchsorted(ordered, x + slack, "right"),
    )
    return (left + right) / jnp.asarray(2 * values.size, slack.dtype)


def auc(
    high: Float[ArrayLike, " n"],
    low: Float[ArrayLike, " m"],
    confidence: float = 0.95,
    *,
    clusters: tuple[Shaped[ArrayLike, " n"], Shaped[ArrayLike, " m"]] | None = None,
) -> Interval:
    """P(high > low) with ties counting half, also called the common-language effect size.

    Args:
        high: One sample.
        low: Another, independent of it.
        confidence: The level of the interval, which is DeLong's on the logit scale.
        clusters: Labels for each sample. Cases with one label count as one in the interval.

    Returns:
        The estimate and the ends of its interval.
    """
    ids, counts = zip(*map(cluster_ids, clusters or (None, None), (high, low)), strict=True)
    return _auc(as_float(high), as_float(low), ids, counts, confidence)


@kernel("confidence")
def _auc(
    high: Array, low: Array, clusters: tuple[Any, ...], counts: tuple[Any, ...], confidence: float
) -> Interval:
    def variance_of_mean(shares: Array, ids: Array | None, count: Array) -> Array:
        errors = (shares - shares.mean()) / len(shares)
        errors = errors if ids is None else jax.ops.segment_sum(errors, ids, len(errors))
        return (errors**2).sum() * count / (count - 1)

    wins, losses = share_below(low, high), share_below(high, low)
    estimate = wins.mean()
    variance = sum(map(variance_of_mean, (wins, losses), clusters, counts))
    reach = ndtri((1 + confidence) / 2) * jnp.sqrt(variance) / (estimate * (1 - estimate))
    bounds = expit(logit(estimate) + jnp.stack([-reach, reach]))
    # Samples that do not overlap have no variance. They won min(n, m) independent comparisons.
    exact = ((1 - confidence) / 2) ** (1 / jnp.minimum(*counts))
    bounds = jnp.where(wins.min() > 1 - 0.25 / len(low), jnp.array([exact, 1]), bounds)
    bounds = jnp.where(wins.max() == 0, jnp.array([0, 1 - exact]), bounds)
    return Interval(estimate, *bounds)


@kernel("confidence")
def threshold_accuracy(
    low: Float[Array, "folds n"],
    high: Float[Array, "folds m"],
    cases: tuple[int, int] | None = None,
    confidence: float = 0.95,
) -> Interval:
    """The balanced accuracy of one threshold between two samples, chosen on the other folds.

    The interval is Agresti and Coull's, for the mean of two proportions. `cases` says how many
    independent cases each sample holds, if that is fewer than its size.
    """

    def hits(fold: Array) -> tuple[Array, Array]:
        below, above = (jnp.roll(x, -fold, axis=0) for x in (low, high))
        values = jnp.sort(jnp.concatenate([below[1:].ravel(), above[1:].ravel()]))
        cuts = (values[1:] + values[:-1]) / 2
        cut = cuts[jnp.argmax(share_below(below[1:], cuts) - share_below(above[1:], cuts))]
        cut += rounding(cut)
        return (below[0] <= cut).mean(), (above[0] > cut).mean()

    right = jnp.stack(jax.vmap(hits)(jnp.arange(len(low)))).mean(1)
    sizes, z = jnp.array(cases or (low.size, high.size)), ndtri((1 + confidence) / 2)
    shrunk = (right * sizes + z**2 / 4) / (sizes + z**2 / 2)
    reach = z * jnp.sqrt((shrunk * (1 - shrunk) / (sizes + z**2 / 2)).sum()) / 2
    return Interval(right.mean(), *(shrunk.mean() + jnp.array([-reach, reach])).clip(0, 1))


def mann_whitney(x: Float[ArrayLike, " n"], y: Float[ArrayLike, " m"]) -> float:
    """The two-sided p-value of the Mann–Whitney U test. Values equal but for rounding tie."""
    from scipy.stats import mannwhitneyu

    samples = [np.ravel(np.asarray(sample)) for sample in (x, y)]
    values = np.concatenate(samples, dtype=np.float64)
    if np.isnan(values).any():
        return float("nan")
    floats = [sample.dtype for sample in samples if sample.dtype.kind == "f"]
    slack = 4 * max((min(np.finfo(t).eps, np.finfo(np.float32).eps) for t in floats), default=0)
    distinct, places = np.unique(values, return_inverse=True)
    apart = ~np.isclose(distinct[1:], distinct[:-1], rtol=slack, atol=0)
    ranks = np.append(0, apart.cumsum())[places]
    return float(mannwhitneyu(*np.split(ranks, [len(samples[0])])).pvalue)


def mcnemar(x: Bool[ArrayLike, " n"], y: Bool[ArrayLike, " n"]) -> float:
    """The two-sided p-value of McNemar's exact test on paired outcomes."""
    from scipy.stats import binomtest

    x, y = np.asarray(x, bool), np.asarray(y, bool)
    discordant = int((x != y).sum())
    return float(binomtest(int((x & ~y).sum()), discordant).pvalue) if discordant else 1.0


def holm(p: Float[ArrayLike, " tests"] | list[float]) -> Float[np.ndarray, " tests"]:
    """Holm's step-down correction, in float64 because p-values can be tiny."""
    values = np.asarray(p, np.float64)
    order = values.argsort()
    adjusted = np.maximum.accumulate(values[order] * np.arange(len(values), 0, -1))
    return adjusted.clip(max=1)[order.argsort()]


def proportion(hits: Bool[ArrayLike, " n"], confidence: float = 0.95) -> Interval:
    """A share with Wilson's interval, which unlike a bootstrap is not empty at 0 or 1."""
    from scipy.stats import binomtest

    test = binomtest(int(np.sum(np.asarray(hits))), np.size(hits))
    return Interval(*map(jnp.asarray, (test.statistic, *test.proportion_ci(confidence, "wilson"))))
