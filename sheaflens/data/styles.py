"""Texts in the style to steer towards, and in the style to steer away from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sheaflens.data.files import Location, fetch
from sheaflens.data.formats import read_table
from sheaflens.data.source import Source
from sheaflens.data.table import Schema, Table, column_names

_USAGE = "--style-columns TARGET,SOURCE"
_LAYOUTS = [("target", "source"), ("casual", "formal")]


@dataclass(frozen=True)
class Styles:
    """Two sets of texts. If `paired`, the texts at one index come from one row."""

    target: tuple[str, ...] = field(repr=False)
    source_texts: tuple[str, ...] = field(repr=False)
    target_name: str
    source_name: str
    paired: bool
    source: Source


def read_styles(source: Location = None, *, columns: Sequence[str] | None = None) -> Styles:
    """Read a file, or with None the built-in sample. `columns` is (target, source)."""
    layouts = _LAYOUTS if columns is None else [column_names(columns, _USAGE, most=2)]
    fix = (
        f"name the columns target and source in a header, or choose them with {_USAGE} "
        "(columns= in Python)."
    )
    table, names = read_table(fetch(source, "styles.tsv", {}), Schema(layouts, fix))
    target, origin = (_column(table, name) for name in names)
    unused = len(table.rows) - max(len(target), len(origin))
    left_out = Counter({"with no text in either style": unused})
    paired = len(target) == len(origin)
    return Styles(target, origin, names[0], names[1], paired, table.source(left_out))


def _column(table: Table, name: str) -> tuple[str, ...]:
    """A column may end early, but a gap in it would shift the pairs below."""
    texts = table.texts(name)
    while texts and not texts[-1]:
        texts.pop()
    if not texts:
        raise table.file.error(f"the column {name} is empty; give it at least one text.")
    if "" in texts:
        raise table.error(texts.index(""), f"{name} is empty; fill it in or close the gap.")
    return tuple(texts)
