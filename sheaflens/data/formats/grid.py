"""Make a table of numbered rows of cells, whose header may be anywhere near the top, or absent."""

from collections import Counter
from collections.abc import Sequence

from sheaflens.data.cells import filled, key, spelled, width
from sheaflens.data.columns import HEADER_WITHIN, Schema, looks_like_header, unnamed
from sheaflens.data.files import File
from sheaflens.data.table import Row, Table, too_many

SAMPLED = 200  # The rows from which a table's shape is judged.


def not_empty(rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if any(map(filled, row[1]))]


def find_start(rows: Sequence[Row], schema: Schema) -> tuple[int, bool]:
    """The index of the table's first row, after any title, and whether that row is a header."""
    top = [cells for _, cells in rows[:SAMPLED]]
    for index, cells in enumerate(top[:HEADER_WITHIN]):
        if schema.is_header(cells):
            return index, True
    counts = [sum(map(filled, cells)) for cells in top]
    usual = Counter(counts).most_common(1)[0][0]
    # One cell less allows for an index without a name, and for an empty label.
    index = next(n for n, count in enumerate(counts) if count >= min(usual, max(2, usual - 1)))
    first, *below = top[index:]
    return index, schema.shares_a_name(first) or looks_like_header(first, below)


def from_grid(
    file: File,
    rows: Sequence[Row],
    start: tuple[int, bool],
    unit: str,
    separator: str | None = None,
) -> Table:
    """`rows` are not empty. With a `separator`, a cell too many means that a text was split."""
    index, has_header = start
    header, body = rows[index][1] if has_header else (), rows[index + has_header :]
    names = [spelled(cell) for cell in header[: width(header)]]
    widths = [width(cells) for _, cells in body]
    if has_header and set(widths) == {len(names) + 1} and _counts_up(body):
        names = ["", *names]  # R writes no name above its row numbers.
    # A title is no row, but a full line above a header may be one, so it is accounted for.
    above = [number for number, cells in rows[:index] if width(cells) >= len(names)]
    named = len(names)
    if separator is None:
        columns = max(named, *widths, 0)
    else:
        # A header that ends in a separator has a last column without a name.
        columns = max(named, min(len(header), max(widths, default=0)))
        columns = columns or _usual_width(widths, separator)
    file.check_size(rows=len(body), columns=columns)
    names += [""] * (columns - named)

    # A spare empty cell is harmless on every row, or after a tab. On some rows only, it is the
    # sign of an unquoted comma that pushed the cells along.
    most = max(len(header), columns, min((len(cells) for _, cells in body), default=0))
    split = [
        used > columns or (len(cells) > most and separator not in ("\t", None))
        for used, (_, cells) in zip(widths, body, strict=True)
    ]
    if too_many(sum(split), len(body)):
        number, cells = body[split.index(True)]
        raise file.error(
            f"there are {len(cells)} cells for {columns} columns; put quotes around a text that "
            f"holds {separator!r}, or name the extra column.",
            f"{unit} {number}",
        )
    padded: list[Row] = [(n, [*cells, *[""] * (columns - len(cells))]) for n, cells in body]
    causes = [
        "with too many cells" if bad else "repeating the header" if again else None
        for bad, again in zip(split, _repeats(padded, names[:named]), strict=True)
    ]
    names = [name or unnamed(number) for number, name in enumerate(names, 1)]
    return Table(file, names, padded, unit, {"above the header": above}).without(causes)


def _counts_up(rows: Sequence[Row]) -> bool:
    firsts = [spelled(cells[0]) for _, cells in rows]
    return len(set(firsts)) == len(firsts) > 1 and all(map(str.isdecimal, firsts))


def _usual_width(widths: Sequence[int], separator: str) -> int:
    """Texts seldom hold tabs, so cells that many rows have after one are columns, as in STS."""
    counts = Counter(widths).most_common()
    often = [each for each, count in counts if count > 1 + len(widths) / 50 and separator == "\t"]
    return max(counts[0][0], *often, 0)


def _repeats(rows: Sequence[Row], names: Sequence[str]) -> list[bool]:
    """Which rows are the header again, as in joined files. The first test only saves time."""
    keys = [key(name) for name in names]
    return [
        bool(names)
        and spelled(cells[len(names) - 1]).lower() == names[-1].lower()
        and [key(spelled(cell)) for cell in cells[: len(names)]] == keys
        for _, cells in rows
    ]
