from itertools import combinations

import gudhi
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import ortho_group

from core_jax import fit_sheaf
from core_jax import topology as tp

seeds = st.integers(0, 2**31)


def surface(triangles):
    edges = sorted({e for t in triangles for e in combinations(sorted(t), 2)})
    return tp.simplicial_complex(np.max(triangles) + 1, edges, triangles)


def cycle(n):
    return tp.simplicial_complex(n, [(i, (i + 1) % n) for i in range(n)])


def torus(n=4):
    def at(i, j):
        return i % n * n + j % n

    steps = ((0, 1), (1, 0))
    cells = np.ndindex(n, n)
    return surface(
        [(at(i, j), at(i + a, j + b), at(i + 1, j + 1)) for i, j in cells for a, b in steps]
    )


def random_complex(rng, n=9):
    """With random orientations, and some triangles left hollow."""
    edges = [e for e in combinations(range(n), 2) if rng.random() < 0.45]
    cliques = [t for t in combinations(range(n), 3) if set(combinations(t, 2)) <= set(edges)]
    triangles = [rng.permutation(t) for t in cliques if rng.random() < 0.7]
    return tp.simplicial_complex(n, [rng.permutation(e) for e in edges], triangles)


def rebased(sheaf, rng):
    """The same sheaf after a random invertible change of basis in every stalk."""

    def bases(count, k):
        rotations = np.linalg.qr(rng.normal(size=(count, k, k)))[0]
        return rotations * rng.uniform(0.5, 2, (count, 1, k))

    base = sheaf.base
    nodes, edges, triangles = map(bases, base.counts, sheaf.stalks)
    lower = np.asarray(sheaf.d0.blocks) * np.array([-1, 1])[:, None, None]
    upper = np.asarray(sheaf.d1.blocks) * base.side_signs[..., None, None]
    lower = edges[:, None] @ lower @ np.linalg.inv(nodes)[base.edges]
    upper = triangles[:, None] @ upper @ np.linalg.inv(edges)[base.sides]
    return tp.cellular_sheaf(base, lower.astype("f4"), upper.astype("f4"))


def projections(base, sizes):
    """Each map keeps the first coordinates, so the stalks can differ in size."""
    maps = (np.eye(sizes[1], sizes[0], dtype="f4"), np.eye(sizes[2], sizes[1], dtype="f4"))
    lower, upper = (np.tile(maps[i], (base.counts[i + 1], i + 2, 1, 1)) for i in range(2))
    return tp.cellular_sheaf(base, lower, upper)


FAN = [(0, i, i % 5 + 1) for i in range(1, 6)]
PROJECTIVE_PLANE = [*FAN, (1, 2, 4), (2, 3, 5), (3, 4, 1), (4, 5, 2), (5, 1, 3)]


@pytest.mark.parametrize(
    ("base", "betti"),
    [
        (cycle(7), (1, 1, 0)),
        (surface(FAN), (1, 0, 0)),
        (surface(list(combinations(range(4), 3))), (1, 0, 1)),
        (torus(), (1, 2, 1)),
        (surface(PROJECTIVE_PLANE), (1, 0, 0)),
        (tp.simplicial_complex(3, []), (3, 0, 0)),
        (tp.simplicial_complex(2, [(0, 1), (0, 1), (1, 1)]), (1, 2, 0)),
    ],
    ids=["circle", "disc", "sphere", "torus", "projective plane", "points", "multigraph"],
)
def test_known_spaces(base, betti):
    for sheaf in (tp.constant_sheaf(base, 3), projections(base, (3, 3, 3))):
        found = tp.cohomology(sheaf)
        assert found.dimensions == tuple(3 * b for b in betti)
        for degree in (0, 1):
            basis, matrix = np.asarray(found.basis(degree)), np.asarray(tp.laplacian(sheaf, degree))
            assert basis.shape == (3 * betti[degree], base.counts[degree], 3)
            rows = basis.reshape(len(basis), len(matrix))
            np.testing.assert_allclose(rows @ rows.T, np.eye(len(rows)), atol=1e-6)
            np.testing.assert_allclose(rows @ matrix, 0, atol=1e-6)


def test_a_moebius_twist_leaves_no_cohomology():
    transports = np.ones((8, 1, 1))
    transports[3] = -1
    found = tp.cohomology(tp.connection_sheaf(cycle(8), transports))
    assert found.dimensions == (0, 0, 0)
    assert found.margin == pytest.approx(np.tan(np.pi / 16))  # sin(π/2n) over cos(π/2n)


def test_the_constant_sheaf_is_solved_once_whatever_its_stalk():
    assert tp.cohomology(tp.constant_sheaf(torus(), 10**6)).dimensions == (10**6, 2 * 10**6, 10**6)


@given(seeds)
def test_betti_numbers_match_gudhi(seed):
    base, tree = random_complex(np.random.default_rng(seed)), gudhi.SimplexTree()
    for cell in (*np.arange(base.n_nodes)[:, None], *base.edges, *base.triangles):
        tree.insert(cell.tolist())
    tree.compute_persistence(persistence_dim_max=True)
    assert tp.cohomology(tp.constant_sheaf(base)).dimensions == (*tree.betti_numbers(), 0, 0)[:3]


