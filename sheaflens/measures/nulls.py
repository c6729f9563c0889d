"""A statistic and its draws as the test that an answer rests on."""

from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from core_jax.stats.ranks import corrected_p
from sheaflens.results.answer import NullTest


def rank_test(null: str, statistic: ArrayLike, draws: Float[ArrayLike, " draws"]) -> NullTest:
    """Whether the statistic is larger than its draws. Negate both to ask if it is smaller."""
    return rank_tests(null, [statistic], [draws])[0]


def rank_tests(
    null: str,
    statistics: Sequence[ArrayLike],
    draws: Sequence[Float[ArrayLike, " draws"]],
    *,
    logarithmic: bool = False,
) -> list[NullTest]:
    """The same for several layers, cells or features, corrected for their number.

    Positive statistics with a long tail, such as ratios, are best compared as `logarithmic`.
    """
    seen, drawn = (np.array(jax.device_get(list(x)), np.float64) for x in (statistics, draws))
    scaled = (
        np.log(x.clip(min=1e-30)) if logarithmic and len(seen) > 1 else x for x in (seen, drawn)
    )
    rows = zip(seen.tolist(), drawn.tolist(), corrected_p(*scaled).tolist(), strict=True)
    return [NullTest(null, value, tuple(row), p) for value, row, p in rows]


def study_keys(seed: int) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """One key for drawing controls, and one for resampling."""
    draws, resamples = jax.random.split(jax.random.key(seed))
    return draws, resamples
