"""The terminal summary."""

import re
from collections.abc import Iterator

from rich import box
from rich.console import Console, Group, RenderableType
from rich.padding import Padding
from rich.table import Table as RichTable
from rich.text import Text

from sheaflens.report.answers import leading
from sheaflens.report.section import Table
from sheaflens.report.sections import headline, sections
from sheaflens.results.result import Result

COLORS = {
    "yes": "bold green",
    "small": "bold cyan",
    "no": "bold red",
    "inconclusive": "bold yellow",
}
CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def literal(text: str, style: str = "") -> Text:
    """Text with no markup, and with control characters spelled out."""
    return Text(CONTROL.sub(lambda match: ascii(match[0])[1:-1], text), style)


def summary(result: Result) -> Group:
    return Group(*_parts(result))


def as_text(result: Result) -> str:
    console = Console(width=110, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(summary(result))
    return captured.get()


def _parts(result: Result) -> Iterator[RenderableType]:
    yield literal(f"sheaflens {result.study}: {result.provenance['model']}", "bold")
    yield literal(headline(result), "dim")
    for answer in leading(result):
        yield Text()
        yield literal(answer.question, "bold")
        outcome = literal(f"{answer.outcome.capitalize()}. ", COLORS[answer.outcome])
        yield Padding(Text.assemble(outcome, literal(answer.because)), (0, 0, 0, 2), expand=False)
    for section in sections(result):
        if section.in_terminal:
            yield Text()
            yield literal(section.title, "bold")
            yield literal(section.finding)
            yield from map(_table, section.tables)
    yield Text()
    yield from (literal(note, "dim") for note in result.notes)


def _table(table: Table) -> RichTable:
    drawn = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, header_style="dim", collapse_padding=True
    )
    for name in table.header:
        drawn.add_column(literal(name), overflow="fold")
    for row in table.rows:
        drawn.add_row(*map(literal, row))
    return drawn
