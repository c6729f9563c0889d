import gudhi
import jax
import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes, subspace_angles
from scipy.spatial.distance import pdist
from scipy.stats import ortho_group

from core_jax import topology as tp
from core_jax.topology import nulls
from core_jax.topology.matching import check_kernel
from core_jax.topology.persistence import persistence_of_each
from core_jax.topology.transport import shuffled_holonomy, weakest_link

LEVELS = (5, 10, 20, 30, 50, 100)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize("seed", range(3))
def test_bars_give_the_cohomology_of_each_rips_complex(seed):
    x = normal(21, 5, seed=seed)  # 210 pairs
    x[1] = x[0]
    sheaves = [tp.constant_sheaf(tp.rips_complex(x, p), 8) for p in LEVELS]
    assert sheaves[-1].base.counts == (21, 210, 1330)
    h1 = [tp.cohomology(sheaf).dimensions[1] for sheaf in sheaves]
    assert any(h1)
    assert h1 == list(8 * tp.rips_persistence(x, LEVELS).betti)


def test_shortcuts_and_similarities_leave_the_diagram_unchanged():
    x = normal(40, 4)
    rips = gudhi.RipsComplex(points=x / np.sqrt(pdist(x, "sqeuclidean").mean()))
    tree = rips.create_simplex_tree(max_dimension=2)
    tree.compute_persistence()
    bars = tp.rips_persistence(7 * x @ ortho_group.rvs(4, random_state=0) + 3).bars
    expected = tree.persistence_intervals_in_dimension(1)
    np.testing.assert_allclose(np.sort(bars, axis=0), np.sort(expected, axis=0), rtol=1e-6)


def against_matched(x, seed=0):
    cloud = nulls.principal_cloud(x.astype("f4"), 3)
    drawn = np.asarray(nulls.matched_clouds(jax.random.key(seed), cloud, 39))
    np.testing.assert_allclose(np.cov(drawn[0].T), np.cov(np.asarray(cloud).T), atol=1e-4)
    totals = [draw.total for draw in persistence_of_each(drawn, ())]
    return nulls.ratio_to_null(tp.rips_persistence(cloud).total, totals)


def test_a_planted_circle_beats_the_matched_null():
    angles = np.linspace(0, 2 * np.pi, 30, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], 1) @ np.eye(2, 6)
    assert against_matched(circle + 0.02 * normal(30, 6)).low > 1


def test_stretched_gaussians_do_not():
    ratios = [against_matched(normal(30, 6, seed=s) * np.arange(1, 7), s) for s in range(30)]
    assert sum(float(r.low) > 1 or float(r.high) < 1 for r in ratios) <= 4  # 1.5 expected


def test_the_interval_uses_the_ranks_of_an_exact_test():
    ratio = nulls.ratio_to_null(40.0, list(range(1, 80)))
    np.testing.assert_allclose([ratio.estimate, ratio.low, ratio.high], [1, 40 / 78, 20], 1e-6)


def test_holonomy_matches_scipy_and_ignores_each_stops_basis():
    clouds = normal(50, 1, 4) + normal(50, 3, 4, seed=1)
    stops = (clouds - clouds.mean(0)).swapaxes(0, 1)
    steps = [orthogonal_procrustes(stops[i], stops[(i + 1) % 3])[0] for i in range(3)]
    expected = np.linalg.norm(np.eye(4) - np.linalg.multi_dot(steps))
    np.testing.assert_allclose(tp.procrustes(stops[0], stops[1]), steps[0].T, atol=1e-5)
    rotated = np.einsum("nsi,sij->nsj", clouds, ortho_group.rvs(4, 3, random_state=0))
    negated = clouds * np.where(np.eye(3, 4), -1, 1)
    angle = max(subspace_angles(stops[i - 1], stops[i]).max() for i in range(3))
    for same in (clouds, rotated, negated):
        assert float(weakest_link(same)) == pytest.approx(np.cos(angle), abs=1e-5)
        assert float(tp.loop_holonomy(same)) == pytest.approx(expected, abs=1e-5)


def test_a_flat_connection_gives_zero_and_shuffling_gives_chance():
    flat = np.einsum("ni,sij->nsj", normal(50, 4), ortho_group.rvs(4, 3, random_state=0))
    assert tp.loop_holonomy(flat) < 1e-5
    rng = np.random.default_rng(0)
    shuffles = (np.stack([rng.permutation(x) for x in flat.swapaxes(0, 1)], 1) for _ in range(500))
    expected = np.mean([float(tp.loop_holonomy(clouds)) for clouds in shuffles])
    drawn = np.asarray(shuffled_holonomy(flat, jax.random.key(0), 500))
    assert drawn.mean() == pytest.approx(expected, abs=0.08)


def test_holonomy_of_a_known_turn():
    turn = np.array([[np.cos(0.2), -np.sin(0.2)], [np.sin(0.2), np.cos(0.2)]])
    assert float(tp.holonomy(np.stack([turn] * 3))) == pytest.approx(8**0.5 * np.sin(0.3), 1e-5)


def test_the_kernel_check_tells_forced_directions_from_planted_ones():
    a, noise = normal(30, 16), normal(30, 16, seed=1)
    forced = check_kernel(a, a + noise, 16)
    planted = check_kernel(a, a + noise * (np.arange(16) < 7), 16)
    assert (forced[:3], planted[:3]) == ((6, 6, 6), (9, 9, 6))
    assert max(forced.sine, forced.residual, planted.sine, planted.residual) < 1e-9
    assert forced.held_out_share > 0.2
    assert planted.held_out_share < 1e-12


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.rips_persistence(np.zeros((501, 2))), "at most 500 points"),
        (lambda: tp.rips_persistence(np.ones((5, 2))), "no scale"),
        (lambda: tp.rips_persistence(np.full((5, 2), np.inf)), "inf or NaN"),
        (lambda: tp.procrustes(np.ones((3, 4)), np.ones((3, 4))), "n > k"),
        (lambda: nulls.principal_cloud(normal(30, 6) * [1, 1, 0, 0, 0, 0], 3), "fewer than k"),
        (lambda: nulls.ratio_to_null(1, [1] * 38), "39 or more"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
