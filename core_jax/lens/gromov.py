"""Across models: bounds on the Gromov–Hausdorff distance, whose exact value is NP-hard."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.lens.wasserstein import distances
from core_jax.lens.writes import Writes
from core_jax.numerics import as_float, kernel
from core_jax.stats.resampling import permutations

Metric = Float[Array, "n n"]
Map = Int[Array, " points"]

# Sharpness of the smoothed maximum, one sweep each. e⁷² is near the largest float32.
SHARPNESS = (4, 8, 12, 18, 26, 36, 48, 60, 72, 72, 72)
CANDIDATES = 8


class Bounds(NamedTuple):
    lower: Float[Array, ""]
    upper: Float[Array, ""]  # half the distortion of `correspondence`
    correspondence: Int[np.ndarray, "pairs 2"]  # (point of X, point of Y); covers both


class Agreement(NamedTuple):
    """The RMS difference of same-prompt distances, with each space at an RMS distance of 1."""

    observed: Float[Array, ""]
    shuffled: Float[Array, " draws"]


@kernel()
def metric(x: Float[Array, "n d"]) -> Metric:
    """Euclidean distances, exactly symmetric and with a zero diagonal."""
    upper = jnp.triu(distances(x, x), 1)
    return upper + upper.T


def gromov_hausdorff(
    dx: Float[ArrayLike, "n n"],
    dy: Float[ArrayLike, "m m"],
    *,
    key: PRNGKeyArray,
    restarts: int = 14,
) -> Bounds:
    """Bounds on ½ · min over correspondences R of max |dx[i, i′] − dy[j, j′]| on (i, j), (i′, j′).

    The upper bound is the best end of a local search. It starts from the pairing of equal indices,
    from a matching of points that have similar distances, and from `restarts` random maps.
    The lower bound is ½ · max(maxᵢ minⱼ Hᵢⱼ, maxⱼ minᵢ Hᵢⱼ), with Hᵢⱼ the Hausdorff distance
    between the values in row i of dx and in row j of dy. Time is cubic in the points.
    """
    from scipy.optimize import linear_sum_assignment

    dx, dy = _checked(dx, "dx"), _checked(dy, "dy")
    (n, m), unlike = (len(dx), len(dy)), np.asarray(_unlikeness(dx, dy))
    f, g = unlike.argmin(1), unlike.argmin(0)
    rows, columns = linear_sum_assignment(unlike)
    f[rows], g[columns] = columns, rows
    fs, gs = map(jnp.asarray, (np.stack([np.arange(n) % m, f]), np.stack([np.arange(m) % n, g])))
    distortion, pairs = _search(dx, dy, fs, gs, key, restarts)
    return Bounds(_lower_bound(dx, dy), distortion / 2, np.unique(pairs, axis=0))


@kernel("n_draws")
def agreement(dx: Metric, dy: Metric, *, key: PRNGKeyArray, n_draws: int = 199) -> Agreement:
    """Whether row i of both spaces, one prompt, is a better pairing than a random one.

    Gromov–Hausdorff cannot say: in many dimensions all distances are alike, so unrelated clouds
    are close under any pairing.
    """
    orders = permutations(key, n_draws, len(dx))
    return Agreement(_rms(dx, dy), jax.lax.map(lambda o: _rms(dx, dy[o][:, o]), orders))


@kernel()
def same_prompt_bound(dx: Metric, dy: Metric) -> Float[Array, ""]:
    """The upper bound at unit diameter from pairing row i with row i, without a search."""
    return jnp.abs(dx / dx.max() - dy / dy.max()).max() / 2


@kernel()
def circuit_agreements(
    dx: Metric, writes: Writes, circuits: Int[Array, "circuits chosen"]
) -> tuple[Float[Array, " circuits"], Float[Array, " circuits"]]:
    """From dx to each circuit: `Agreement`'s RMS, and `same_prompt_bound`."""

    def measure(chosen: Int[Array, " chosen"]) -> tuple[Array, Array]:
        dy = metric(writes.joined(chosen))
        return _rms(dx, dy), same_prompt_bound(dx, dy)

    return jax.lax.map(measure, circuits)


def _rms(dx: Metric, dy: Metric) -> Float[Array, ""]:
    return jnp.linalg.norm(dx / jnp.linalg.norm(dx) - dy / jnp.linalg.norm(dy))


def _checked(matrix: Float[ArrayLike, "n n"], name: str) -> Metric:
    d = np.asarray(matrix)
    if d.ndim != 2 or d.shape[0] != d.shape[1] or d.size == 0:
        raise ValueError(f"{name} must be a square matrix of distances, not of shape {d.shape}.")
    sound = np.isfinite(d).all() and d.min() >= 0
    if not sound or max(np.abs(d - d.T).max(), d.diagonal().max()) > 1e-3 * d.max():
        raise ValueError(f"{name} must be finite, symmetric, not negative and 0 on its diagonal.")
    return as_float(matrix)


