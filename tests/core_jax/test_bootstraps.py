import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from helpers import compilations

import core_jax
from core_jax.stats import bootstraps
from core_jax.stats.intervals import _quantiles
from core_jax.stats.resampling import draw_indices

KEY = jax.random.key(0)
METHODS = ["percentile", "basic", "bca"]
TRIALS = 2000


def assert_like_scipy(interval, data, statistic, method, paired=True):
    theirs = scipy.stats.bootstrap(
        data, statistic, method=method, paired=paired, n_resamples=40_000, rng=0
    ).confidence_interval
    np.testing.assert_allclose((interval.low, interval.high), theirs, atol=0.025 * np.ptp(theirs))


def ratio(x, y, axis):
    return x.mean(axis) / y.mean(axis)


@pytest.mark.parametrize("method", METHODS)
def test_intervals_match_scipy_on_skewed_data(method):
    x, y = np.random.default_rng(0).lognormal(size=(2, 40)).astype(np.float32)
    options = {"key": KEY, "method": method, "n_resamples": 40_000}
    assert_like_scipy(core_jax.bootstrap_mean(x, **options), (x,), np.mean, method)
    assert_like_scipy(core_jax.bootstrap_ratio(x, y, **options), (x, y), ratio, method)


def test_other_statistics_match_scipy():
    x, y = np.random.default_rng(0).lognormal(size=(2, 40)).astype(np.float32)
    options = {"key": KEY, "n_resamples": 40_000}
    assert_like_scipy(core_jax.bootstrap(jnp.std, x, **options), (x,), np.std, "bca")
    unpaired = core_jax.bootstrap_unpaired_ratio(x, y[:25], **options)
    assert_like_scipy(unpaired, (x, y[:25]), ratio, "bca", paired=False)


def coverage(interval_of, truth):
    """Each trial has its own data and its own resamples."""
    rng = np.random.default_rng(0)
    intervals = jax.device_get([interval_of(rng, key) for key in jax.random.split(KEY, TRIALS)])
    return np.mean([i.low <= truth <= i.high for i in intervals])


@pytest.mark.parametrize("method", METHODS)
def test_means_cover(method):
    def trial(rng, key):
        return core_jax.bootstrap_mean(
            rng.gamma(2, size=100), key=key, method=method, n_resamples=1000
        )

    assert 0.92 <= coverage(trial, 2) <= 0.98


def test_clustered_ratios_cover_only_when_clusters_are_resampled():
    ids = np.repeat(np.arange(60), np.arange(60) % 5 + 2)

    def trial(rng, key, clusters=ids):
        x, y = rng.gamma(4, size=(2, 60))[:, ids] + rng.random((2, len(ids))) - 0.5
        return core_jax.bootstrap_ratio(2 * x, y, key=key, clusters=clusters, n_resamples=1000)

    assert 0.92 <= coverage(trial, 2) <= 0.98
    assert coverage(lambda rng, key: trial(rng, key, None), 2) < 0.8


@pytest.mark.parametrize("spread", [0.05, 0.3])
def test_crossed_ratios_cover(spread):
    def trial(rng, key):
        def factor(sigma, *shape):
            return rng.lognormal(-(sigma**2) / 2, sigma, shape)

        texts = factor(0.5, 50)
        controls = texts[:, None] * factor(spread, 20) * factor(0.4, 50, 20)
        target = 3 * texts * factor(0.4, 50)
        return core_jax.bootstrap_crossed(target, controls, key=key, n_resamples=1000)

    assert 0.92 <= coverage(trial, 3) <= 0.98


@pytest.mark.parametrize("method", METHODS)
def test_equal_data_gives_a_point(method):
    values = np.full(30, 0.1, np.float32)
    for interval in (
        core_jax.bootstrap_mean(values, key=KEY, method=method),
        core_jax.bootstrap(jnp.max, values, key=KEY, method=method, n_resamples=100),
    ):
        assert interval.low == interval.estimate == interval.high == values[0]


