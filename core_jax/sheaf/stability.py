"""How much a decomposition depends on which pairs it was given."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.special import stdtrit

from core_jax.numerics import in_enough_precision, kernel, lapack_threads, solve_each, spread
from core_jax.sheaf.axes import principal_axes, scores_from_gram
from core_jax.sheaf.decomposition import Decomposition
from core_jax.sheaf.fit import fit_sheaf
from core_jax.sheaf.moments import pair_moments
from core_jax.sheaf.restrictions import CLOSED_FORMS, laplacian
from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import permutations
from core_jax.subspaces.bases import overlap

Side = Float[Array, "pairs d"]

REFIT_SHARE = 0.8
REFITS_AT_ONCE = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SpectrumIntervals:
    eigenvalues: Interval
    gap: Interval
    top_share: Interval


def disjoint_fits(
    a: Side,
    b: Side,
    *,
    key: PRNGKeyArray,
    size: int,
    k: int,
    m: int,
    restriction: str = "pca",
    negatives: Float[Array, "others d"] | None = None,
    n_splits: int = 5,
) -> Decomposition:
    """Fits on two disjoint sets of `size` pairs, with batch axes (splits, 2).

    The first split takes the pairs in the order given, and the others are random.
    """
    if 2 * size > len(a):
        raise ValueError(f"Two disjoint sets of {size} need {2 * size} pairs, not {len(a)}.")
    halves = _halves(a, b, key, size, n_splits)
    return fit_sheaf(*halves, k, m, restriction, negatives=negatives, key=key)


@kernel("m")
def split_overlaps(fits: Decomposition, m: int) -> Float[Array, "2 splits"]:
    """The overlap of H⁰, then of H¹, within each split, using their first m directions."""
    return jnp.stack([overlap(u[:, 0, :, :m], u[:, 1, :, :m]) for u in (fits.h0, fits.h1)])


def refit_eigenvalues(
    a: Side,
    b: Side,
    subsets: Int[Array, "refits size"],
    *,
    k: int,
    restriction: str = "pca",
    negatives: Float[Array, "others d"] | None = None,
) -> Float[Array, "refits k"]:
    """The spectrum of a whole new fit, axes included, on each row of pair indices."""
    if restriction not in CLOSED_FORMS:
        raise ValueError(f"Refits need a closed-form map: {', '.join(CLOSED_FORMS)}.")
    solve = partial(_refit, k=k, restriction=restriction)
    others = negatives if restriction == "contrastive" else None
    with lapack_threads(min(2 * subsets.shape[1], a.shape[1])):
        return in_enough_precision(solve, a, b, subsets, others)


def spectrum_intervals(
    dec: Decomposition,
    a: Side,
    b: Side,
    *,
    key: PRNGKeyArray,
    negatives: Float[Array, "others d"] | None = None,
    n_refits: int = 30,
    confidence: float = 0.95,
) -> SpectrumIntervals:
    """How far the spectrum of `dec` would move with another sample of as many pairs.

    This is the delete-d jackknife on a log scale, from refits on four fifths of the pairs. A plain
    bootstrap repeats pairs and keeps only 63% of them, which at N = 200 and k = 128 sends λ_min to
    zero. Any finite sample spreads a spectrum, so these are not intervals for its large-N limit.
    """
    n = len(a)
    size = max(int(REFIT_SHARE * n), (n + dec.k) // 2)
    if size >= n:
        raise ValueError(f"Refits at k = {dec.k} need more than {n} pairs.")
    subsets = permutations(key, n_refits, n)[:, :size]
    refits = refit_eigenvalues(
        a, b, subsets, k=dec.k, restriction=dec.restriction, negatives=negatives
    )
    reach = float(stdtrit(n_refits - 1, (1 + confidence) / 2)) * (size / (n - size)) ** 0.5
    return _log_intervals(dec.eigenvalues, refits, reach)


@kernel("size", "n_splits")
def _halves(a: Side, b: Side, key: PRNGKeyArray, size: int, n_splits: int) -> tuple[Array, Array]:
    orders = permutations(key, n_splits, len(a)).at[0].set(jnp.arange(len(a)))
    halves = orders[:, : 2 * size].reshape(n_splits, 2, size)
    return a[halves], b[halves]


@kernel("k", "restriction")
def _refit(
    a: Side,
    b: Side,
    subsets: Int[Array, "refits size"],
    negatives: Float[Array, "others d"] | None,
    *,
    k: int,
    restriction: str,
) -> tuple[Float[Array, "refits k"], Float[Array, " refits"]]:
    x = jnp.concatenate([a, b])
    x = x - x.mean(0)
    # One Gram matrix serves every refit, which then costs the same at any width.
    gram = x @ x.T if 2 * subsets.shape[1] < x.shape[1] and negatives is None else None

    def refit(pairs: Int[Array, " size"]) -> tuple[Float[Array, " k"], Float[Array, ""]]:
        rows = jnp.concatenate([pairs, pairs + len(a)])
        if gram is None:
            axes, scores, _, _ = principal_axes(x[rows], k)
            moments = pair_moments(scores).against(negatives, axes)
        else:
            block = gram[rows][:, rows]
            means = block.mean(0)
            moments = pair_moments(
                scores_from_gram(block - means - means[:, None] + means.mean(), k)
            )
        transform = CLOSED_FORMS[restriction](moments)
        values = jnp.linalg.eigvalsh(laplacian(transform, moments.within, restriction))
        # No eigenvector of L is used, so only its small eigenvalues' own accuracy matters.
        return values, jnp.maximum(spread(moments.variances), spread(values) / 10)

    return solve_each(refit, subsets, REFITS_AT_ONCE)


@kernel()
def _log_intervals(
    values: Float[Array, " k"], refits: Float[Array, "refits k"], reach: float
) -> SpectrumIntervals:
    def around(estimate: Array, draws: Array) -> Interval:
        factor = jnp.exp(reach * jnp.log(draws).std(0, ddof=1))
        return Interval(estimate, estimate / factor, estimate * factor)

    odds = around(*(v[..., -1] / v[..., :-1].sum(-1) for v in (values, refits)))
    return SpectrumIntervals(
        eigenvalues=around(values, refits),
        gap=around(spread(values), spread(refits)),
        top_share=jax.tree.map(lambda v: v / (1 + v), odds),
    )
