import jax
import numpy as np
import pytest

import core_jax

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("noise", "bounds"), [(np.r_[[0.1] * 3, [1] * 24, [5] * 3], (0.9, 1)), (1, (0.03, 0.2))]
)
def test_planted_subspaces_are_stable_and_noise_is_not(noise, bounds):
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(400, 30)) + rng.normal(size=(2, 400, 30)) * noise
    fits = core_jax.disjoint_fits(a, b, key=KEY, size=200, k=30, m=3)
    overlaps = np.array([core_jax.overlap(u[:, 0], u[:, 1]).mean() for u in (fits.h0, fits.h1)])
    assert bounds[0] < overlaps.min() and overlaps.max() < bounds[1]


@pytest.mark.parametrize(("d", "restriction"), [(200, "pca"), (200, "cca"), (20, "ridge")])
def test_refits_equal_fresh_fits(d, restriction):
    rng = np.random.default_rng(0)
    a, b = np.float32(rng.normal(size=(60, d)) + rng.normal(size=(2, 60, d)))
    subsets = rng.integers(0, 60, (3, 50))
    refits = core_jax.refit_eigenvalues(a, b, subsets, k=8, restriction=restriction)
    fresh = core_jax.fit_sheaf(a[subsets], b[subsets], 8, 2, restriction)
    np.testing.assert_allclose(refits, fresh.eigenvalues, rtol=5e-3)


def test_spectrum_intervals_cover_the_typical_spectrum():
    rng, found = np.random.default_rng(0), []
    scales = np.geomspace(4, 0.3, 20)
    for key in jax.random.split(KEY, 200):
        a, b = np.float32((rng.normal(size=(100, 20)) + rng.normal(size=(2, 100, 20))) * scales)
        dec = core_jax.fit_sheaf(a, b, 12, 2)
        found.append(jax.device_get(core_jax.spectrum_intervals(dec, a, b, key=key)))
    for pick in (lambda s: s.gap, lambda s: s.top_share, lambda s: s.eigenvalues[-1]):
        estimate, low, high = np.array([list(vars(pick(s)).values()) for s in found]).T
        typical = np.median(estimate)
        assert 0.92 <= np.mean((low <= typical) & (typical <= high)) <= 0.98
