"""Read CSV and its relatives: find the header and the separator, then settle what quotes mean."""

import csv
import io
import re
from collections import Counter
from itertools import islice

from sheaflens.data.cells import quote, width
from sheaflens.data.columns import HEADER_WITHIN, Schema
from sheaflens.data.files import File
from sheaflens.data.formats.grid import SAMPLED, find_start, from_grid, not_empty
from sheaflens.data.table import Row, Table
from sheaflens.errors import InputError

_SEPARATORS = "\t,;|"
_SPACE_AFTER_QUOTES = re.compile(r'\s*"[^"]*" +\n?')
_RULE = re.compile(r"[\s|:]*-[\s|:-]*")  # below the header of a Markdown table


def read_delimited(file: File, text: str, schema: Schema) -> Table:
    lines = io.StringIO(text).readlines()  # str.splitlines would also split inside texts.
    top = list(islice(((n, line) for n, line in enumerate(lines, 1) if line.strip()), SAMPLED))
    separator = _separator([line for _, line in top], schema)
    if separator == "|" and any(_RULE.fullmatch(line) for _, line in top):
        lines = ["\n" if _RULE.fullmatch(line) else line.removeprefix("|") for line in lines]
    sample = not_empty([(n, _split(lines[n - 1], separator)) for n, _ in top])
    if not sample:
        return Table(file, [], [], "line")
    index, has_header = find_start(sample, schema)
    # Titles and the header were read leniently, so a stray quote in them harms no row.
    head = sample[: index + has_header]
    start = sample[index][0] - 1 + has_header
    rows = _rows(file, lines, start, separator, width(sample[index][1]) if has_header else None)
    return from_grid(file, [*head, *rows], (index, has_header), "line", separator)


def _separator(lines: list[str], schema: Schema) -> str:
    """That of a known header, or else the one that gives most lines the same number of cells."""
    for line in lines[:HEADER_WITHIN]:
        found = [each for each in _SEPARATORS if schema.is_header(_split(line, each))]
        if found := [each for each in found if each in line]:
            return found[0]

    def agreement(separator: str) -> float:
        # Punctuation inside a text has a space after it, and a separator mostly has none.
        bare = re.escape(separator) + ('(?! [^"])' if separator in ",;" else "")
        splits = (width(_split(line, separator)) for line in lines if re.search(bare, line))
        return max(Counter(n for n in splits if n > 1).values(), default=0) / len(lines)

    # Texts seldom hold tabs, so they settle it. Without any separator, a line is one cell.
    best = max(_SEPARATORS, key=agreement)
    return "\t" if agreement("\t") > 0.3 or agreement(best) <= 0.3 else best


def _split(line: str, separator: str) -> list[str]:
    """The trimmed cells of one line, read leniently: good enough to recognise a header."""
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _rows(file: File, lines: list[str], start: int, separator: str, named: int | None) -> list[Row]:
    """The rows from index `start` on that are not empty, below a header of `named` columns.

    Quotes enclose cells if the whole file reads that way (QQP). If not, they are part of the
    texts (MRPC), provided that every line with one is then a full row and escapes none.
    """
    try:
        return _quoted(file, lines, start, separator)
    except InputError:
        numbered = enumerate(lines[start:], start + 1)
        rows = not_empty([(number, line.split(separator)) for number, line in numbered])
        least = named or Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
        ragged = not named and separator == "\t"
        full = (
            least <= len(cells) and (ragged or width(cells) <= least)
            for number, cells in rows
            if '"' in lines[number - 1]
        )
        plain = (_plain(cell) for _, cells in rows for cell in cells)
        if (named and '"' in lines[start - 1]) or not (all(full) and all(plain)):
            raise
        return rows


def _quoted(file: File, lines: list[str], start: int, separator: str) -> list[Row]:
    """Parse by the rules of CSV, but let no stray quote join rows."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    first = start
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
    return not_empty(rows)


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
