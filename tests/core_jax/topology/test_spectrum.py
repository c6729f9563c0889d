import jax
import numpy as np
import pytest
from helpers import compilations

from bench.topology import CASES, neighbour_sheaf
from core_jax import topology as tp
from core_jax.topology.spectrum import _strips

N, K, COUNT = 120, 4, 12
KEY = jax.random.key(0)


def graph(kind="random"):
    """A ring, with a chord at every node unless kind is "ring"."""
    nodes = np.arange(N)
    ring = np.column_stack([nodes, np.roll(nodes, 1)])
    chords = np.random.default_rng(0).permutation(N).reshape(-1, 2)
    return tp.simplicial_complex(N, np.concatenate([ring, chords]) if kind == "random" else ring)


def maps(kind, base):
    rng = np.random.default_rng(1)
    shape = (len(base.edges), 2, K, K)
    frames = np.linalg.qr(rng.normal(size=(N, K, K)))[0][base.edges]
    sparse = (rng.random(len(base.edges)) < 0.2)[:, None, None, None]
    return {
        "general": rng.normal(size=shape),
        "tiny": 1e-4 * rng.normal(size=shape),
        "flat": frames,  # every eigenvalue comes K times
        "nearly flat": frames + 1e-3 * rng.normal(size=shape),
        "identity": np.broadcast_to(np.eye(K), shape),  # and rounding cannot mix the copies
        "mostly cut": frames * sparse,  # few distinct eigenvalues: the Krylov space closes up
        "zero": np.zeros(shape),
    }[kind]


def check(sheaf, count, which, tolerance=1e-5):
    found = tp.extreme_eigenpairs(sheaf, count, which, key=KEY, tolerance=tolerance)
    matrix = np.asarray(tp.laplacian(sheaf), np.float64)
    spectrum = np.linalg.eigvalsh(matrix)
    values, rows = np.asarray(found.values), np.asarray(found.vectors).reshape(count, -1)
    allowed = tolerance * spectrum[-1]
    assert found.converged
    assert 0.95 * spectrum[-1] <= found.norm <= 1.001 * spectrum[-1]
    expected = (spectrum if which == "smallest" else spectrum[::-1])[:count]
    np.testing.assert_allclose(values, expected, atol=2 * allowed, rtol=0)
    np.testing.assert_allclose(rows @ rows.T, np.eye(count), atol=2e-5)
    residuals = np.linalg.norm(rows @ matrix - values[:, None] * rows, axis=1)
    np.testing.assert_allclose(found.residuals, residuals, atol=allowed / 10, rtol=0)
    assert residuals.max() <= 1.1 * allowed


@pytest.mark.parametrize("which", ["smallest", "largest"])
@pytest.mark.parametrize(
    "kind", ["general", "tiny", "flat", "nearly flat", "identity", "mostly cut", "zero"]
)
def test_the_search_matches_a_dense_solve(kind, which):
    check(tp.cellular_sheaf(graph(), maps(kind, graph())), COUNT, which)


def test_a_constant_sheaf_repeats_the_scalar_spectrum():
    check(tp.constant_sheaf(graph("ring"), 3), 8, "smallest")


def test_float64_reaches_a_tighter_tolerance():
    with jax.enable_x64(True):
        check(tp.cellular_sheaf(graph(), maps("general", graph())), 3, "largest", 1e-11)


def test_an_unfinished_search_says_so_and_a_second_one_compiles_nothing():
    sheaf = tp.cellular_sheaf(graph(), maps("general", graph()))
    found = tp.extreme_eigenpairs(sheaf, COUNT, key=KEY, max_restarts=1)
    assert not found.converged
    assert np.max(np.asarray(found.residuals)) > 1e-5 * found.norm
    with compilations() as events:
        tp.extreme_eigenpairs(sheaf, COUNT, key=KEY, max_restarts=1)
    assert not events


def test_a_hub_keeps_memory_linear():
    star = tp.simplicial_complex(1001, [(0, i) for i in range(1, 1001)])
    assert _strips(tp.constant_sheaf(star), 1).blocks.size < 5 * len(star.edges)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"count": 0}, "count must lie"),
        ({"count": 1, "which": "middle"}, "Unknown end"),
        ({"count": 1, "tolerance": 0}, "must be positive"),
        ({"count": 50_000}, "is the most"),
    ],
)
def test_refusals(options, message):
    sheaf = tp.constant_sheaf(tp.simplicial_complex(100_000, [(0, 1)]))
    with pytest.raises(ValueError, match=message):
        tp.extreme_eigenpairs(sheaf, key=KEY, **options)


@pytest.mark.gpu
def test_a_large_sheaf_converges_on_a_gpu():
    """Its eigenvectors are localised, so long float32 sums lose their small terms."""
    dimension, noise, which = CASES["random-smallest"]
    sheaf = neighbour_sheaf(10_000, dimension, noise, 0)
    assert tp.extreme_eigenpairs(sheaf, 20, which, key=KEY).converged