@kernel()
def _unlikeness(dx: Metric, dy: Metric) -> Float[Array, "n m"]:
    """How far apart two points' sorted distances are. An isometry makes it 0."""
    size = min(len(dx), len(dy))
    x, y = (jnp.sort(d)[:, np.linspace(0, len(d) - 1, size).astype(int)] for d in (dx, dy))
    return distances(x, y)


@kernel("restarts")
def _search(
    dx: Metric, dy: Metric, fs: Array, gs: Array, key: PRNGKeyArray, restarts: int
) -> tuple[Float[Array, ""], Int[Array, "n_and_m 2"]]:
    """A correspondence is a map f from X to Y together with a map g back."""
    n, m, diameter = len(dx), len(dy), jnp.maximum(dx.max(), dy.max())
    f_key, g_key = jax.random.split(key)
    fs = jnp.vstack([fs, jax.random.randint(f_key, (restarts, n), 0, m)])
    gs = jnp.vstack([gs, jax.random.randint(g_key, (restarts, m), 0, n)])

    def score(maps: tuple[Map, Map]) -> tuple[Array, Array]:
        f, g = maps
        gaps = (dx - dy[f][:, f], dy - dx[g][:, g], dx[:, g] - dy[f])
        pairs = jnp.stack([jnp.append(jnp.arange(n), g), jnp.append(f, jnp.arange(m))], 1)
        return jnp.stack([jnp.abs(gap).max() for gap in gaps]).max(), pairs

    def step(
        maps: tuple[Array, Array], sharpness: Array
    ) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        signs = sharpness * jnp.array([1, -1], dx.dtype)[:, None]
        ex, ey = (
            jnp.exp(signs * (d[:, None] / jnp.where(diameter > 0, diameter, 1) - 0.5))
            for d in (dx, dy)
        )
        sweep = jax.vmap(_sweep, in_axes=(None, None, 0, 0))
        fs = sweep(ex, ey, *maps)
        maps = fs, sweep(ey, ex, maps[1], fs)
        return maps, jax.lax.map(score, maps)

    _, visited = jax.lax.scan(step, (fs, gs), jnp.array(SHARPNESS, dx.dtype))
    distortions, pairs = (
        jnp.concatenate([first, jax.lax.collapse(rest, 0, 2)])
        for first, rest in zip(jax.lax.map(score, (fs, gs)), visited, strict=True)
    )
    return distortions.min(), pairs[distortions.argmin()]


def _sweep(ex: Float[Array, "n 2 n"], ey: Float[Array, "m 2 m"], f: Map, g: Map) -> Map:
    """Send each point in turn where Σ cosh β(dx − dy) over its pairs is least.

    The sum splits into products of e^(±β·dx) and e^(∓β·dy), so one product scores every target.
    """
    opposite = ey[:, ::-1].reshape(len(ey), -1)

    def move(i: int, f: Map) -> Map:
        weights = ex[i][:, g].at[:, f].add(ex[i].at[:, i].set(0))
        return f.at[i].set((opposite @ weights.ravel()).argmin().astype(f.dtype))

    return jax.lax.fori_loop(0, len(f), move, f)


@kernel()
def _lower_bound(dx: Metric, dy: Metric) -> Float[Array, ""]:
    x, y = jnp.sort(dx), jnp.sort(dy)
    return _least_matched(y, x, _least_matched(x, y, jnp.zeros((), x.dtype))) / 2


def _least_matched(x: Metric, y: Metric, floor: Float[Array, ""]) -> Float[Array, ""]:
    """max(floor, maxᵢ minⱼ Hᵢⱼ). A few likely j cap each minimum, so few rows are scanned."""

    def nearest(row: Float[Array, " n"], others: Float[Array, "j m"]) -> Float[Array, ""]:
        return jax.vmap(lambda other: jnp.maximum(_reach(row, other), _reach(other, row)))(
            others
        ).min()

    def scan_row(state: tuple[Array, Array]) -> tuple[Array, Array]:
        caps, bound = state
        return caps.at[caps.argmax()].set(0), jnp.maximum(bound, nearest(x[caps.argmax()], y))

    likely = jax.lax.top_k(-jnp.abs(x[:, -1:] - y[:, -1]), min(CANDIDATES, len(y)))[1]
    caps = jax.vmap(nearest)(x, y[likely])
    return jax.lax.while_loop(lambda state: state[0].max() > state[1], scan_row, (caps, floor))[1]


def _reach(values: Float[Array, " n"], ordered: Float[Array, " m"]) -> Float[Array, ""]:
    """The farthest that any of `values` lies from its nearest in `ordered`."""
    above = jnp.searchsorted(ordered, values)
    neighbours = ordered[jnp.stack([above - 1, above]).clip(0, len(ordered) - 1)]
    return jnp.abs(neighbours - values).min(0).max()
