from itertools import combinations

import jax
import numpy as np
import pytest
import scipy.linalg
from helpers import compilations, sine
from hypothesis import given
from hypothesis import strategies as st
from statsmodels.multivariate.cancorr import CanCorr

import core_jax
from bench.closed_forms import covariance_axes, error_against_float64, numpy_fit, paraphrase_like
from core_jax.sheaf.axes import principal_axes
from core_jax.sheaf.fit import RESTRICTIONS, Choice, _fit, fit_choices
from core_jax.sheaf.moments import group_moments

KEY = jax.random.key(0)


def paired(n, d, seed=0):
    rng = np.random.default_rng(seed)
    shared = rng.normal(size=(n, d)) * rng.uniform(0.5, 3, d)
    mix = rng.normal(size=(d, d)) / d**0.5
    return (shared + rng.normal(size=(2, n, d)) @ mix).astype(np.float32)


def reference(a, b, k):
    a, b = a.astype(np.float64), b.astype(np.float64)
    x = np.concatenate([a, b])
    axes = np.linalg.svd(x - x.mean(0), full_matrices=False)[2][:k].T
    delta = (a - b) @ axes
    values, vectors = np.linalg.eigh(delta.T @ delta / len(a))
    return values, axes @ vectors


@pytest.mark.parametrize("shape", [(40, 200), (200, 24)], ids=["gram", "moments"])
@pytest.mark.parametrize("sink", [0, 3000])
def test_both_routes_match_float64(shape, sink):
    a, b = paired(*shape)
    rng = np.random.default_rng(1)
    direction = rng.normal(size=shape[1]) / shape[1] ** 0.5
    a, b = (np.float32(x + 50 + sink * rng.random((len(x), 1)) * direction) for x in (a, b))
    dec = core_jax.fit_sheaf(a, b, k=16, m=4)
    values, vectors = reference(a, b, 16)
    np.testing.assert_allclose(dec.eigenvalues, values, rtol=1e-3)
    assert max(sine(dec.h0, vectors[:, :4]), sine(dec.h1, vectors[:, -4:])) < 1e-3
    np.testing.assert_allclose(dec.h0.T @ dec.h0, np.eye(4), atol=2e-3)
    np.testing.assert_allclose(dec.energy(a, b).mean(), values.sum(), rtol=1e-3)
    assert dec.h0.dtype == np.float32 and not jax.config.jax_enable_x64


@given(st.integers(0, 1000))
def test_rotating_shifting_and_swapping_change_nothing(seed):
    a, b = paired(200, 24, seed)
    rotation = np.linalg.qr(np.random.default_rng(seed).normal(size=(24, 24)))[0]
    dec = core_jax.fit_sheaf(a, b, k=24, m=4)
    moved = core_jax.fit_sheaf(b[::-1] @ rotation + 3, a[::-1] @ rotation + 3, k=24, m=4)
    np.testing.assert_allclose(moved.eigenvalues, dec.eigenvalues, rtol=5e-3)
    assert sine(moved.h1, rotation.T @ np.asarray(dec.h1)) < 1e-2


def test_a_shared_shift_is_h1_and_its_sign_is_fixed():
    a, b = paired(200, 24)
    shift = np.eye(24, dtype=np.float32)[5]
    for sides in ((a + 20 * shift, b), (b, a + 20 * shift)):
        assert core_jax.fit_sheaf(*sides, k=16, m=4).h1[5, 0] > 0.99


def test_leading_axes_are_batched():
    a, b = np.stack([paired(200, 24, seed) for seed in range(6)], 1).reshape(2, 2, 3, 200, 24)
    batch, one = core_jax.fit_sheaf(a, b, 16, 4), core_jax.fit_sheaf(a[1, 2], b[1, 2], 16, 4)
    np.testing.assert_allclose(batch.h0[1, 2], one.h0, atol=1e-3)
    np.testing.assert_allclose(batch.embed(a)[1, 2], one.embed(a[1, 2]), atol=1e-2)
    inside = jax.jit(lambda a, b: core_jax.fit_sheaf(a, b, 16, 4))(a[1, 2], b[1, 2])
    np.testing.assert_allclose(inside.eigenvalues, one.eigenvalues, rtol=1e-4)


