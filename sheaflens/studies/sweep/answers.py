"""Allow for the number of cells: the best of many beats its own null by luck."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from sheaflens.measures.nulls import rank_tests
from sheaflens.results.answer import Answer, NullTest, Outcome, judge

ORDER: tuple[Outcome, ...] = ("yes", "small", "inconclusive", "no")


def stepped_down(tests: Sequence[NullTest]) -> list[NullTest]:
    """Correct tests against one null, by Holm's steps on Westfall and Young's largest statistic.

    The tests that pass are set aside, and the rest are corrected again for their smaller number.
    """
    count = min(len(test.draws) for test in tests)
    if len(tests) == 1 or not count:
        return list(tests)
    # Cells draw from one key. Turning each one's draws keeps them from rising together.
    rows = np.array([[t.statistic, *np.roll(t.draws[:count], i)] for i, t in enumerate(tests)])
    left, found, least = list(range(len(tests))), list(tests), 0.0
    while left:
        ranked = rank_tests(
            "", [*rows[left, 0]], [*rows[left, 1:]], logarithmic=bool((rows > 0).all())
        )
        for i, test in zip(left, ranked, strict=True):
            found[i] = replace(tests[i], p=max(test.p, tests[i].p, least))
        if not (passed := {i for i in left if found[i].passed}):
            break
        left, least = [i for i in left if i not in passed], max(found[i].p for i in passed)
    return found


def corrected(answers: Sequence[Answer]) -> list[Answer]:
    """One question's answers in many cells. A correction can only turn one to "no"."""
    by_null: dict[str, list[NullTest]] = defaultdict(list)
    for test in (test for answer in answers for test in answer.tests):
        by_null[test.null].append(test)
    fresh = {null: iter(stepped_down(tests)) for null, tests in by_null.items()}

    def again(answer: Answer) -> Answer:
        tests = tuple(next(fresh[test.null]) for test in answer.tests)
        lost = answer.outcome in ("yes", "small") and not all(test.passed for test in tests)
        return replace(answer, tests=tests, outcome="no" if lost else answer.outcome)

    return [again(answer) for answer in answers]


def summed_up(cells: Mapping[str, Answer]) -> Answer:
    """Whether any of these cells, which are already corrected, answers yes."""

    def strength(place: str) -> tuple[int, float]:
        answer = cells[place]
        margins = [
            (t.statistic - np.mean(t.draws)) / (np.std(t.draws) or 1)
            for t in answer.tests
            if t.draws
        ]
        return ORDER.index(answer.outcome), -np.nan_to_num(min(margins, default=0))

    best = cells[place := min(cells, key=strength)]
    outcomes = [answer.outcome for answer in cells.values()]
    counts = ", ".join(f"{n:,} {word}" for word in ORDER if (n := outcomes.count(word)))
    size = f"Of {len(cells):,} cells, and allowing for their number: {counts}."
    size += f" The clearest is {place}."
    if len(cells) == 1:
        return best
    doubt = f"{size} {best.because}" if best.outcome == "inconclusive" else None
    question = f"In any cell: {best.question[0].lower()}{best.question[1:]}"
    return judge(question, best.tests, size=size, large=best.outcome == "yes", doubt=doubt)
