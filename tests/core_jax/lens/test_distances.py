from itertools import product

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist

from core_jax import gromov_hausdorff, wasserstein
from core_jax.lens.wasserstein import condition_test, split_distances

KEY = jax.random.key(0)


def distortion(dx, dy, pairs):
    i, j = np.transpose(pairs)
    return np.abs(dx[np.ix_(i, i)] - dy[np.ix_(j, j)]).max()


@pytest.mark.parametrize(("n", "m"), [(30, 30), (30, 20), (41, 37)])
def test_wasserstein_matches_pot(n, m):
    ot, rng = pytest.importorskip("ot"), np.random.default_rng(0)
    x, y = 1000 + rng.normal(size=(n, 8)), 1000.5 + rng.normal(size=(m, 8))
    assert wasserstein(x, y) == pytest.approx(ot.emd2([], [], cdist(x, y)), 1e-7)


def test_wasserstein_of_a_shift_is_its_length():
    x = np.random.default_rng(0).normal(size=(30, 8))
    assert wasserstein(x, x[::-1]) < 1e-6
    assert wasserstein(x, x + 2) == pytest.approx(2 * 8**0.5)
    assert split_distances(x, [np.arange(29)])[0] == pytest.approx(wasserstein(x[:14], x[14:28]))


def test_the_condition_test_finds_a_shift_and_not_noise():
    x, first = np.random.default_rng(0).normal(size=(30, 8)), np.arange(30) < 12
    for shift, found in ((0, False), (2, True)):
        distance, draws = condition_test(x + shift * first[:, None], first, ~first, key=KEY)
        assert (distance > np.quantile(draws, 0.95)) == found


def test_bounds_enclose_brute_force():
    rng, exact_uppers = np.random.default_rng(0), 0
    maps = product(product(range(3), repeat=4), product(range(4), repeat=3))
    i, j = np.array([([0, 1, 2, 3, *g], [*f, 0, 1, 2]) for f, g in maps]).transpose(1, 0, 2)
    for _ in range(20):
        dx, dy = (cdist(p, p) for p in (rng.normal(size=(4, 2)), rng.normal(size=(3, 2))))
        gaps = np.abs(dx[i[:, :, None], i[:, None]] - dy[j[:, :, None], j[:, None]])
        exact, bounds = gaps.max((1, 2)).min() / 2, gromov_hausdorff(dx, dy, key=KEY)
        assert bounds.lower - 1e-6 <= exact <= bounds.upper + 1e-6
        assert bounds.upper == pytest.approx(distortion(dx, dy, bounds.correspondence) / 2, 1e-5)
        assert [set(side) for side in bounds.correspondence.T] == [{0, 1, 2, 3}, {0, 1, 2}]
        exact_uppers += bounds.upper < exact + 1e-5
    assert exact_uppers >= 18


def test_the_pruned_lower_bound_is_the_full_one_and_an_isometry_is_found():
    rng = np.random.default_rng(0)
    dx, dy = (cdist(p, p) for p in rng.normal(size=(2, 40, 3)))
    gaps = np.abs(dx[:, None, :, None] - dy[None, :, None, :])
    hausdorff = np.maximum(gaps.min(2).max(2), gaps.min(3).max(2))
    lower = max(hausdorff.min(0).max(), hausdorff.min(1).max()) / 2
    assert gromov_hausdorff(dx, dy, key=KEY).lower == pytest.approx(lower, 1e-5)
    order = rng.permutation(40)
    assert gromov_hausdorff(dx, dx[np.ix_(order, order)], key=KEY).upper == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: wasserstein(np.ones((3, 2)), np.ones((3, 4))), "one width"),
        (lambda: wasserstein(np.full((30, 8), np.nan), np.ones((30, 8))), "NaN"),
        (lambda: gromov_hausdorff(np.ones((3, 2)), np.zeros((2, 2)), key=KEY), "square"),
        (lambda: gromov_hausdorff(np.zeros((2, 2)), np.ones((2, 2)), key=KEY), "dy must"),
    ],
)
def test_bad_arrays_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
