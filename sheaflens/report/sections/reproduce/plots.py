"""The paper's figures: a study's own plot under both protocols, or three columns as intervals."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, ORANGE, forest, log_scale
from sheaflens.report.section import Plot, Section
from sheaflens.report.sections.reproduce.columns import PROTOCOLS, Columns, Row
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result


def side_by_side(
    columns: Columns, step: str, sections: Callable[[Result], Iterator[Section]], name: str
) -> Plot:
    """The first plot that `sections` gives for a step, once for each protocol."""
    plots = [next(sections(columns.step(step, protocol))).plots[0] for protocol in PROTOCOLS]

    def draw(canvas: Any) -> None:
        halves = canvas.subfigures(1, len(plots))
        for half, plot, title in zip(halves, plots, PROTOCOLS.values(), strict=True):
            plot.draw(half)
            half.suptitle(title, fontsize=10, fontweight="bold")

    return Plot(draw, f"{plots[0].description}, under both protocols", plots[0].height, name)


def ratios(columns: Columns, rows: Sequence[Row], axis: str, name: str) -> Plot:
    """Each row's published and measured ratios, against a null of 1."""
    marks = []
    for row in rows:
        cells = {"published": columns.cited(row)}
        cells |= {label: columns.measured(row, protocol) for protocol, label in PROTOCOLS.items()}
        for (label, cell), color in zip(cells.items(), (GREY, ORANGE, BLUE), strict=True):
            if isinstance(cell, Figure):
                marks.append((f"{row.label}: {label}", cell, color))

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        forest(axes, marks, 1)
        axes.set_xlabel(axis)
        log_scale(axes, "x")

    return Plot(draw, f"{axis.capitalize()}, with intervals", 0.8 + 0.24 * len(marks), name)
