"""Read CSV and its relatives: find the header and the separator, then settle what quotes mean."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence

from sheaflens.data.files import File
from sheaflens.data.table import Row, Schema, Table, key, quote
from sheaflens.errors import InputError

_SEPARATORS = "\t,;|"
_HEADER_WITHIN = 30  # lines
_MAX_COLUMNS = 1000
_SENTENCE = re.compile(r"\s.*[.!?]\W?$|[。！？]$|(\s+\S+){4}")


def read_delimited(file: File, text: str, schema: Schema) -> Table:
    file.check_size(rows=text.count("\n") - 1)
    lines = io.StringIO(text).readlines()  # str.splitlines would also split inside texts.
    content = [index for index, line in enumerate(lines) if line.strip()]
    if lines[content[0]].startswith("```") and lines[content[-1]].strip() == "```":
        lines[content[0]] = lines[content[-1]] = "\n"

    for index in content[:_HEADER_WITHIN]:
        for separator in _SEPARATORS:
            if schema.match(header := _split(lines[index], separator)):
                return _below_header(file, lines, index, separator, header)

    # A header is never a pair of sentences, so such a row is data. Anything else could be either.
    splits = {each: _split(lines[content[0]], each) for each in _SEPARATORS}
    for separator, cells in splits.items():
        if schema.headerless and _two_sentences(cells):
            rows = _rows(file, lines, 0, separator, cells)
            return Table(file, schema.layouts[0], rows, "line")
    names = splits["\t"] if len(splits["\t"]) > 1 else max(splits.values(), key=len)
    raise schema.mismatch(file, names)


def _split(line: str, separator: str) -> list[str]:
    """The trimmed cells of one line, read leniently: good enough to recognise a header."""
    cells = next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _width(cells: Sequence[str]) -> int:
    """The number of cells, without the empty ones at the end."""
    return max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _two_sentences(cells: list[str]) -> bool:
    return _width(cells) == 2 and all(_SENTENCE.search(cell[-200:]) for cell in cells[:2])


def _below_header(
    file: File, lines: list[str], index: int, separator: str, header: list[str]
) -> Table:
    width = _width(header)
    if width > _MAX_COLUMNS:
        raise file.error(f"there are over {_MAX_COLUMNS:,} columns; delete those not needed.")
    rows = _rows(file, lines, index + 1, separator, header)
    # Joined files repeat their header. The first test only saves time.
    names, keys = header[:width], list(map(key, header[:width]))
    last = names[-1].lower()
    data = [
        (number, cells)
        for number, cells in rows
        if cells[width - 1].strip().lower() != last
        or [key(cell.lstrip("\ufeff")) for cell in cells[:width]] != keys
    ]
    # A title is no row, but a full line above the header may be one, so it is accounted for.
    above = sum(_width(_split(line, separator)) >= width for line in lines[:index] if line.strip())
    left_out = Counter({"above the header": above, "repeating the header": len(rows) - len(data)})
    names = [name or f"column {number}" for number, name in enumerate(names, 1)]
    return Table(file, names, data, "line", left_out)


def _rows(file: File, lines: list[str], start: int, separator: str, header: list[str]) -> list[Row]:
    """The rows from index `start` on that are not empty, padded to the header's width.

    Quotes enclose cells if the whole file reads that way (QQP). If not, they are part of the
    texts (MRPC), provided that every line is then a full row and no cell escapes a quote.
    """
    width = _width(header)
    try:
        rows = _quoted(file, lines, start, separator, width)
    except InputError:
        numbered = enumerate(lines[start:], start + 1)
        rows = _not_empty([(number, line.split(separator)) for number, line in numbered])
        if (start and '"' in lines[start - 1]) or not all(
            _width(cells) <= width <= len(cells) and not any(map(_escapes_quote, cells))
            for _, cells in rows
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


def _quoted(
    file: File, lines: list[str], start: int, separator: str, width: int
) -> list[tuple[int, list[str]]]:
    """Parse by the rules of CSV, but let no stray quote join rows."""
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows, first = [], start
    try:
        for cells in reader:
            end = start + reader.line_num
            if end - first > 1 and _joins_rows(lines[first:end], cells, separator, width):
                raise csv.Error
            rows.append((first + 1, cells))
            first = end
    except csv.Error as error:
        problem = (
            f"a quote in {quote(lines[first].strip())} does not enclose one cell; put the text in "
            'quotes and double those inside it (""), or save the data as JSON Lines.'
        )
        if "limit" in str(error) and '"' not in lines[first]:
            problem = f"a cell is over the limit of {csv.field_size_limit():,} characters; cut it."
        raise file.error(problem, f"line {first + 1}") from None
    return _not_empty(rows)


def _joins_rows(lines: list[str], cells: list[str], separator: str, width: int) -> bool:
    """Whether a record of several lines could as well be several rows."""
    return any("\n" in cell and separator in cell for cell in cells) and (
        separator == "\t" or all(line.count(separator) >= width - 1 for line in lines if line.strip())
    )


def _escapes_quote(cell: str) -> bool:
    cell = cell.strip()
    return cell[:1] == cell[-1:] == '"' and '""' in cell[1:-1]


def _not_empty(rows: list[tuple[int, list[str]]]) -> list[tuple[int, list[str]]]:
    return [row for row in rows if any(map(str.strip, row[1]))]
