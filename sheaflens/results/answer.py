"""A question, its answer, and the tests that the answer rests on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Outcome = Literal["yes", "small", "no", "inconclusive"]

LEVEL = 0.05
FEWEST_DRAWS = 19  # with fewer, no rank reaches that level
LARGE_RATIO = 1.5
LARGE_SHARE = 0.05  # of a task's behaviour


@dataclass(frozen=True)
class NullTest:
    """A statistic among its draws under one null. A larger statistic is more evidence.

    `null` names the draws in the plural, as in "refits on scrambled pairs". `p` is the rank's
    p-value, after any correction for the number of tests. It has `stopped` early if its first
    draws already ruled out a pass.
    """

    null: str
    statistic: float
    draws: tuple[float, ...]
    p: float
    stopped: bool = False

    @property
    def passed(self) -> bool:
        return self.p <= LEVEL + 1e-9

    def __str__(self) -> str:
        beaten = sum(draw < self.statistic for draw in self.draws)
        return f"{beaten} of {len(self.draws)} {self.null} (p = {self.p:.2g})"


@dataclass(frozen=True)
class Answer:
    """`outcome` is "yes", "small", "no" or "inconclusive", and `because` says why in words.

    A `minor` answer is one of many, such as a profile's answer at one layer. Reports open with the
    others, and list these further down.
    """

    question: str
    outcome: Outcome
    because: str
    tests: tuple[NullTest, ...] = ()
    minor: bool = False

    def __str__(self) -> str:
        return f"{self.question} {self.outcome.capitalize()}. {self.because}"


def judge(
    question: str, tests: Sequence[NullTest], *, size: str, large: bool, doubt: str | None = None
) -> Answer:
    """The one rule for every answer: yes only if each null is beaten and the effect is `large`.

    `size` is a sentence that gives the effect's size. `doubt` is a sentence on why the data or the
    precision could not have shown the effect, if that is so.
    """
    tests = tuple(tests)
    if doubt or not tests:
        return Answer(question, "inconclusive", doubt or f"{size} No null could be drawn.", tests)
    sides = (", and ".join(str(t) for t in tests if t.passed == won) for won in (True, False))
    evidence = f"{size} It beats {', but only '.join(filter(None, sides))}."
    if any(test.stopped or len(test.draws) >= FEWEST_DRAWS for test in tests if not test.passed):
        return Answer(question, "no", evidence, tests)
    if not all(test.passed for test in tests):
        needed = f"A test needs at least {FEWEST_DRAWS} draws."
        return Answer(question, "inconclusive", f"{evidence} {needed}", tests)
    if large:
        return Answer(question, "yes", evidence, tests)
    return Answer(question, "small", f"{evidence} But the effect is too small to matter.", tests)


def anywhere(question: str, answers: Mapping[str, Answer], kind: str = "layer") -> Answer:
    """One answer for several places, whose own tests were already corrected for their number."""
    for outcome in ("yes", "small", "inconclusive"):
        if places := [place for place, answer in answers.items() if answer.outcome == outcome]:
            first, plural = answers[places[0]], "s" * (len(places) > 1)
            where = f"That is the answer at {kind}{plural} {', '.join(places)}, of {len(answers)}."
            because = f"{where} At {kind} {places[0]}: {first.because}"
            return Answer(question, first.outcome, because, first.tests)
    because = f"None of the {len(answers)} {kind}s beats every null, allowing for their number."
    return Answer(question, "no", because)
