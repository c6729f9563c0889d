"""Each statistic against an independent oracle, and under its invariances."""

import re
from itertools import permutations

import jax
import numpy as np
import pytest
from scipy.linalg import eigh, subspace_angles

from core_jax.lens import angles, edges, fisher, symmetry
from core_jax.lens.nulls import random_heads
from core_jax.lens.writes import isometric

KEY = jax.random.key(0)


@pytest.fixture
def normal():
    rng = np.random.default_rng(0)
    return lambda *shape: rng.standard_normal(shape).astype(np.float32)


@pytest.mark.parametrize(("r", "s"), [(1, 1), (3, 5)])
def test_angles_match_scipy(normal, r, s):
    u, v = normal(6, 20, r), normal(6, 20, s)
    expected = [subspace_angles(a.astype(float), b)[::-1] for a, b in zip(u, v, strict=True)]
    np.testing.assert_allclose(angles.principal_angles(u, v), expected, atol=1e-5)


def test_a_tiny_angle_keeps_its_digits():
    u = np.eye(5, 2, dtype=np.float32)
    v = u.copy()
    v[4, 1] = 1e-5
    np.testing.assert_allclose(angles.principal_angles(u, v), [0, 1e-5], atol=1e-8)


def test_class_angles_and_spread_match_numpy(normal):
    classes = np.array([0, 1, 2, 2] * 10)
    x = normal(40, 50) + 2 * normal(3, 50)[classes]
    found = angles.separation(x, classes, key=KEY, rank=2, n_draws=19)
    bases = [np.linalg.svd(x[:20][classes[:20] == c].astype(float))[2][:2].T for c in range(3)]
    pairs = [subspace_angles(bases[a], bases[b])[::-1] for a, b in ((0, 1), (0, 2), (1, 2))]
    own = [subspace_angles(bases[c], p[:, None]) for p, c in zip(x[20:], classes[20:], strict=True)]
    np.testing.assert_allclose(found.angles, pairs, atol=1e-3)
    assert found.spread.estimate == pytest.approx(np.sqrt(np.mean(np.square(own))), abs=1e-4)


def test_iterated_refits_match_the_svd(normal):
    x, members = normal(40, 50) / np.arange(1, 51) ** 0.5, np.eye(2)[np.arange(40) % 2]
    orders = normal(7, 20).argsort(1)
    for order, found in zip(orders, angles.permuted_angles(x, members, orders, 2), strict=True):
        bases = [np.linalg.svd(x[:20][order % 2 == c])[2][:2].T for c in range(2)]
        assert found == pytest.approx(subspace_angles(*bases).mean(), abs=1e-3)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only the CPU can hang")
def test_no_kernel_makes_a_batched_lapack_call(normal):
    """Two at once hang XLA on two cores."""
    x, members = normal(40, 12), np.eye(3, dtype=np.float32)[np.arange(40) % 3]
    for lowered in (
        angles.permuted_angles.lower(x, members, normal(7, 20).argsort(1), 2),
        angles._resampled.lower(x, members, KEY, 2, 7),
        angles._split_half.lower(x, members, KEY, 2, 7),
        fisher.curvature.lower(x, normal(40, 2, 12), members, key=KEY),
        isometric.lower(normal(40, 2, 3, 4), normal(2, 3, 4, 12), normal(40, 1, 12)),
    ):
        batch_axes = re.findall(r'num_batch_dims = "(\d+)"', lowered.as_text())
        assert set(batch_axes) == {"0"}


@pytest.mark.parametrize("d", [12, 90])
def test_curvature_matches_a_dense_computation(normal, d):
    x, factors = normal(40, d), normal(40, 2, d) * np.linspace(3, 0.1, d, dtype=np.float32)
    y = x[:, :1] + normal(40, 1)
    found = fisher.curvature(x, factors, y, key=KEY, n_permutations=19)
    fitted, held_out = (np.einsum("npi,npj->ij", g, g) / 20 for g in np.split(factors, 2))
    values, axes = (part[..., ::-1] for part in np.linalg.eigh(fitted.astype(float)))
    design = np.c_[np.ones(40), x @ axes[:, :3]]
    residual = y[20:] - design[20:] @ np.linalg.lstsq(design[:20], y[:20])[0]
    r2 = 1 - (residual**2).sum() / ((y[20:] - y[:20].mean()) ** 2).sum()
    anisotropy = axes[:, 0] @ held_out @ axes[:, 0] / (held_out.trace() / d)
    np.testing.assert_allclose(found.ellipsoid.values, values[:40], rtol=2e-3)
    assert found.r2.estimate == pytest.approx(r2, abs=1e-4)
    assert found.anisotropy.estimate == pytest.approx(anisotropy, rel=1e-4)
    assert found.literal_ratio == pytest.approx(values[0] / values[-1] if d < 40 else np.inf, 2e-3)


def test_consistency_matches_ridge_cca_as_a_generalised_eigenproblem(normal):
    shared = normal(80, 2)
    sites = [shared @ normal(2, d) + normal(80, d) + 5 for d in (6, 9)]
    a, b = (x.astype(float) - x[:40].mean(0) for x in sites)
    caa, cbb, cab = a[:40].T @ a[:40], b[:40].T @ b[:40], a[:40].T @ b[:40]
    caa, cbb = (c + edges.RIDGE * c.trace() / len(c) * np.eye(len(c)) for c in (caa, cbb))
    left = eigh(cab @ np.linalg.solve(cbb, cab.T), caa)[1][:, -2:]
    a, b = (x[40:] / x[:40].std(0) for x in (a @ left, b @ np.linalg.solve(cbb, cab.T @ left)))
    expected = 1 - ((a - b) ** 2).sum() / (a**2 + b**2).sum()
    pair = np.array([[0, 1]])
    assert edges.consistency(*edges.restrict(sites, pair, 2))[0] == pytest.approx(expected, 1e-4)
    constant = np.float32(3.3) + 1e-7 * sites[1]
    assert edges.consistency(*edges.restrict([sites[0], constant], pair, 2))[0] == 0


def test_the_group_error_is_the_rms_over_every_permutation(normal):
    maps = np.asarray(symmetry.token_maps(normal(4, 3), normal(3, 5), normal(4, 5)))
    group = np.eye(4, dtype=np.float32)[list(permutations(range(4)))]
    each = np.linalg.norm(maps @ group - group @ maps, axis=(1, 2)) / np.linalg.norm(maps)
    errors = symmetry.permutation_errors(maps)
    np.testing.assert_allclose(symmetry.equivariance_error(maps, group, group), each, atol=1e-6)
    assert errors.group == pytest.approx(np.sqrt((each**2).mean()), 1e-5)
    assert errors.swap == pytest.approx(each[6], 1e-5)  # (1, 0, 2, 3)


def test_random_circuits_are_uniform_and_never_repeat_a_head():
    drawn = random_heads(KEY, np.array([0, 0, 2]), np.array([1, 3, 1]), 4, 2000)
    assert drawn[0].tolist() == [1, 3, 1]
    assert (drawn[:, 0] != drawn[:, 1]).all()
    np.testing.assert_allclose(np.bincount(drawn[:, 2]) / 2000, 0.25, atol=0.03)
