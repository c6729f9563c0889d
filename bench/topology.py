"""The 20 extreme eigenpairs of a sheaf Laplacian, against SciPy's sparse solvers."""

import sys
import warnings
from functools import partial

import jax
import numpy as np
from scipy.sparse import diags_array, eye_array
from scipy.sparse.linalg import LinearOperator, eigsh, lobpcg, splu
from scipy.spatial import KDTree

from bench.harness import OURS, Contender, arguments, compare, report
from core_jax.topology import connection_sheaf, extreme_eigenpairs, simplicial_complex

COUNT, STALK, NEIGHBOURS, TOLERANCE = 20, 8, 7, 1e-5
# The dimension of the points, the noise in the transports, and the end of the spectrum.
CASES = {
    "random-smallest": (8, 100.0, "smallest"),
    "random-largest": (8, 100.0, "largest"),
    "aligned-smallest": (8, 0.1, "smallest"),
    "planar-smallest": (2, 0.1, "smallest"),
}


def neighbour_sheaf(nodes, dimension, noise, seed):
    """Orthogonal transports on a nearest-neighbour graph: the identity, disturbed by `noise`."""
    rng = np.random.default_rng(seed)
    points = rng.normal(size=(nodes, dimension))
    nearest = KDTree(points).query(points, NEIGHBOURS + 1)[1][:, 1:]
    edges = np.column_stack([np.arange(nodes).repeat(NEIGHBOURS), nearest.ravel()])
    edges = np.unique(np.sort(edges), axis=0)
    u, _, vt = np.linalg.svd(np.eye(STALK) + noise * rng.normal(size=(len(edges), STALK, STALK)))
    return connection_sheaf(simplicial_complex(nodes, edges), u @ vt)


def scipy_solvers(matrix, which, norm, planar, thorough):
    """Each returns (values, columns). Assembly, the shift and the preconditioner are not timed."""
    size, rng = matrix.shape[0], np.random.default_rng(0)
    # Float32 blocks give SciPy its fastest product.
    blocks = matrix.astype(np.float32).tobsr((STALK, STALK))
    # ARPACK's tolerance is relative to each eigenvalue, which would hold small ones to far more
    # than we ask of ourselves. After this shift all the wanted ones lie near ‖L‖.
    shift = norm if which == "smallest" else 0
    shifted = (matrix + shift * eye_array(size)).astype(np.float32).tobsr((STALK, STALK))
    start = rng.normal(size=(size, COUNT + 4)).astype(np.float32)

    def arpack(ncv):
        end = "SA" if which == "smallest" else "LA"
        values, vectors = eigsh(shifted, COUNT, which=end, ncv=ncv, tol=TOLERANCE, v0=start[:, 0])
        return values - shift, vectors

    def block_solver():
        jacobi = diags_array(1 / blocks.diagonal()) if which == "smallest" else None
        options = {"tol": TOLERANCE * norm, "maxiter": 500, "largest": which == "largest"}
        with warnings.catch_warnings(action="ignore"):  # the residual is shown instead
            values, vectors = lobpcg(blocks, start.copy(), M=jacobi, **options)
        return values[:COUNT], vectors[:, :COUNT]

    def shift_invert():
        options = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
        factors = splu(by_column, "MMD_AT_PLUS_A", **options)
        inverse = LinearOperator(matrix.shape, factors.solve, dtype=np.float32)
        return eigsh(blocks, COUNT, sigma=0, OPinv=inverse, tol=TOLERANCE, v0=start[:, 0])

    fastest = () if planar else (60,) if which == "smallest" else (41,)  # as --thorough shows
    solvers = {
        f"eigsh, ncv {n}": partial(arpack, n) for n in ((41, 60, 90) if thorough else fastest)
    }
    if thorough:
        solvers["lobpcg"] = block_solver
    if planar:  # elsewhere the factors fill in toward a dense matrix
        by_column = blocks.tocsc()
        solvers["eigsh, shift-invert"] = shift_invert
    return {name: Contender(run, warm_up=lambda: None) for name, run in solvers.items()}


def measure(case, nodes, options):
    dimension, noise, which = CASES[case]
    sheaf = neighbour_sheaf(nodes, dimension, noise, options.seed)
    d0 = sheaf.d0.matrix()
    matrix = d0.T @ d0
    norm = float(eigsh(matrix, 1, which="LA", tol=1e-3)[0][0])
    answers = []

    def ours():
        key = jax.random.key(options.seed)
        found = extreme_eigenpairs(sheaf, COUNT, which, key=key, tolerance=TOLERANCE)
        if not found.converged:
            raise SystemExit(f"{case}: the search did not converge.")
        return np.asarray(found.values), np.asarray(found.vectors).reshape(COUNT, -1).T

    def residual(pairs):
        values, vectors = pairs
        answers.append(np.sort(values))
        if np.abs(answers[-1] - answers[0]).max() > 2 * TOLERANCE * norm:
            print(f"{case}: solver {len(answers)} found other eigenvalues.", file=sys.stderr)
        return np.linalg.norm(matrix @ vectors - vectors * values, axis=0).max() / norm

    peers = scipy_solvers(matrix, which, norm, dimension == 2, options.thorough)
    label = f"{case}, {len(sheaf.base.edges):,} edges"
    return compare(label, {OURS: ours, **peers}, residual, options.repeats)


def main(argv=None):
    parser = arguments(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--nodes", nargs="+", type=int, default=[10_000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--thorough", action="store_true", help="add lobpcg and other basis sizes")
    options = parser.parse_args(argv)
    rows = [r for c in options.cases for n in options.nodes for r in measure(c, n, options)]
    report(rows, "residual ÷ ‖L‖", options.json)


if __name__ == "__main__":
    main()
