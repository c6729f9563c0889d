"""Judges of how much of a trait a text has. None of them uses the vector or the steered model."""

import inspect
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from core_jax.stats.odds import log_odds
from frontend_torch.classifier import Classifier
from sheaflens.data.traits import Exchange, Text, Trait, prompt_key
from sheaflens.errors import InputError

LONGEST_RUN = 4
MOST_EXAMPLES = 64  # of each side, to find the span of a scorer that may be slow

Score = Callable[[Sequence[Exchange]], Sequence[float]]
Judge = Callable[[str], float] | Callable[[Text, str], float] | Classifier


@dataclass(frozen=True)
class TraitScorer:
    """`span` is how far apart the target and the source texts score: a gain's yardstick."""

    name: str
    score: Score
    span: float


def trait_scorer(trait: Trait, judge: Judge | None) -> TraitScorer:
    """The user's judge or, without one, the spelling of the trait's own texts."""
    if judge is None:
        return _spelling(trait)
    if isinstance(judge, Classifier):
        name, score = judge.name, _classifying(judge)
    else:
        name, score = f"the function {getattr(judge, '__name__', 'given')}", _calling(judge)
    target, source = (np.mean(score(side[:MOST_EXAMPLES])) for side in trait.sides)
    return TraitScorer(name, score, float(abs(target - source)))


def _classifying(classifier: Classifier) -> Score:
    """Variants often agree on a text, which is then read once."""

    def score(exchanges: Sequence[Exchange]) -> list[float]:
        texts = list(dict.fromkeys(one.reply or "" for one in exchanges))
        found = dict(zip(texts, classifier.scores(texts), strict=True))
        return [found[one.reply or ""] for one in exchanges]

    return score


def _calling(function: Callable[..., Any]) -> Score:
    """The function takes the text, or the prompt and the text."""
    if not callable(function):
        raise InputError("A scorer is a function from a text to a number, or a Classifier.")
    try:
        inspect.signature(function).bind("text")
        takes_prompt = False
    except (TypeError, ValueError) as error:  # some built-in functions show no signature
        takes_prompt = isinstance(error, TypeError)

    def score(one: Exchange) -> float:
        prompt = one.prompt if isinstance(one.prompt, str) else prompt_key(one.question or "")
        value = function(*[prompt] * takes_prompt, one.reply or "")
        if not (hasattr(value, "__float__") and np.size(value) == 1 and math.isfinite(value)):
            raise InputError(
                f"The scorer gave {value!r:.40} for {one.reply!r:.40}: make it return one finite "
                "number for every text, empty ones too."
            )
        return float(value)

    return lambda exchanges: list(map(score, exchanges))


def _spelling(trait: Trait) -> TraitScorer:
    """Naive Bayes on runs of one to four characters, which needs no knowledge of the language.

    A text scores the mean log-odds of its distinct runs, so a loop adds nothing. Scores are scaled
    so that the two sides lie 1 apart when each text is left out of the counts in turn.
    """
    if trait.choices:
        raise InputError(
            "A/B answers cannot teach what the trait looks like in free text: test on A/B "
            "questions, or give a scorer (--scorer or --classifier)."
        )
    sides = [[_runs(one.reply or "") for one in side] for side in trait.sides]
    counts = [Counter(run for runs in side for run in runs) for side in sides]

    def odds(runs: list[str], own: int | None = None) -> float:
        (a, n), (b, m) = (
            (np.array([counts[i][run] for run in runs]) - (own == i), len(sides[i]) - (own == i))
            for i in (0, 1)
        )
        return float(log_odds(a, n, b, m).mean()) if runs else 0.0

    def gap(left_out: bool) -> float:
        means = [np.mean([odds(r, i if left_out else None) for r in sides[i]]) for i in (0, 1)]
        return float(means[0] - means[1])

    # Sides that differ only by chance have no gap once a text is left out.
    unit = max(gap(True), gap(False) / 4) or 1.0
    name = "the spelling of the target and source texts"
    return TraitScorer(name, lambda texts: [odds(_runs(t.reply or "")) / unit for t in texts], 1.0)


def _runs(text: str) -> list[str]:
    text = f" {' '.join(text.split())} " if text.strip() else ""
    sizes = range(1, LONGEST_RUN + 1)
    return sorted({text[i : i + n] for n in sizes for i in range(len(text) - n + 1)})
