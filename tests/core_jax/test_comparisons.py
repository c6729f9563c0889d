from functools import partial

import jax
import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score
from statsmodels.stats.contingency_tables import mcnemar
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint, proportion_effectsize

import core_jax
from core_jax.stats.comparisons import threshold_accuracy

KEY = jax.random.key(0)


def test_effect_sizes_and_rank_tests_match_their_oracles():
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.integers(2, 12, 30)), np.float32(rng.integers(0, 10, 50))
    theirs = scipy.stats.mannwhitneyu(x, y)
    assert core_jax.mann_whitney(x, y) == pytest.approx(theirs.pvalue)
    assert core_jax.auc(x, y).estimate == pytest.approx(theirs.statistic / (30 * 50))
    t = scipy.stats.ttest_ind(x, y).statistic
    assert core_jax.cohens_d(x, y) == pytest.approx(t * (1 / 30 + 1 / 50) ** 0.5, rel=1e-4)
    assert core_jax.cohens_h(0.3, 0.04) == pytest.approx(proportion_effectsize(0.3, 0.04), rel=1e-5)


@pytest.mark.parametrize("table", [[[5, 12], [3, 40]], [[5, 0], [0, 9]], [[9, 300], [20, 600]]])
def test_mcnemar_matches_statsmodels(table):
    x, y = (np.repeat(side, np.ravel(table)) for side in ([1, 1, 0, 0], [1, 0, 1, 0]))
    assert core_jax.mcnemar(x, y) == pytest.approx(mcnemar(table).pvalue, rel=1e-9, abs=0)


def test_holm_and_wilson_match_statsmodels():
    p = [0.04, 1e-60, 0.03, 0.9, 0.011]
    np.testing.assert_allclose(core_jax.holm(p), multipletests(p, method="holm")[1])
    share = core_jax.proportion(np.zeros(200, bool))
    expected = proportion_confint(0, 200, method="wilson")
    np.testing.assert_allclose((share.low, share.high), expected, atol=1e-7)


def draw_pairs(rng, n):
    return np.float32(rng.normal(size=(n, 8)) + rng.normal(size=(2, n, 8)))


@pytest.fixture(scope="module")
def dec():
    return core_jax.fit_sheaf(*draw_pairs(np.random.default_rng(1), 500), k=8, m=2)


def discrimination(dec, a, b, key=KEY):
    energies = dec.energy(a, b), core_jax.mismatched_energy(dec, a, b)
    return core_jax.discriminate(*energies, key=key, n_resamples=1000)


def test_discrimination_uses_every_mismatch(dec):
    a, b = draw_pairs(np.random.default_rng(0), 80)
    energies, other = ((a[:, None] - b) ** 2).sum(-1), ~np.eye(80, dtype=bool)
    found = discrimination(dec, a, b)
    assert found.auc.estimate == pytest.approx(
        roc_auc_score(other.ravel(), energies.ravel()), abs=1e-4
    )
    assert found.ratio.estimate == pytest.approx(
        energies[other].mean() / energies[~other].mean(), 1e-4
    )


def test_ties_between_pairs_and_mismatches_count_half():
    rng = np.random.default_rng(0)
    matched, others = np.float32(rng.integers(1, 6, 20)), np.float32(rng.integers(2, 8, (19, 20)))
    found = core_jax.discriminate(matched, others, key=KEY, n_resamples=100).auc.estimate
    assert found == pytest.approx(
        roc_auc_score(np.arange(400) >= 20, np.r_[matched, others.ravel()])
    )


def test_discrimination_intervals_cover(dec):
    rng = np.random.default_rng(0)
    # Matched energy is 2χ²₈ and mismatched energy 4χ²₈.
    truths = {"ratio": 2, "auc": scipy.stats.f(8, 8).cdf(2)}
    found = [discrimination(dec, *draw_pairs(rng, 80), key) for key in jax.random.split(KEY, 400)]
    for name, truth in truths.items():
        intervals = [getattr(one, name) for one in jax.device_get(found)]
        assert 0.92 <= np.mean([i.low <= truth <= i.high for i in intervals]) <= 0.98


def test_auc_intervals_cover():
    x, y = np.random.default_rng(0).normal(size=(2, 1000, 60))
    found = jax.vmap(core_jax.auc)(x + 1, y)
    truth = scipy.stats.norm.cdf(0.5**0.5)
    assert 0.92 <= np.mean((found.low <= truth) & (truth <= found.high)) <= 0.98


def test_samples_that_do_not_overlap_still_get_an_interval():
    x = np.arange(10.0)
    won, lost = core_jax.auc(x + 20, x), core_jax.auc(x, x + 20)
    exact = scipy.stats.binomtest(10, 10).proportion_ci()
    np.testing.assert_allclose(
        [(won.low, won.high), (1 - lost.high, 1 - lost.low)], [exact] * 2, 1e-5
    )


def test_a_threshold_finds_a_gap_and_not_noise():
    low, high = np.random.default_rng(0).normal(size=(2, 5, 100))
    assert threshold_accuracy(low, high + 10).estimate == 1
    noise = threshold_accuracy(low, high)
    assert noise.low < 0.5 < noise.high


def test_rounding_breaks_no_tie():
    rng = np.random.default_rng(0)
    x, y = np.float32(rng.integers(2, 12, 30)), np.float32(rng.integers(1, 10, 50))
    nudged = np.nextafter(x, np.inf)
    assert core_jax.mann_whitney(nudged, y) == core_jax.mann_whitney(x, y)
    assert core_jax.auc(nudged, y).estimate == core_jax.auc(x, y).estimate
    matched, others = np.float32(rng.integers(1, 6, 20)), np.float32(rng.integers(2, 8, (19, 20)))
    found = [
        core_jax.discriminate(matched, np.nextafter(others, to), key=KEY, n_resamples=100).auc
        for to in (others, np.float32(0), np.float32(9))
    ]
    assert found[0].estimate == found[1].estimate == found[2].estimate


def test_copies_within_a_cluster_do_not_narrow_an_interval():
    x, y = np.float32(np.random.default_rng(0).lognormal(size=(2, 30)))
    labels = np.repeat(np.arange(30), 4)
    for interval in (core_jax.auc, partial(core_jax.bootstrap_unpaired_ratio, key=KEY)):
        once, copied = interval(x, y), interval(x[labels], y[labels], clusters=(labels, labels))
        np.testing.assert_allclose((copied.low, copied.high), (once.low, once.high), rtol=1e-3)
