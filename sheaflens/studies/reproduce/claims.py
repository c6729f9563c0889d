"""Test the paper's claims that one method scores above another on the same cases."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from core_jax.stats.scrambles import sign_flips
from sheaflens.measures.grid import p_figures
from sheaflens.measures.nulls import rank_test, study_keys
from sheaflens.results.answer import LARGE_SHARE, judge
from sheaflens.results.part import Part


class Claim(NamedTuple):
    """`higher` and `lower` name the two methods, and `score` what is compared."""

    question: str
    higher: str
    lower: str
    score: str


def judged(
    name: str,
    claim: Claim,
    scores: Mapping[str, Any],
    clusters: Any,
    seed: int,
    doubt: str | None = None,
) -> Part:
    """`scores` has each method's score on each case. `doubt` stands only if the test fails."""
    higher, lower = (np.asarray(scores[method], float) for method in (claim.higher, claim.lower))
    gain, *draws = sign_flips(higher - lower, clusters, study_keys(seed)[0])
    test = rank_test("random swaps of the two on each case", gain, np.array(draws))
    both = f"{higher.mean():.1%} against {lower.mean():.1%}"
    size = f"The lead in {claim.score} is {100 * gain:.1f} points: {both}."
    doubt = None if test.passed else doubt
    answer = judge(claim.question, [test], size=size, large=gain >= LARGE_SHARE, doubt=doubt)
    return Part(p_figures({name: answer}), {name: answer})
