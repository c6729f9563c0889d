"""The questions and answers that open every report, and the draws that they rest on."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED
from sheaflens.report.section import Plot, Section, Table
from sheaflens.results.answer import Answer
from sheaflens.results.result import Result

MOST_LEADING = 12
KEY = (
    "Yes: the figure beats every null at p ≤ 0.05, and is large enough to matter. Small: it only "
    "beats them. No: it does not. Inconclusive: the draws, the data or the precision could not "
    "have shown it."
)


def leading(result: Result) -> list[Answer]:
    """The answers that a report opens with. The others are listed further down."""
    return [answer for answer in result.answers.values() if not answer.minor][:MOST_LEADING]


def evidence(result: Result) -> Iterator[Section]:
    if tested := [answer for answer in leading(result) if answer.tests]:
        height = sum(0.34 + 0.5 * len(answer.tests) for answer in tested)
        plot = Plot(
            lambda canvas: _draw(canvas, tested), "Each figure among its nulls", height, "nulls"
        )
        yield Section(
            "The figures among their nulls",
            "Each grey dot is one draw from a null: what the same figure comes to when there is "
            "nothing to find. The diamond is the measured figure, in blue if it beats the null.",
            "Further right is more evidence, and each row has its own scale. p is the share of the "
            "dots and the diamond that lie at or beyond the diamond. It is raised to allow for the "
            "number of layers or cells, where several were tried.",
            [plot],
            in_terminal=False,
        )


def others(result: Result) -> Iterator[Section]:
    first = list(map(id, leading(result)))
    rows = [
        [name, answer.outcome, f"{answer.question} {answer.because}"]
        for name, answer in result.answers.items()
        if id(answer) not in first
    ]
    if rows:
        table = Table(["name", "answer", "question and reason"], rows, prose=True)
        finding = f"There are {len(rows):,} more answers, which result.json also holds."
        yield Section("Every other answer", finding, tables=[table], in_terminal=False, folded=True)


def _draw(canvas: Any, answers: Sequence[Answer]) -> None:
    import numpy as np

    heights = [h for answer in answers for h in (0.8, *[1.0] * len(answer.tests))]
    rows = iter(canvas.subplots(len(heights), 1, height_ratios=heights))
    for answer in answers:
        title = next(rows)
        title.axis("off")
        question = textwrap.shorten(answer.question, 88, placeholder="…")
        where = {"xycoords": ("figure fraction", "axes fraction"), "in_layout": False}
        title.annotate(
            f"{question} {answer.outcome.capitalize()}.",
            (0.01, 0),
            size=9.5,
            weight="bold",
            **where,
        )
        for test in answer.tests:
            axes = next(rows)
            spread = np.random.default_rng(0).uniform(-0.6, 0.6, len(test.draws))
            axes.plot(test.draws, spread, ".", color=GREY, alpha=0.6, markersize=6)
            axes.plot([test.statistic], [0], "D", color=BLUE if test.passed else RED, markersize=7)
            label = f"{textwrap.shorten(test.null, 48, placeholder='…')}\np = {test.p:.2g}"
            axes.set(ylim=(-1, 1))
            axes.set_yticks([0], [label], size=9)
            axes.spines["left"].set_visible(False)
            axes.tick_params(axis="y", length=0)
            axes.tick_params(axis="x", labelsize=8, length=2, pad=1)
