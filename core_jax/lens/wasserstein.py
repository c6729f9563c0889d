"""Stability: exact Wasserstein-1 distances, with the Euclidean cost.

JAX gives the costs. The matching is sequential, so SciPy solves it, on all cores at once.
"""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from core_jax.lens.nulls import middle
from core_jax.lens.writes import Writes
from core_jax.numerics import kernel
from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import permutations

T = TypeVar("T")
Costs = Float[np.ndarray, "n m"]

MOST_COPIES = 1000  # beyond this, a linear programme beats an assignment of repeated points
NULL_RESAMPLES = 4


class Stability(NamedTuple):
    """Intervals are the middle 95% over resamples. `centred` removes each circuit's mean write."""

    within: Interval  # between two halves of the prompts
    between: Interval  # from one half to a random circuit on the other half
    ratio: Interval
    centred: Interval
    random_ratios: Float[np.ndarray, " circuits"]
    random_centred: Float[np.ndarray, " circuits"]


@kernel()
def distances(x: Float[Array, "n d"], y: Float[Array, "m d"]) -> Float[Array, "n m"]:
    # Centring keeps a large mean from swamping the distances in the products.
    x, y = x - x.mean(0), y - x.mean(0)
    return jnp.sqrt(((x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * x @ y.T).clip(min=0))


def wasserstein(x: Float[ArrayLike, "n d"], y: Float[ArrayLike, "m d"]) -> float:
    """Exact W₁ between two point sets, each with equal weights. Memory is n × m."""
    shapes = np.shape(x), np.shape(y)
    if any(len(shape) != 2 or 0 in shape for shape in shapes) or shapes[0][1] != shapes[1][1]:
        raise ValueError(f"Give two sets of points of one width, not the shapes {shapes}.")
    return _solve(_costs(x, y))


def split_distances(
    x: Float[ArrayLike, "n d"], orders: Int[ArrayLike, "resamples rows"]
) -> Float[np.ndarray, " resamples"]:
    """W₁ between the first and second half of each order of rows, from one matrix of costs.

    Halves are disjoint, not bootstrapped: a prompt on both sides would be moved for free.
    """
    costs = _costs(x, x)
    return _each(lambda rows: _solve(costs[rows[0]][:, rows[1]]), list(_halved(orders)))


def condition_test(
    x: Float[ArrayLike, "n d"],
    first: Bool[np.ndarray, " n"],
    second: Bool[np.ndarray, " n"],
    *,
    key: PRNGKeyArray,
    n_draws: int = 199,
) -> tuple[float, Float[np.ndarray, " draws"]]:
    """W₁ between two conditions, cut to the smaller's size, and W₁ with conditions permuted."""
    size = min(first.sum(), second.sum())
    rows = np.concatenate([np.flatnonzero(mask)[:size] for mask in (first, second)])
    orders = rows[np.asarray(permutations(key, n_draws, len(rows)))]
    found = split_distances(x, np.vstack([rows, orders]))
    return found[0], found[1:]


def stability(
    writes: Writes,
    circuits: Int[np.ndarray, "circuits chosen"],
    *,
    key: PRNGKeyArray,
    n_resamples: int = 50,
) -> Stability:
    """W₁ within the first circuit's summed writes, over W₁ from it to the other circuits.

    Each other circuit gets the same ratio from fewer resamples, which can only widen the null.
    """
    count = len(circuits)
    orders = np.asarray(permutations(key, n_resamples, len(writes.heads)))

    @lru_cache(NULL_RESAMPLES + 2)
    def summed(circuit: int) -> Float[np.ndarray, "n d"]:
        return np.asarray(writes.summed(circuits[circuit]))

    def measure(circuit: int, orders: Int[np.ndarray, "resamples n"]) -> np.ndarray:
        x, costs = summed(circuit), []
        for step, (first, second) in enumerate(_halved(orders)):
            y = summed((circuit + 1 + step % (count - 1)) % count)
            a, b = x[first], y[second]
            costs += [_costs(a, b), _costs(a - x.mean(0), b - y.mean(0))]
        return np.vstack([split_distances(x, orders), _each(_solve, costs).reshape(-1, 2).T])

    within, between, centred = measure(0, orders)
    null = np.array([measure(i, orders[:NULL_RESAMPLES]).mean(1) for i in range(1, count)]).T
    with np.errstate(divide="ignore", invalid="ignore"):  # constant writes have no ratio
        raw, shifted = (middle(within / d, within.mean() / d.mean()) for d in (between, centred))
        return Stability(middle(within), middle(between), raw, shifted, *(null[0] / null[1:]))


def _costs(x: Float[ArrayLike, "n d"], y: Float[ArrayLike, "m d"]) -> Costs:
    """In float64, since float32 products put equal points 0.03% of the radius apart."""
    with jax.enable_x64(True):
        costs = np.asarray(distances(*(jax.device_put(np.asarray(p, float)) for p in (x, y))))
    if not np.isfinite(costs).all():
        raise ValueError("The points hold inf or NaN: remove those rows.")
    return costs


def _solve(costs: Costs) -> float:
    from scipy.optimize import linear_sum_assignment

    n, m = costs.shape
    if n != m:
        if (copies := int(np.lcm(n, m))) > MOST_COPIES:
            return _solve_programme(costs)
        costs = costs.repeat(copies // n, 0).repeat(copies // m, 1)
    # Shifting a column changes no matching. It stops every row from wanting the few central
    # points, which in many dimensions are nearest to all, and so shortens the solver's paths.
    reduced = costs - costs.mean(0)
    reduced -= reduced.min(1, keepdims=True)
    reduced -= reduced.min(0)
    return float(costs[linear_sum_assignment(reduced)].mean())


def _solve_programme(costs: Costs) -> float:
    from scipy import sparse
    from scipy.optimize import linprog

    (n, m), scale = costs.shape, costs.max() or 1.0
    sums = [
        sparse.kron(sparse.eye(n), np.ones((1, m))),
        sparse.kron(np.ones((1, n)), sparse.eye(m)),
    ]
    masses = np.repeat([m, n], [n, m])
    plan = linprog(costs.ravel() / scale, A_eq=sparse.vstack(sums), b_eq=masses)
    return float(plan.fun * scale / (n * m))


def _halved(orders: Int[ArrayLike, "resamples rows"]) -> Int[np.ndarray, "resamples 2 half"]:
    count, n = np.shape(orders)
    return np.asarray(orders)[:, : n - n % 2].reshape(count, 2, -1)


def _each(solve: Callable[[T], float], problems: Sequence[T]) -> Float[np.ndarray, " problems"]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return np.array(list(pool.map(solve, problems)))
