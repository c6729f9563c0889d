"""Read CSV and its relatives: find the header and the separator, then settle what quotes mean."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import TypeAlias

from sheaflens.data.files import File
from sheaflens.data.table import Schema, Table, key, quote
from sheaflens.errors import InputError

_Lines: TypeAlias = list[tuple[int, list[str]]]

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 30  # lines
_PUNCTUATED = re.compile(r"\s.*[.!?]\W?$|[\u3002\uff01\uff1f]$")
_SENTENCE = re.compile(_PUNCTUATED.pattern + r"|(\s+\S+){4}")  # or five words
_SPACE_AFTER_QUOTES = re.compile(r'\s*"[^"]*" +\n?')
_RULE = re.compile(r"[\s|:]*---[\s|:-]*")  # below the header of a Markdown table


def read_delimited(file: File, text: str, schema: Schema) -> Table:
    lines = io.StringIO(text).readlines()  # str.splitlines would also split inside texts.
    top = list(islice((index for index, line in enumerate(lines) if line.strip()), _HEADER_WITHIN))
    splits = [(index, each, _split(lines[index], each)) for index in top for each in _SEPARATORS]
    for index, separator, cells in splits:
        if schema.match(cells):
            return _below_header(file, lines, index, separator, cells)

    # Texts seldom hold tabs, so a tab settles the separator.
    first = [
        (separator, cells)
        for index, separator, cells in splits[: len(_SEPARATORS)]
        if _is_data([_split(lines[each], separator) for each in top[:2]])
        and (separator == "\t" or "\t" not in lines[index])
    ]
    if schema.headerless and len(first) == 1:
        return Table(file, schema.layouts[0], _rows(file, lines, 0, *first[0]), "line")
    raise schema.mismatch(file, _likely_header(splits))


def _likely_header(splits: list[tuple[int, str, list[str]]]) -> list[str]:
    """For a message: the first line of the shape that most lines have."""
    shapes = Counter((each, _width(cells)) for _, each, cells in splits if _width(cells) > 1)
    usual = max(shapes, key=lambda shape: shapes[shape], default=None)
    rows = (cells for _, each, cells in splits if usual in (None, (each, _width(cells))))
    return next(rows, [])


def _split(line: str, separator: str) -> list[str]:
    """The trimmed cells of one line, read leniently: good enough to recognise a header."""
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _width(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _is_data(rows: list[list[str]]) -> bool:
    """Whether the first row is two sentences. If only the next has full stops, it is a header."""

    def both(pattern: re.Pattern[str], cells: list[str]) -> bool:
        return _width(cells) == 2 and all(pattern.search(cell[-200:]) for cell in cells[:2])

    bare = not any(_PUNCTUATED.search(cell[-200:]) for cell in rows[0])
    return both(_SENTENCE, rows[0]) and not (bare and both(_PUNCTUATED, rows[-1]))


def _below_header(
    file: File, lines: list[str], index: int, separator: str, header: list[str]
) -> Table:
    width = _width(header)
    file.check_size(rows=len(lines) - index - 1, columns=width)
    ruled = separator == "|" and _RULE.fullmatch("".join(lines[index + 1 : index + 2]))
    rows = _rows(file, lines, index + (2 if ruled else 1), separator, header)
    # Joined files repeat their header. The first test only saves time.
    names, keys = header[:width], list(map(key, header[:width]))
    last = names[-1].lower()
    data = [
        (number, cells)
        for number, cells in rows
        if cells[width - 1].strip().lower() != last or list(map(key, cells[:width])) != keys
    ]
    # A title is no row, but a full line above the header may be one, so it is accounted for.
    above = sum(_width(_split(line, separator)) >= width for line in lines[:index] if line.strip())
    left_out = Counter({"above the header": above, "repeating the header": len(rows) - len(data)})
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    return Table(file, names, data, "line", left_out)


def _rows(file: File, lines: list[str], start: int, separator: str, header: list[str]) -> _Lines:
    """The rows from index `start` on that are not empty, padded to the header's width.

    Quotes enclose cells if the whole file reads that way (QQP). If not, they are part of the
    texts (MRPC), provided that every line is then a full row and no cell escapes a quote.
    """
    width = _width(header)
    try:
        rows = _quoted(file, lines, start, separator)
    except InputError:
        numbered = enumerate(lines[start:], start + 1)
        rows = _not_empty([(number, line.split(separator)) for number, line in numbered])
        if (start and '"' in lines[start - 1]) or not all(
            _width(cells) <= width <= len(cells) and all(map(_plain, cells)) for _, cells in rows
        ):
            raise
    # A spare empty cell is harmless on every row, or after a tab. On some rows only, it is the
    # sign of an unquoted comma that pushed the cells along.
    most = max(len(header), min((len(cells) for _, cells in rows), default=0))
    for number, cells in rows:
        if len(cells) > width and (
            _width(cells) > width or (len(cells) > most and separator != "\t")
        ):
            raise file.error(
                f"there are {len(cells)} cells for {width} columns; put quotes around a text "
                f"that holds {separator!r}, or name the extra column.",
                f"line {number}",
            )
    return [(number, cells + [""] * (width - len(cells))) for number, cells in rows]


def _quoted(file: File, lines: list[str], start: int, separator: str) -> _Lines:
    """Parse by the rules of CSV, but let no stray quote join rows."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows, first = [], start
    try:
        for cells in reader:
            end = start + reader.line_num
            if end - first > 1 and _joins_rows(lines[first:end], cells, separator):
                raise csv.Error
            rows.append((first + 1, cells))
            first = end
    except csv.Error:
        problem = (
            f"a quote in {quote(lines[first].strip())} does not enclose one cell; put the text in "
            'quotes with no space after them, and double those inside it (""), or use JSON Lines.'
        )
        if len(lines[first]) > csv.field_size_limit():
            problem = f"a cell is over the limit of {csv.field_size_limit():,} characters; cut it."
        raise file.error(problem, f"line {first + 1}") from None
    return _not_empty(rows)


def _joins_rows(lines: list[str], cells: list[str], separator: str) -> bool:
    """Whether a record of several lines could as well be several rows."""
    if not any("\n" in cell and separator in cell for cell in cells):
        return False
    if separator == "\t":
        return True
    # Punctuation inside a text has a space after it, and a separator mostly has none.
    bare = sum(line.count(separator) - line.count(separator + " ") for line in lines)
    full = all(line.count(separator) == len(cells) - 1 for line in lines if line.strip())
    return full and bare != len(cells) - 1


def _plain(cell: str) -> bool:
    """Whether a cell may be taken as written: it is no attempt at quoting, and not too long."""
    text = cell.strip()
    escapes = text[:1] == text[-1:] == '"' and ('""' in text[1:-1] or '\\"' in text[1:-1])
    return (
        not (escapes or _SPACE_AFTER_QUOTES.fullmatch(cell)) and len(text) <= csv.field_size_limit()
    )


def _not_empty(rows: _Lines) -> _Lines:
    return [row for row in rows if any(map(str.strip, row[1]))]
