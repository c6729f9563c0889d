"""Effect sizes and classical tests. Exact p-values come from SciPy."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import expit, logit, ndtri
from jaxtyping import Array, ArrayLike, Bool, Float

from core_jax.numerics import kernel
from core_jax.stats.intervals import Interval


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
    ordered = jnp.sort(values.ravel())
    left, right = (jnp.searchsorted(ordered, x, side) for side in ("left", "right"))
    return (left + right).astype(x.dtype) / (2 * values.size)


@kernel("confidence")
def auc(high: Float[Array, " n"], low: Float[Array, " m"], confidence: float = 0.95) -> Interval:
    """P(high > low) with ties counting half, also called the common-language effect size.

    The interval is DeLong's on the logit scale, and holds for two independent samples.
    """
    wins, losses = share_below(low, high), share_below(high, low)
    estimate = wins.mean()
    variance = wins.var(ddof=1) / len(high) + losses.var(ddof=1) / len(low)
    reach = ndtri((1 + confidence) / 2) * jnp.sqrt(variance) / (estimate * (1 - estimate))
    bounds = expit(logit(estimate) + jnp.stack([-reach, reach]))
    # Samples that do not overlap have no variance. They won min(n, m) independent comparisons.
    exact = ((1 - confidence) / 2) ** (1 / min(len(high), len(low)))
    bounds = jnp.where(high.min() > low.max(), jnp.array([exact, 1]), bounds)
    bounds = jnp.where(high.max() < low.min(), jnp.array([0, 1 - exact]), bounds)
    return Interval(estimate, *bounds)


def mann_whitney(x: Float[ArrayLike, " n"], y: Float[ArrayLike, " m"]) -> float:
    """The two-sided p-value of the Mann–Whitney U test."""
    from scipy.stats import mannwhitneyu

    return float(mannwhitneyu(np.asarray(x, np.float64), np.asarray(y, np.float64)).pvalue)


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


def p_from_interval(
    value: Float[np.ndarray, " n"],
    low: Float[np.ndarray, " n"],
    high: Float[np.ndarray, " n"],
    null: Float[np.ndarray, " n"],
) -> Float[np.ndarray, " n"]:
    """Two-sided p-values by a normal approximation to the arm of a 95% interval facing the null."""
    from scipy.stats import norm

    distance, arm = np.abs(value - null), np.where(value > null, value - low, high - value)
    z = np.divide(distance, arm, out=np.where(distance > 0, np.inf, 0.0), where=arm > 0)
    return 2 * norm.sf(norm.ppf(0.975) * z)


def proportion(hits: Bool[ArrayLike, " n"], confidence: float = 0.95) -> Interval:
    """A share with Wilson's interval, which unlike a bootstrap is not empty at 0 or 1."""
    from scipy.stats import binomtest

    test = binomtest(int(np.sum(np.asarray(hits))), np.size(hits))
    return Interval(*map(jnp.asarray, (test.statistic, *test.proportion_ci(confidence, "wilson"))))
