"""The rank test. If a statistic is exchangeable with its draws, its rank is a p-value.

These run on the host: they compare a few hundred numbers, which is quicker than compiling.
"""

import numpy as np
from jaxtyping import ArrayLike, Float

TIE = 1e-5  # one quantity, summed in another order, differs by this much


def rank_p(
    statistic: Float[ArrayLike, " *tests"], draws: Float[ArrayLike, "*tests draws"]
) -> Float[np.ndarray, " *tests"]:
    """p = (1 + draws at least as large) / (1 + draws). Ties and NaN count against the statistic."""
    seen, drawn = np.asarray(statistic, np.float64)[..., None], np.asarray(draws, np.float64)
    beaten = np.count_nonzero(seen - drawn > TIE * np.abs(seen), axis=-1)
    return (1 + drawn.shape[-1] - beaten) / np.float64(1 + drawn.shape[-1])


def corrected_p(
    statistics: Float[ArrayLike, " tests"], draws: Float[ArrayLike, "tests draws"]
) -> Float[np.ndarray, " tests"]:
    """Rank p-values that hold for all the tests at once, by Westfall and Young's largest statistic.

    Each test's statistic and draws are put on one scale, by their joint median and their mean
    distance from it. A statistic is then ranked among each draw's largest value over the tests. So
    19 draws can pass however many tests there are, where Holm's method needs 20 for each test.
    Column i of `draws` should come from one random choice, if the tests share their randomness.
    """
    values = np.column_stack([np.asarray(statistics), np.asarray(draws)]).astype(np.float64)
    alone = rank_p(values[:, 0], values[:, 1:])
    usable = np.isfinite(values).all(1)
    if usable.sum() < 2:
        return np.where(usable | (len(values) == 1), alone, 1.0)
    centred = values[usable] - np.median(values[usable], axis=1, keepdims=True)
    # The farthest tenth is left out of the scale, or a strong effect would shrink itself.
    distances = np.sort(np.abs(centred), axis=1)[:, : max(1, int(0.9 * centred.shape[1]))]
    scale = np.maximum(distances.mean(1), TIE * np.abs(values[usable]).max(1))
    scores = centred / np.where(scale > 0, scale, 1)[:, None]
    together = np.ones(len(values))
    together[usable] = rank_p(scores[:, 0], scores[:, 1:].max(0))
    return np.maximum(alone, together)