@pytest.mark.parametrize("hits", [1, 3, 6, 9, 18])
def test_bca_of_a_share_is_the_exact_one(hits):
    n, x = 20, np.float32(np.arange(20) < hits)
    law, errors = scipy.stats.binom(n, hits / n), x - hits / n
    bias = scipy.stats.norm.ppf(law.cdf(hits) - law.pmf(hits) / 2)
    z = bias + scipy.stats.norm.ppf([0.025, 0.975])
    acceleration = (errors**3).sum() / (6 * (errors**2).sum() ** 1.5)
    exact = law.ppf(scipy.stats.norm.cdf(bias + z / (1 - acceleration * z))) / n
    for found in (
        core_jax.bootstrap_mean(x, key=KEY, n_resamples=40_000),
        core_jax.bootstrap_mean(x / 3 + 7, key=KEY, n_resamples=40_000),
    ):
        ends = np.array([found.low, found.high])
        np.testing.assert_allclose(3 * (ends - 7) if ends[0] > 2 else ends, exact, atol=1e-4)


def test_statistics_share_resamples_across_memory_blocks(monkeypatch):
    monkeypatch.setattr(bootstraps, "MOST_DRAWS", 4 * 999)
    x = np.random.default_rng(0).normal(size=41).astype(np.float32)
    scales = np.arange(1, 11, dtype=np.float32).reshape(2, 5)
    many = core_jax.bootstrap_mean(x[:, None, None] * scales, key=KEY, n_resamples=999)
    one = core_jax.bootstrap_mean(x, key=KEY, n_resamples=999)
    np.testing.assert_allclose(many.low / scales, np.full((2, 5), one.low), atol=1e-4)


def test_a_large_mean_costs_no_accuracy():
    x = np.random.default_rng(0).integers(0, 64, 40).astype(np.float32)
    near, far = (core_jax.bootstrap_mean(x + s, key=KEY, n_resamples=40_000) for s in (0, 1e5))
    assert abs((far.high - far.low) - (near.high - near.low)) < 0.05


def test_nan_is_not_hidden():
    interval = core_jax.bootstrap_mean(np.r_[np.nan, np.ones(29)], key=KEY)
    assert np.isnan([interval.estimate, interval.low, interval.high]).all()


@pytest.mark.parametrize(
    "interval",
    [
        lambda x: core_jax.bootstrap_mean(x, key=KEY),
        lambda x: core_jax.bootstrap(jnp.var, x, key=KEY),
    ],
)
def test_bca_memory_is_linear(interval):
    n = 200_000
    compiled = jax.jit(interval).lower(jax.ShapeDtypeStruct((n,), jnp.float32)).compile()
    block = 4 * bootstraps.block_size()
    assert compiled.memory_analysis().temp_size_in_bytes < 8 * block + 100 * n


@pytest.mark.parametrize("n", [7, 70_000])
def test_indices_are_uniform(n):
    counts = np.bincount(np.ravel(draw_indices(KEY, 700_000 // n, n)), minlength=n)
    assert len(counts) == n and scipy.stats.chisquare(counts).pvalue > 0.001


def test_new_data_and_keys_do_not_recompile():
    values, keys = list(jnp.arange(66.0).reshape(2, 33)), list(jax.random.split(KEY))
    with compilations() as events:
        for x, key in zip(values, keys, strict=True):
            core_jax.bootstrap_mean(x, key=key)
    assert len(events) == 1


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="2 or more cases"):
        core_jax.bootstrap_mean(np.ones(5), key=KEY, clusters=["a"] * 5)
    with pytest.raises(ValueError, match="Unknown method"):
        core_jax.bootstrap_mean(np.ones(5), key=KEY, method="student")


@pytest.mark.parametrize("n", [7, 30])
def test_two_indices_from_one_word_are_independent(n):
    half = -(-n // 2)
    first, second = np.reshape(draw_indices(KEY, 4000, n), (2, 2000, n))[:, :, :half]
    joint = np.bincount(np.ravel(first * n + second), minlength=n * n)
    assert scipy.stats.chisquare(joint).pvalue > 0.001


def test_quantiles_equal_numpys_with_ties_signs_and_infinities():
    rng = np.random.default_rng(0)
    x = np.float32([rng.normal(size=101), rng.integers(-2, 3, 101), -rng.lognormal(size=101)])
    x[0, :2], levels = [np.inf, -np.inf], np.float32([[0.025, 0.975], [0.333, 0.5], [0, 1]])
    expected = [np.quantile(row, level) for row, level in zip(x, levels, strict=True)]
    np.testing.assert_allclose(jax.jit(_quantiles)(x, levels), expected, rtol=1e-5)