@given(seeds, st.tuples(*[st.integers(1, 3)] * 3))
def test_euler_characteristic_and_invariance_under_stalk_bases(seed, sizes):
    rng = np.random.default_rng(seed)
    sheaf = projections(random_complex(rng), sizes)
    dimensions = tp.cohomology(sheaf).dimensions
    assert np.dot(dimensions, (1, -1, 1)) == np.multiply(sheaf.base.counts, sizes) @ (1, -1, 1)
    assert tp.cohomology(rebased(sheaf, rng)).dimensions == dimensions


def test_only_a_flat_connection_extends_over_triangles():
    base = random_complex(np.random.default_rng(1))
    frames = ortho_group.rvs(3, base.n_nodes, random_state=0)
    flat = frames[base.edges[:, 1]] @ frames[base.edges[:, 0]].mT
    expected = tp.cohomology(tp.constant_sheaf(base, 3)).dimensions
    assert tp.cohomology(tp.connection_sheaf(base, flat)).dimensions == expected
    flat[base.sides[0, 1]] *= -1
    with pytest.raises(ValueError, match="δ¹δ⁰ ≠ 0 on triangle"):
        tp.connection_sheaf(base, flat)


@pytest.mark.parametrize("general", [False, True])
def test_the_hodge_split_recovers_planted_parts(general):
    rng, base = np.random.default_rng(0), torus()
    sheaf = rebased(projections(base, (2, 2, 2)), rng) if general else tp.constant_sheaf(base, 2)
    exact = sheaf.d0(rng.normal(size=(16, 2)))
    harmonic = np.tensordot(rng.normal(size=4), tp.cohomology(sheaf).basis(1), 1)
    coexact = sheaf.d1.adjoint(rng.normal(size=(32, 2)))
    split = tp.hodge_split(sheaf, exact + harmonic + coexact)
    np.testing.assert_allclose(split, [exact, harmonic, coexact], atol=2e-4)
    np.testing.assert_allclose(sheaf.d1(exact), 0, atol=1e-5)


@pytest.mark.parametrize("restriction", ["pca", "cca"])
def test_the_small_laplacian_is_the_general_one_on_a_matching_graph(restriction):
    rng, n, d, k = np.random.default_rng(0), 30, 10, 6
    a = rng.normal(size=(n, d))
    b = a + rng.normal(size=(n, d)) * np.linspace(0.2, 1, d)
    dec, x = fit_sheaf(a, b, k, 2, restriction), np.concatenate([a, b])
    matching = tp.simplicial_complex(2 * n, [(i, n + i) for i in range(n)])
    p, vectors = np.asarray(dec.axes) @ np.asarray(dec.transform), np.asarray(dec.eigenvectors)
    sheaf = tp.cellular_sheaf(matching, np.tile(p.T, (n, 2, 1, 1)))
    delta = np.asarray(sheaf.d0(x))
    small = vectors * np.asarray(dec.eigenvalues) @ vectors.T
    np.testing.assert_allclose(delta.T @ delta / n, small, atol=1e-5)
    assert tp.cohomology(sheaf).dimensions == (2 * n * d - n * k, 0, 0)
    # Each eigenvalue is the general energy of the sheaf that keeps only its own direction.
    for value, direction in zip(np.asarray(dec.eigenvalues), (p @ vectors).T, strict=True):
        matrix = tp.laplacian(tp.cellular_sheaf(matching, np.tile(direction, (n, 2, 1, 1))))
        assert x.ravel() @ np.asarray(matrix) @ x.ravel() / n == pytest.approx(value, rel=1e-4)


def test_float64_maps_resolve_a_twist_below_float32():
    transports = np.tile(np.eye(2), (5, 1, 1))
    transports[0] = [[1, -1e-8], [1e-8, 1]]
    assert tp.cohomology(tp.connection_sheaf(cycle(5), transports)).dimensions == (2, 2, 0)
    with jax.enable_x64(True):
        assert tp.cohomology(tp.connection_sheaf(cycle(5), transports)).dimensions == (0, 0, 0)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: tp.simplicial_complex(10**7, []), "5,000,000 is the most"),
        (lambda: tp.rips_complex(np.arange(400)[:, None], 100), "lower the percentile"),
        (lambda: tp.cohomology(tp.constant_sheaf(cycle(5000))), "dense matrix of 5,000"),
        (lambda: tp.laplacian(tp.constant_sheaf(cycle(5), 1000)), "use extreme_eigenpairs"),
        (lambda: tp.simplicial_complex(3, [(0, 3)]), "from 0 to 2"),
        (lambda: tp.simplicial_complex(3, [(0.5, 1)]), "integers"),
        (lambda: tp.simplicial_complex(3, [(0, 1), (1, 2)], [(0, 1, 2)]), "exactly once"),
        (lambda: tp.cellular_sheaf(torus(), np.ones((48, 2, 1, 1))), "give triangle_maps"),
        (lambda: tp.cellular_sheaf(cycle(3), np.ones((3, 1, 1))), r"must be \(3, 2,"),
        (lambda: tp.cellular_sheaf(cycle(3), np.full((3, 2, 1, 1), np.nan)), "finite"),
        (lambda: tp.connection_sheaf(cycle(3), np.full((3, 1, 1), 2)), "orthogonal"),
        (lambda: tp.hodge_split(tp.constant_sheaf(cycle(3)), np.ones(3)), r"shape \(3, 1\)"),
        (lambda: tp.constant_sheaf(cycle(3)).d0(np.ones((2, 1))), "3 stalks"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()
