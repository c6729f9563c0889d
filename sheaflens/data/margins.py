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
_ABOUT_TEXT = re.compile(r"\b(sentence|text|paraphrase|original)\b", re.IGNORECASE)
_BRACKETED = re.compile(r"\(.*\)|<.*>|\[[^'\"]*\]|-*")


def without_captions(table: Table, names: Sequence[str]) -> Table:
    """Leave out a row below the header that describes the columns `names`, and totals and notes."""
    if table.scripted:
        return table
    headings = [key(table.name(name)) for name in names]
    rows = zip(*(map(spelled, table.values(name)) for name in names), strict=True)
    captions = [_is_caption(cells, headings) for cells in rows]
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


def _is_caption(cells: Sequence[str], headings: Sequence[str]) -> bool:
    """Whether a row only says what its columns hold, as "Prompt text" does below `prompt`."""
    if any(len(cell) > 80 or is_punctuated(cell) for cell in cells):
        return False
    return all(_BRACKETED.fullmatch(cell) or _ABOUT_TEXT.search(cell) for cell in cells) or any(
        len(heading) > 3 and word_count(cell) <= 3 and heading in map(key, (cell, *cell.split()))
        for cell, heading in zip(cells, headings, strict=True)
    )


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
