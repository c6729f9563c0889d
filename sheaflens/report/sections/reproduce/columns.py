"""Rows of published and measured figures, and the questions that they bear on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from sheaflens.report.section import Plot, Section, Table, number, percent, shown
from sheaflens.results.details.reproduce import Published, StepDetails
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

PROTOCOLS = {"paper": "paper protocol", "default": "default protocol"}
RULE = (
    "An answer comes from a rank test against a null, and is not corrected for the number of "
    "questions. A question that no null applies to gets its figures alone."
)

Cell = Figure | str | None  # None was not run, or not published
Lookup = Callable[[str], Figure]  # one protocol's figures, by name
Style = Callable[[float | None], str]


@dataclass(frozen=True)
class Row:
    """`measure` names or derives our figure, and `cite` is a place in the paper and a key there."""

    label: str
    measure: str | Callable[[Lookup], Cell]
    cite: tuple[str, str] | None = None
    style: Style = number


@dataclass(frozen=True)
class Question:
    """`row` and `rival` are the figures that bear on it, and `answer` names its test, if any."""

    text: str
    row: Row
    rival: Row | None = None
    answer: str | None = None


@dataclass(frozen=True)
class Exhibit:
    """One table or figure of the paper. `tables` holds rows by the heading of their labels."""

    title: str
    method: str
    tables: Mapping[str, Sequence[Row]]
    questions: Sequence[Question] = ()
    plots: Sequence[Plot] = ()
    lead: str = ""  # stands where there is no question


class Columns:
    def __init__(self, result: Result) -> None:
        paper, steps = (
            result.detail("published", Published),
            result.detail("steps", dict[str, StepDetails]),
        )
        assert paper is not None and steps is not None
        self.result, self.paper, self._steps = result, paper, steps
        # Version 1 had either the paper's corpora or the built-in samples throughout.
        usual = {"pairs": "built-in" if result.settings["built_in"] else "paper"}
        self.corpora: Mapping[str, str] = result.settings.get("corpora", usual)
        self.sizes, self.built_in = result.settings["sizes"], result.settings["built_in"]
        self.published = "published" + (f" ({paper.model})" if paper.model else "")

    def cited(self, row: Row) -> Cell:
        if row.cite is None or self.paper.model is None:
            return None
        place, key = row.cite
        stated = self.paper.every.get(place, {}) | self.paper.figures.get(place, {})
        if isinstance(entry := stated.get(key), str | None):
            return entry
        return Figure(entry[0], entry[1], entry[2]) if isinstance(entry, list) else Figure(entry)

    def measured(self, row: Row, protocol: str) -> Cell:
        def lookup(name: str) -> Figure:
            return self.result[f"{protocol}.{name}"]

        if isinstance(row.measure, str):
            return self.result.summary.get(f"{protocol}.{row.measure}")
        return row.measure(lookup)

    def step(self, name: str, protocol: str = "paper") -> Result:
        """One step as its own study would have returned it, for that study's plots."""
        prefix, stored = f"{protocol}.{name}.", self._steps[f"{protocol}.{name}"]
        summary = {
            f"{stored.topic}.{key.removeprefix(prefix)}": figure
            for key, figure in self.result.summary.items()
            if key.startswith(prefix)
        }
        own: dict[str, Any] = {"settings": stored.settings, "details": stored.details}
        return replace(self.result, summary=summary, answers={}, **own)

    def has_step(self, name: str) -> bool:
        return f"paper.{name}" in self._steps

    def outcome(self, question: Question, protocol: str) -> str | None:
        answer = self.result.answers.get(f"{protocol}.{question.answer}")
        return answer.outcome if answer else None

    def text(self, row: Row, protocol: str | None, *, interval: bool = True) -> str:
        """A cell of our column for `protocol`, or with None, of the published one."""
        if protocol is None:
            cell, style = self.cited(row), _as_printed(row.style)
            absent = "–" if self.paper.model else "none"
        else:
            cell, style, absent = self.measured(row, protocol), row.style, "not run"
        if isinstance(cell, Figure):
            return shown(cell, style) if interval else style(cell.value)
        return cell or absent

    def section(self, exhibit: Exhibit) -> Section:
        tables = [self._table(heading, rows) for heading, rows in exhibit.tables.items()]
        finding = " ".join(map(self._finding, exhibit.questions)) or exhibit.lead
        return Section(exhibit.title, finding, exhibit.method, exhibit.plots, tables, False)

    def _finding(self, question: Question) -> str:
        paper, default = (self.outcome(question, protocol) for protocol in PROTOCOLS)
        if paper is None:
            return f"{question.text} The table has the figures, and no test was run."
        differing = f"the paper protocol, and {default} under the default"
        under = "both protocols" if paper == default else differing
        return f"{question.text} {paper.capitalize()} under {under}."

    def _table(self, heading: str, rows: Sequence[Row]) -> Table:
        rows = [row for row in rows if self.cited(row) or self.measured(row, "paper")]
        header = [heading, self.published, *PROTOCOLS.values()]
        cells = [[row.label, *(self.text(row, p) for p in (None, *PROTOCOLS))] for row in rows]
        # Figures from the built-in samples are no test of published ones.
        if not self.built_in and any(matches := list(map(self._match, rows))):
            header.append("paper protocol ÷ published")
            cells = [[*line, match] for line, match in zip(cells, matches, strict=True)]
        return Table(header, cells)

    def _match(self, row: Row) -> str:
        cited, ours = self.cited(row), self.measured(row, "paper")
        if not (isinstance(cited, Figure) and isinstance(ours, Figure)):
            return ""
        if (a := _span(cited)) is None or (b := _span(ours)) is None:
            return ""
        ratio = f"{(ours.value or 0) / cited.value:.2f}" if cited.value else ""
        return ", ".join(filter(None, [ratio, "overlaps" * (a[0] <= b[1] and b[0] <= a[1])]))


def count(value: float | None) -> str:
    return "–" if value is None else f"{value:.0f}"


def extreme(which: str, names: Sequence[str]) -> Callable[[Lookup], Figure]:
    """The "peak" or the "least" of some figures."""

    def pick(lookup: Lookup) -> Figure:
        figures = [figure for figure in map(lookup, names) if figure.value is not None]
        choose = max if which == "peak" else min
        return choose(figures, key=lambda figure: figure.value or 0, default=Figure(None))

    return pick


def _span(cell: Cell) -> tuple[float, float] | None:
    """The interval, or the value alone. An interval with one end is open at the other."""
    if not isinstance(cell, Figure) or cell.value is None:
        return None
    if cell.low is None and cell.high is None:
        return cell.value, cell.value
    infinity = float("inf")
    return -infinity if cell.low is None else cell.low, infinity if cell.high is None else cell.high


def _as_printed(style: Style) -> Style:
    """A cited figure is neither rounded nor padded."""
    if style is percent:
        return lambda value: f"{100 * (value or 0):g}%"
    return lambda value: f"{value:,g}"
