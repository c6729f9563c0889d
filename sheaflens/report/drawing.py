"""The plots' colours, and marks that several of them use."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from sheaflens.results.figure import Figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

# Okabe and Ito's palette, which survives colour blindness.
BLUE, RED, GREEN, ORANGE, PINK, SKY = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#E69F00",
    "#CC79A7",
    "#56B4E9",
)
GREY = "#7a7f87"
PALETTE = (BLUE, RED, GREEN, ORANGE, PINK, SKY)


def log_scale(axes: Axes, which: str) -> None:
    """A logarithmic "x" or "y" axis with plain numbers. Call it after plotting."""
    from matplotlib.ticker import LogLocator, NullFormatter

    getattr(axes, f"set_{which}scale")("log")
    axis: Axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    steps = (1,) if high > 300 * low else (1, 2, 5) if high > 6 * low else (1, 1.5, 2, 3, 5, 7)
    axis.set_major_locator(LogLocator(subs=steps))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def percent_scale(axis: Axis) -> None:
    """Shares as percentages, as the tables give them."""
    from matplotlib.ticker import PercentFormatter

    axis.set_major_formatter(PercentFormatter(1))


def forest(axes: Axes, rows: Sequence[tuple[str, Figure, str]], null: float | None = None) -> None:
    """One labelled, coloured interval a row, from the top down."""
    for y, (_, figure, color) in enumerate(rows):
        if figure.value is not None:
            axes.plot([figure.value], [y], "o", color=color)
        if figure.low is not None and figure.high is not None:
            axes.plot([figure.low, figure.high], [y, y], color=color, linewidth=2)
    if null is not None:
        axes.axvline(null, color=GREY, linestyle="--", linewidth=1)
    axes.set_yticks(range(len(rows)), [label for label, _, _ in rows])
    axes.set_ylim(len(rows) - 0.5, -0.5)


def curve(
    axes: Axes, x: Sequence[float], figures: Sequence[Figure], label: str, color: str
) -> None:
    """A line through the values, with their intervals as a band. A missing value is a gap."""
    import numpy as np

    value, low, high = np.array([(f.value, f.low, f.high) for f in figures], float).T
    axes.plot(x, value, "o-", color=color, label=label, markersize=4)
    axes.fill_between(x, low, high, color=color, alpha=0.15, linewidth=0)
