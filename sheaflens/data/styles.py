"""Texts in the style to steer towards, and in the style to steer away from."""

from dataclasses import dataclass, field

from sheaflens.data.cells import width
from sheaflens.data.columns import Columns, column_names
from sheaflens.data.files import Location, fetch
from sheaflens.data.repeats import REPEATED, repeat_causes
from sheaflens.data.sides import read_sides
from sheaflens.data.source import Source

_USAGE = "--style-columns TARGET,SOURCE"
_LAYOUTS = [("target", "source"), ("casual", "formal"), ("informal", "formal")]


@dataclass(frozen=True)
class Styles:
    """Two sets of texts. If `paired`, the texts at one index come from one row."""

    target: tuple[str, ...] = field(repr=False)
    source_texts: tuple[str, ...] = field(repr=False)
    target_name: str
    source_name: str
    paired: bool
    source: Source


def read_styles(
    source: Location = None, *, columns: Columns = None, encoding: str | None = None
) -> Styles:
    """Read the texts of two styles, one in each column.

    Args:
        source: A path, or None for the built-in sample, which goes from formal to casual.
        columns: The target's column and the source's, by name or by position from 1.
        encoding: That of a file which is not Unicode, such as "cp1250".

    Returns:
        The texts without repeats. They are paired row by row unless one column ends early.

    Example:
        styles = read_styles("moods.xlsx", columns=["glad", "sad"])
    """
    chosen = [] if columns is None else column_names(columns, _USAGE, most=2)
    file = fetch(source, "styles.tsv", encoding=encoding)
    table = read_sides(file, _LAYOUTS, chosen, _USAGE, ordered=True)
    names = [table.name(name) if name.isdecimal() else name for name in table.layout]
    rows = zip(*map(table.texts, table.layout), strict=True)
    table = table.without(None if any(row) else "with no text in either style" for row in rows)
    lengths = [width(table.texts(name)) for name in table.layout]
    if not all(lengths):
        name = names[lengths.index(0)]
        raise file.error(f"the column {name} is empty; give it at least one text.")

    if paired := lengths[0] == lengths[1]:
        table = table.complete(*table.layout)
        table = table.without(repeat_causes(zip(*map(table.texts, table.layout), strict=True)))
        if not table.rows:
            raise file.error("the two styles have the same texts; choose two different columns.")
        target, origin = map(table.texts, table.layout)
    else:
        # Each column is a list of its own, so a row is unused only if it adds to neither.
        new = [_new_texts(table.texts(name)) for name in table.layout]
        table = table.without(None if any(row) else REPEATED for row in zip(*new, strict=True))
        target, origin = (list(filter(None, texts)) for texts in new)
    return Styles(tuple(target), tuple(origin), names[0], names[1], paired, table.source())


def _new_texts(texts: list[str]) -> list[str]:
    """The column with its repeats emptied."""
    return ["" if cause else text for text, cause in zip(texts, repeat_causes(texts), strict=True)]
