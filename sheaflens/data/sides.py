"""Find the two columns of texts that pairs and styles are read from."""

from collections.abc import Sequence
from dataclasses import replace

from sheaflens.data.cells import is_number, is_sentence, spelled
from sheaflens.data.columns import Schema, position, unnamed
from sheaflens.data.files import File
from sheaflens.data.formats import any_table
from sheaflens.data.margins import without_strays
from sheaflens.data.table import Table

_SAMPLED = 500


def read_sides(
    file: File, known: Sequence[Sequence[str]], chosen: Sequence[str], usage: str, *, ordered: bool
) -> Table:
    """A table whose `layout` is its two columns of texts: the `chosen` ones, or a `known` pair.

    `usage` is the option that chooses them. Unless they are `ordered`, they need no header.
    """
    flag, first, second = usage.split()[0], *known[0]
    fix = f"name the columns {first} and {second} in a header, or choose them with {usage}"
    schema = Schema(known, f"{fix} (columns= in Python).")
    if chosen:
        schema = Schema([chosen], f"correct {usage}, in which positions count from 1.", known)
    table = any_table(file, schema)
    layouts = [tuple(layout[:2]) for layout in schema.matches(table.names)]
    if not layouts:
        texts = [n for n in _addresses(table) if _share_of_sentences(table, n) >= 0.5]
        if table.is_headerless and table.scripted and len(table.names) == 2:
            texts = _addresses(table)
        if chosen or len(texts) != 2:
            raise table.mismatch(schema)
        if ordered or not table.is_headerless:
            example = f"{fix}, as in {flag} '{','.join(texts)}'."
            raise table.mismatch(schema, example)
        layouts = [tuple(texts)]
    # A name can mislead: `paraphrase` may be a label, and `source` a website.
    if len(table.names) > 2 and (not chosen or any(map(position, chosen[:2]))):
        other = [n for layout in layouts for n in layout if not _holds_texts(table, n)]
        if not (layouts := [each for each in layouts if not {*each} & {*other}]):
            name = table.name(other[0])
            raise file.error(f"{name} holds labels or numbers, not texts; {schema.fix}")
    if len(layouts) > 1:
        readings = " or ".join(f"{flag} '{','.join(each)}'" for each in layouts)
        raise file.error(f"more than one pair of columns could be the texts; choose {readings}.")
    if len({*map(table.find, layouts[0])}) < 2:
        raise file.error(f"{' and '.join(layouts[0])} are the same column; {schema.fix}")
    return without_strays(replace(table, layout=layouts[0]), layouts[0])


def address(table: Table, index: int) -> str:
    """How an option names a column: by its name or, where that would not do, its position."""
    name = table.names[index]
    unusable = name in ("", unnamed(index + 1)) or {*name} & {*",'"} or table.names.count(name) > 1
    return str(index + 1) if unusable and str(index + 1) not in table.names else name


def _addresses(table: Table) -> list[str]:
    return [address(table, index) for index in range(len(table.names))]


def _sample(table: Table, name: str) -> list[str]:
    values = replace(table, rows=table.rows[:: 1 + len(table.rows) // _SAMPLED]).values(name)
    return [text for text in map(spelled, values) if text]


def _share_of_sentences(table: Table, name: str) -> float:
    texts = _sample(table, name)
    return sum(map(is_sentence, texts)) / min(len(table.rows), _SAMPLED)


def _holds_texts(table: Table, name: str) -> bool:
    """Sentences are texts. So are words, unless they are numbers or few that come again."""
    texts = _sample(table, name)
    if sum(map(is_sentence, texts)) >= len(texts) / 2:
        return True
    return sum(map(is_number, texts)) <= 0.8 * len(texts) and (
        len(set(texts)) > min(10, len(texts) / 2)
    )
