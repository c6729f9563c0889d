"""The unit that the terminal and the page both show, and how numbers are written."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from sheaflens.results.figure import Figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Canvas


@dataclass(frozen=True)
class Table:
    """Cells are plain text. `prose` tables wrap; in the others, numbers stay on one line."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    prose: bool = False


@dataclass(frozen=True)
class Plot:
    """Drawn only for the page and its files, so the terminal never waits for matplotlib."""

    draw: Callable[[Canvas], None]
    description: str
    height: float = 3.0  # inches, at a width of 8
    name: str = ""  # of its file; by default, from the description


@dataclass(frozen=True)
class Section:
    """`finding` is a plain sentence on what the figures show; `method` says how to read them."""

    title: str
    finding: str
    method: str = ""
    plots: Sequence[Plot] = ()
    tables: Sequence[Table] = ()
    in_terminal: bool = True
    folded: bool = False  # its tables open on a click


def number(value: float | None) -> str:
    """Three significant digits."""
    if value is None:
        return "–"
    return f"{value:,.0f}" if abs(value) >= 999.5 else f"{value:#.3g}".rstrip(".")


def percent(value: float | None) -> str:
    return "–" if value is None else f"{100 * value:.1f}%"


def fraction(value: float | None) -> str:
    """Four decimals, for values such as an AUC that crowd toward 1."""
    return "–" if value is None else f"{value:.4f}"


def shown(figure: Figure, style: Callable[[float | None], str] = number) -> str:
    """A value with its interval."""
    if figure.low is None and figure.high is None:
        return style(figure.value)
    # An end that is zero but for rounding would otherwise read as -1.86e-09.
    noise = 1e-6 * min(abs(figure.value or 0), abs(figure.high or 0))
    low = 0.0 if figure.low is not None and -noise < figure.low < 0 else figure.low
    return f"{style(figure.value)} [{style(low)}, {style(figure.high)}]"


def side_of(figure: Figure, null: float) -> int:
    """1 if the whole interval is above the null, −1 if below, and otherwise 0."""
    if figure.low is None or figure.high is None:
        return 0
    return (figure.low > null) - (figure.high < null)
