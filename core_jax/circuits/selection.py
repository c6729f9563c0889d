"""The best-scoring nodes or edges, how surely each is among them, and how well scores predict."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from core_jax.numerics import kernel
from core_jax.stats.resampling import draw_counts

Chosen = Int[np.ndarray, " chosen"]


def ranking(scores: Float[np.ndarray, " items"]) -> Chosen:
    """By absolute score, so that what works against the task is part of its circuit too."""
    return np.argsort(-np.abs(scores), kind="stable")


def pruned(chosen: Chosen, ends: Int[np.ndarray, "2 edges"]) -> Chosen:
    """The chosen edges that lie on a path from the first node to the last."""
    while len(fewer := pruned_once(chosen, ends)) < len(chosen):
        chosen = fewer
    return chosen


def pruned_once(chosen: Chosen, ends: Int[np.ndarray, "2 edges"]) -> Chosen:
    """Without the edges of nodes that read nothing or feed nothing, which is what MIB counts.

    That can leave new dead ends. They change no output.
    """
    sources, targets = ends[:, chosen]
    fed = np.isin(sources, targets) | (sources == 0)
    return chosen[fed & (np.isin(targets, sources) | (targets == ends[1, -1]))]


def inclusion(
    scores: Float[ArrayLike, "prompts items"],
    units: Int[np.ndarray, " prompts"],
    size: int,
    *,
    key: PRNGKeyArray,
    n_resamples: int = 200,
) -> Int[np.ndarray, "resamples size"]:
    """The first `size` of the ranking, in each resample of the prompts' units."""
    names, ids = np.unique(units, return_inverse=True)
    return np.asarray(
        _tops(jnp.asarray(scores), jnp.asarray(ids), key, len(names), size, n_resamples)
    )


@kernel("n_units", "size", "n_resamples")
def _tops(
    scores: Array, ids: Array, key: PRNGKeyArray, n_units: int, size: int, n_resamples: int
) -> Array:
    def top(weights: Float[Array, " prompts"]) -> Array:
        return jax.lax.top_k(jnp.abs(weights @ scores), size)[1]

    return jax.lax.map(top, draw_counts(key, n_resamples, n_units)[:, ids], batch_size=20)


def area(shares: Sequence[float], faithfulness: Float[ArrayLike, " sizes"]) -> float:
    """Between faithfulness and 1, over the share of edges kept, by trapezoids. Less is better."""
    return float(np.trapezoid(np.abs(1 - np.asarray(faithfulness)), np.asarray(shares)))


def correlation(
    x: Float[ArrayLike, " n"], y: Float[ArrayLike, " n"], *, ranks: bool = False
) -> float:
    """Pearson's or, with `ranks`, Spearman's. It is NaN if either side is constant."""
    from scipy.stats import rankdata

    a, b = (rankdata(v) if ranks else np.asarray(v, float) for v in (x, y))
    return float(np.corrcoef(a, b)[0, 1]) if len(a) > 2 and np.ptp(a) and np.ptp(b) else np.nan
