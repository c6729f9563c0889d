"""How far the Laplacian's eigenvalues would move with another sample of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.special import stdtrit

from core_jax.batches import each
from core_jax.numerics import as_float, in_enough_precision, kernel, spread
from core_jax.sheaf.axes import principal_axes, scores_from_gram
from core_jax.sheaf.decomposition import SheafFit
from core_jax.sheaf.moments import pair_moments
from core_jax.sheaf.refits import widened
from core_jax.sheaf.restrictions import CLOSED_FORMS, laplacian
from core_jax.stats.intervals import Interval
from core_jax.stats.resampling import permutations
from core_jax.stats.splits import Clusters, deal_evenly

Side = Float[Array, "pairs d"]
Maps = tuple[tuple[str, int], ...]  # each a restriction and k

REFITS = 30
REFIT_SHARE = 0.8


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class SpectrumIntervals:
    eigenvalues: Interval
    gap: Interval
    top_share: Interval


def refit_eigenvalues(
    a: Side,
    b: Side,
    subsets: Int[Array, "refits size"],
    *,
    k: int,
    restriction: str = "pca",
    negatives: Float[Array, "others d"] | None = None,
) -> Float[Array, "refits k"]:
    """The spectrum of a whole new fit, axes included, on each subset of the pairs.

    Args:
        a: The first sides.
        b: The second sides.
        subsets: A row of pair indices for each refit.
        k: As in `fit_sheaf`.
        restriction: A closed-form map.
        negatives: As in `fit_sheaf`.

    Returns:
        Each refit's eigenvalues, in ascending order.
    """
    a, b, negatives = widened((as_float(a), as_float(b), negatives), 0)
    return jnp.asarray(refit_spectra(a, b, negatives, subsets, [(restriction, k)])[0][0])


def refit_spectra(
    a: Float[Array, "layers pairs d"],
    b: Float[Array, "layers pairs d"],
    negatives: Float[Array, "layers others d"] | None,
    subsets: Int[Array | np.ndarray, "refits size"],
    maps: Sequence[tuple[str, int]],
) -> list[Float[Array, "layers refits k"]]:
    """`refit_eigenvalues` at several layers, for each of several maps and k on shared axes."""
    if any(name not in CLOSED_FORMS for name, _ in maps):
        raise ValueError(f"Refits need a closed-form map: {', '.join(CLOSED_FORMS)}.")
    if all(name != "contrastive" for name, _ in maps):
        negatives = None
    # One Gram matrix serves every refit, which then costs the same at any width. It is not worth
    # its memory when the subsets are a small part of the pairs.
    rows = 2 * subsets.shape[1]
    by_gram = rows < a.shape[2] and a.shape[1] <= 2 * a.shape[2] and negatives is None

    def solve(a: Array, b: Array, negatives: Array | None) -> Any:
        data = (_centred(a, b, by_gram), negatives)
        return each(
            _spectra, 2, *widened(data, 1), subsets[None], maps=tuple(maps), by_gram=by_gram
        )

    return in_enough_precision(solve, a, b, negatives)


def jackknife_size(pairs: int, k: int) -> int:
    """Four fifths of the pairs, or more if k needs them."""
    return max(int(REFIT_SHARE * pairs), (pairs + k) // 2)


def jackknife_subsets(
    key: PRNGKeyArray, clusters: Clusters, size: int, count: int = REFITS
) -> Int[np.ndarray, "refits size"]:
    orders = np.asarray(permutations(key, count, len(clusters)))
    return deal_evenly(orders, clusters, 1, size)[:, 0]


def spectrum_intervals(
    dec: SheafFit,
    a: Side,
    b: Side,
    *,
    key: PRNGKeyArray,
    negatives: Float[Array, "others d"] | None = None,
    n_refits: int = REFITS,
    confidence: float = 0.95,
    clusters: Clusters | None = None,
) -> SpectrumIntervals:
    """How far the spectrum of `dec` would move with another sample of as many pairs.

    This is the delete-d jackknife on a log scale, from refits on four fifths of the pairs. A plain
    bootstrap repeats pairs and keeps only 63% of them, which at N = 200 and k = 128 sends λ_min to
    zero. Any finite sample spreads a spectrum, so these are not intervals for its large-N limit.

    Args:
        dec: The fit of these pairs.
        a: The first sides.
        b: The second sides.
        key: Seeds the subsets.
        negatives: As given to the fit.
        n_refits: How many subsets.
        confidence: The intervals' level.
        clusters: A label for each pair. Pairs with one label are left out together.

    Returns:
        Intervals for the eigenvalues, the gap and the top eigenvalue's share.
    """
    n, size = len(a), jackknife_size(len(a), dec.k)
    if size >= n:
        raise ValueError(f"Refits at k = {dec.k} need more than {n} pairs.")
    subsets = jackknife_subsets(key, np.arange(n) if clusters is None else clusters, size, n_refits)
    a, b, negatives = widened((as_float(a), as_float(b), negatives), 0)
    (refits,) = jax.device_get(refit_spectra(a, b, negatives, subsets, [(dec.restriction, dec.k)]))
    return jackknife_intervals(np.asarray(dec.eigenvalues), refits[0], size / n, confidence)


def jackknife_intervals(
    values: Float[np.ndarray, " k"],
    refits: Float[np.ndarray, "refits k"],
    kept: float,
    confidence: float = 0.95,
) -> SpectrumIntervals:
    """From refits on the share `kept` of the pairs. On the host, since the arrays are small."""
    reach = float(stdtrit(len(refits) - 1, (1 + confidence) / 2)) * (kept / (1 - kept)) ** 0.5

    def around(estimate: Any, draws: Any) -> Interval:
        factor = np.exp(reach * np.log(draws).std(0, ddof=1))
        return Interval(estimate, estimate / factor, estimate * factor)

    with np.errstate(all="ignore"):  # a refit without full rank leaves no interval
        odds = around(*(v[..., -1] / v[..., :-1].sum(-1) for v in (values, refits)))
        return SpectrumIntervals(
            eigenvalues=around(values, refits),
            gap=around(*(v[..., -1] / v[..., 0] for v in (values, refits))),
            top_share=jax.tree.map(lambda v: v / (1 + v), odds),
        )


@kernel("as_gram")
def _centred(a: Array, b: Array, as_gram: bool) -> Array:
    x = jnp.concatenate([a, b], axis=1)
    x = x - x.mean(1, keepdims=True)
    return x @ x.mT if as_gram else x


@kernel("maps", "by_gram")
def _spectra(
    x: Float[Array, "two_n columns"],
    negatives: Float[Array, "others d"] | None,
    pairs: Int[Array, " size"],
    maps: Maps,
    by_gram: bool,
) -> tuple[list[Float[Array, " k"]], Float[Array, ""]]:
    rows, widest = jnp.concatenate([pairs, pairs + len(x) // 2]), max(k for _, k in maps)
    if by_gram:
        block = x[rows][:, rows]
        means = block.mean(0)
        block = block - means - means[:, None] + means.mean()
        moments = pair_moments(scores_from_gram(block, widest))
    else:
        axes, scores, _, _ = principal_axes(x[rows], widest)
        moments = pair_moments(scores).against(negatives, axes)
    spectra = []
    for name, k in maps:
        top = moments.leading(k)
        spectra.append(jnp.linalg.eigvalsh(laplacian(CLOSED_FORMS[name](top), top.within, name)))
    # No eigenvector of L is used, so only its small eigenvalues' own accuracy matters.
    conditions = [spread(moments.variances), *(spread(values) / 10 for values in spectra)]
    return spectra, jnp.stack(conditions).max()
