"""Leave out what people write just above and below their data: a second header, a total, a note."""

import re
from collections.abc import Sequence

from sheaflens.data.cells import is_number, is_punctuated, is_sentence, key, spelled, word_count
from sheaflens.data.table import Table

_ABOVE, _BELOW = "taken for a second header", "taken for a footer"
_MOST = 3  # rows at either end
_FEWEST_BETWEEN = 4  # With fewer rows of data, nothing can stand out from them.
_FOOTER = re.compile(
    r"(((grand|sub) ?)?totals?( \w+)?|sum|summe|count|average|合計|合计|итого):?"
    r"|(sources?:|notes?:|# ).*"
)
_BRACKETED = re.compile(r"\(.*\)|<.*>|\[[^'\"]*\]|-*")


def without_captions(table: Table, names: Sequence[str]) -> Table:
    """Leave out a row below the header that describes the columns `names`, and totals and notes."""
    if table.scripted:
        return table
    columns = [list(map(spelled, table.values(name))) for name in names]
    captions = [
        all(_BRACKETED.fullmatch(cell) for cell in cells)
        or any(
            _names_column(cell, table.name(name)) for name, cell in zip(names, cells, strict=True)
        )
        for cells in zip(*columns, strict=True)
    ]
    table = _without_ends(table, captions, below=False)
    firsts = (next(filter(None, map(spelled, cells)), "") for _, cells in table.rows)
    return _without_ends(table, [bool(_FOOTER.fullmatch(c.lower())) for c in firsts], above=False)


def without_strays(table: Table, names: Sequence[str]) -> Table:
    """In columns of sentences, also leave out first and last rows that have none."""
    if table.scripted:
        return table
    table = without_captions(table, names)
    rows = zip(*(map(spelled, table.values(name)) for name in names), strict=True)
    strays = [
        any(cells)
        and not any(map(is_punctuated if any(map(is_number, cells)) else is_sentence, cells))
        for cells in rows
    ]
    return _without_ends(table, strays)


def _names_column(cell: str, name: str) -> bool:
    """Whether a cell such as "Prompt text" only says what the column `prompt` holds."""
    if len(cell) > 40 or word_count(cell) > 3 or is_punctuated(cell):
        return False
    return len(name) > 3 and key(name) in map(key, (cell, *cell.split()))


def _without_ends(
    table: Table, odd: list[bool], *, above: bool = True, below: bool = True
) -> Table:
    """Leave out short runs of odd rows at the ends, unless such rows are also found between."""
    if all(odd):
        return table
    first, last = odd.index(False), odd[::-1].index(False)
    between = odd[first : len(odd) - last]
    if len(between) < _FEWEST_BETWEEN or sum(between) > len(between) / 100:
        return table
    first, last = (n if end and n <= _MOST else 0 for n, end in ((first, above), (last, below)))
    return table.without([*[_ABOVE] * first, *[None] * (len(odd) - first - last), *[_BELOW] * last])