def test_one_shape_compiles_once():
    sets = [jax.device_put(tuple(paired(51, 23, seed))) for seed in range(3)]
    with compilations() as events:
        for a, b in sets:
            core_jax.fit_sheaf(a, b, k=8, m=2)
    assert len(events) == 1


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only the CPU can hang")
def test_a_batch_makes_no_batched_lapack_call():
    """Two at once hang XLA on two cores."""
    sides = tuple(np.zeros((2, 3, 40, 24), np.float32))
    text = _fit.lower(sides, None, None, choices=(Choice("cca", 8, 2),)).as_text()
    calls = [line for line in text.splitlines() if "@lapack" in line]
    assert calls and not any("tensor<3x" in line for line in calls)


def test_every_product_asks_for_full_precision():
    text = _fit.lower(tuple(paired(40, 200)), None, None, choices=(Choice("cca", 8, 2),)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("restriction", RESTRICTIONS)
def test_each_map_recovers_a_planted_subspace(restriction):
    rng = np.random.default_rng(0)
    rotation = np.linalg.qr(rng.normal(size=(24, 24)))[0]
    # Ridge also asks content to vary: 4 against a mean variance of 7 would be too little.
    noise = np.r_[[0.05] * 4, [1] * 16, [4] * 4]
    size = np.r_[[6] * 4, [2] * 20] if restriction == "ridge" else 2
    a, b = (
        size * rng.normal(size=(3000, 24)) + rng.normal(size=(2, 3000, 24)) * noise
    ) @ rotation.T
    dec = core_jax.fit_sheaf(a, b, 24, 4, restriction, key=KEY)
    assert sine(dec.h0, rotation[:, :4]) < 0.1
    assert sine(dec.h1, rotation[:, -4:]) < 0.3


def test_cca_matches_statsmodels():
    a, b = paired(3000, 6)
    dec = core_jax.fit_sheaf(a, b, 6, 2, "cca")
    theirs = CanCorr(b.astype(float), a.astype(float)).x_cancoef
    ours = np.asarray(dec.axes) @ np.asarray(dec.transform)
    cosines = np.abs((ours * theirs).sum(0)) / np.linalg.norm(theirs, axis=0)
    np.testing.assert_allclose(cosines, 1, atol=1e-3)


def test_contrastive_and_fisher_solve_their_eigenproblems():
    a, b = paired(300, 6)
    negatives = paired(100, 6, 1)[0]
    within, total = (a - b).T @ (a - b) / 300, np.cov(np.r_[a, b].T, bias=True)
    fisher = core_jax.fit_sheaf(a, b, 6, 2, "fisher")
    np.testing.assert_allclose(fisher.eigenvalues, scipy.linalg.eigvalsh(within, total), rtol=2e-3)
    vectors = scipy.linalg.eigh(negatives.T @ negatives, within)[1]
    vectors /= np.linalg.norm(vectors, axis=0)
    dec = core_jax.fit_sheaf(a, b, 6, 2, "contrastive", negatives=negatives)
    expected = np.linalg.eigvalsh(vectors.T @ within @ vectors)
    np.testing.assert_allclose(dec.eigenvalues, expected, rtol=5e-3)


def test_ridge_solves_its_two_eigenproblems():
    a, b = paired(200, 24)
    x = np.concatenate([a, b], dtype=float)
    variances, axes = (part[..., -16:] for part in np.linalg.eigh(np.cov(x.T, bias=True)))
    delta, ridge = (a - b) @ axes, variances.mean() / 2 * np.eye(16)
    noise, total = delta.T @ delta / 400, np.diag(variances) + ridge
    content = axes @ scipy.linalg.eigh(noise + ridge, total)[1][:, :4]
    values, phrasing = scipy.linalg.eigh(noise, total)
    dec = core_jax.fit_sheaf(a, b, 16, 4, "ridge")
    assert max(sine(dec.h0, content), sine(dec.h1, axes @ phrasing[:, -4:])) < 1e-3
    np.testing.assert_allclose(dec.eigenvalues, 2 * values, rtol=1e-3)
    np.testing.assert_allclose(abs(dec.embed(a)), abs((a - x.mean(0)) @ content), atol=1e-2)
    np.testing.assert_allclose(dec.h0_energy(a, b), (((a - b) @ content) ** 2).sum(1), atol=1e-2)


def test_very_many_pairs_give_the_same_fits_by_their_own_route(monkeypatch):
    a, b = paired(2500, 10)
    a, b, negatives = a + 52, b + 50, paired(100, 10, 1)[0]
    choices = [Choice(name, 8, 2) for name in ("ridge", "cca", "contrastive")]
    usual = fit_choices(a, b, choices, negatives=negatives)
    monkeypatch.setattr("core_jax.sheaf.fit.MANY_PAIRS", 2000)
    monkeypatch.setattr("core_jax.sheaf.large.NUMBERS_AT_ONCE", 1)
    for got, want in zip(fit_choices(a, b, choices, negatives=negatives), usual, strict=True):
        assert max(sine(got.h0, want.h0), sine(got.h1, want.h1)) < 2e-3
        for name in ("eigenvalues", "mean", "variance_kept"):
            np.testing.assert_allclose(getattr(got, name), getattr(want, name), rtol=1e-3)


def test_very_many_pairs_are_fitted_as_accurately_as_by_scipy():
    a, b = paraphrase_like(5000, 96, 0)
    error = error_against_float64(a, b, 64, 10)
    assert error(core_jax.fit_sheaf(a, b, 64, 10)) < 5 * error(
        numpy_fit(covariance_axes, a, b, 64, 10)
    )


def test_group_sums_equal_the_listed_edges():
    rng = np.random.default_rng(0)
    groups = rng.integers(0, 12, 50)
    z = np.asarray(principal_axes(paired(50, 6)[0], 6).scores)
    pairs = np.array(list(combinations(range(50), 2)))
    joined = groups[pairs[:, 0]] == groups[pairs[:, 1]]
    (a, b), (c, d) = z[pairs[joined].T], z[pairs[~joined].T]
    with jax.default_matmul_precision("highest"):
        moments = jax.jit(group_moments)(z, groups)
    both = np.cov(np.c_[a, b].T, bias=True)
    expected = [(a - b).T @ (a - b) / len(a), (c - d).T @ (c - d) / len(c)]
    for got, want in zip(
        moments[1:], [*expected, both[:6, :6], both[6:, 6:], both[:6, 6:]], strict=True
    ):
        np.testing.assert_allclose(got, want, atol=0.03)


def test_groups_of_two_are_pairs():
    a, b = paired(200, 24)
    grouped = core_jax.fit_groups(np.r_[a, b], np.tile(np.arange(200) * 7, 2), 16, 4, "cca")
    pairs = core_jax.fit_sheaf(a, b, 16, 4, "cca")
    np.testing.assert_allclose(grouped.eigenvalues, pairs.eigenvalues, rtol=1e-2)


def test_the_learned_map_is_batched_and_its_h0_is_its_readout():
    a, b = np.stack([paired(100, 12)] * 2, 1)
    dec = core_jax.fit_sheaf(a, b, 12, 3, "learned", key=KEY)
    assert dec.h0.shape == (2, 12, 3) and (dec.rank == 12).all()
    readout = np.asarray(dec.axes[0]) @ np.asarray(dec.transform[0, :, :3])
    assert sine(dec.h0[0], readout) < 1e-2


@pytest.mark.parametrize("restriction", ["pca", "cca", "contrastive", "fisher"])
def test_singular_data_shows_in_the_rank(restriction):
    a, b = (np.tile(x[:8], (25, 1)) for x in paired(200, 24))
    assert core_jax.fit_sheaf(a, b, 16, 4, restriction).rank <= 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 25}, "allow k up to 24"),
        ({"k": 8, "m": 5}, "overlap"),
        ({"restriction": "svd"}, "Unknown restriction"),
        ({"k": 16, "m": 4, "restriction": "learned"}, "pass key"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        core_jax.fit_sheaf(*paired(200, 24), **options)


def test_rows_that_do_not_fill_their_blocks_count_once():
    a, b = paired(4099, 10)
    with jax.default_matmul_precision("highest"):  # as in every kernel that calls it
        found = principal_axes((a, b), 4)
    x = np.concatenate([a, b]).astype(float)
    np.testing.assert_allclose(found.coordinate_variances, x.var(0), rtol=2e-5)
    np.testing.assert_allclose(found.scores, (x - x.mean(0)) @ np.asarray(found.axes), atol=1e-4)
