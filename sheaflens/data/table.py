"""The table that every format is read into: its columns, and the account of its rows."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

from sheaflens.data.cells import filled, is_number, key, look, quote, read_numbers, spelled, tidy
from sheaflens.data.columns import Schema, places, unnamed
from sheaflens.data.files import File
from sheaflens.data.source import LINES_KEPT, Source
from sheaflens.errors import InputError

Row: TypeAlias = tuple[int, Sequence[Any]]  # its line or record number in the file, its cells

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # JSON and Parquet can hold these
_FAILED_FORMULA = re.compile(r"#(N/A|(NAME\?|(REF|VALUE|DIV/0|NUM|NULL|SPILL|CALC|ERROR)!))")
_DIGITS = re.compile("[0-9]+")  # These stay as written: 007 and long ids would change.
_LIST_OF_ONE = re.compile(r"""\[(?:'([^']+)'|"([^"]+)")\]""")  # as pandas writes one in a cell


@dataclass(frozen=True)
class Table:
    """Rows that are not wholly empty, each with at least one cell for every name."""

    file: File
    names: Sequence[str]
    rows: Sequence[Row]
    unit: str  # What the row numbers count: "line", "row" or "record".
    left_out: Mapping[str, Sequence[int]] = field(default_factory=dict)  # cause -> row numbers
    renames: Mapping[str, str] = field(default_factory=dict)
    layout: Sequence[str] = ()  # The columns that the reader needs.
    encoding: str | None = None
    scripted: bool = False  # Whether it is in a format that only programs write, such as JSON.

    def find(self, name: str) -> int | None:
        name = self.renames.get(name, name)
        found = places(name, [key(each) for each in self.names])
        if len(found) > 1:
            raise self.file.error(f"{len(found)} columns are named {name}; rename all but one.")
        return found[0] if found else None

    def name(self, name: str) -> str:
        """A column's name as the file spells it."""
        return name if (index := self.find(name)) is None else self.names[index]

    def values(self, name: str) -> list[Any]:
        """A column as it was parsed; all None if the table lacks it."""
        index = self.find(name)
        return [None if index is None else cells[index] for _, cells in self.rows]

    def texts(self, name: str, *, required: bool = False) -> list[str]:
        values = enumerate(self.values(name))
        return [self.text(value, row, name, required=required) for row, value in values]

    def numbers(self, name: str) -> list[float | None]:
        """A column's numbers, with None for any other cell."""
        texts = self.texts(name)
        try:
            return read_numbers(texts)
        except ValueError as error:
            raise self.error(
                texts.index(str(error)),
                f"{name} is {quote(str(error))}, whose separator could mark thousands or "
                "decimals; write the numbers like 1234.5.",
            ) from None

    def answers(self, name: str) -> list[str]:
        """A column of texts without what pandas adds: 1900.0 is 1900, and ['Lima'] is Lima."""
        texts = self.texts(name)
        texts = [one[1] or one[2] if (one := _LIST_OF_ONE.fullmatch(t)) else t for t in texts]
        numeric = all(map(is_number, filter(None, texts)))
        return [text.removesuffix(".0") for text in texts] if numeric else texts

    def categories(self, name: str, *, required: bool = False) -> list[str]:
        """A column that puts rows in groups, where a slip in typing would split a group.

        In a column of numbers, equal ones are spelled alike, and as `float` reads them.
        """
        texts = self.texts(name, required=required)
        if all(map(is_number, filter(None, texts))):
            numbers = self.numbers(name)
            if numbers.count(None) == texts.count(""):
                return [
                    text if number is None or _DIGITS.fullmatch(text) else f"{number:.15g}"
                    for text, number in zip(texts, numbers, strict=True)
                ]
        return self.names_in(name)

    def names_in(self, name: str) -> list[str]:
        """A column of names as they are written, none differing only in case or spacing."""
        texts, spellings = self.texts(name), dict[str, str]()
        for text in dict.fromkeys(texts):
            if (first := spellings.setdefault(look(text), text)) != text:
                raise self.error(
                    texts.index(text),
                    f"{name} is {quote(text)}, but {quote(first)} above; spell them alike, or make "
                    "them differ in more than case and spacing.",
                )
        return texts

    def text(self, value: object, row: int, name: str, *, required: bool = True) -> str:
        if isinstance(value, list) and len(value) < 2:
            value = value[0] if value else None
        if isinstance(value, list | dict | bytes):
            raise self.error(
                row, f"{self.name(name)} holds {quote(str(value))}; make it a single text."
            )
        text = spelled(value)
        if _FAILED_FORMULA.fullmatch(text):
            text = ""
        if required and not text:
            raise self.error(row, f"{name} is empty; fill it in or delete the {self.unit}.")
        if found := _NOT_TEXT.search(text):
            what = "a NUL character" if found[0] == "\0" else "half of a \\u surrogate pair"
            raise self.error(row, f"{self.name(name)} holds {what}; remove it.")
        return tidy(text)

    def without(self, causes: Iterable[str | None]) -> "Table":
        """Leave out each row that has a cause, and keep its number under that cause."""
        rows, left_out = [], {cause: list(numbers) for cause, numbers in self.left_out.items()}
        for row, cause in zip(self.rows, causes, strict=True):
            if cause:
                left_out.setdefault(cause, []).append(row[0])
            else:
                rows.append(row)
        return replace(self, rows=rows, left_out=left_out)

    def complete(self, *names: str) -> "Table":
        """Leave out the rows in which one of these columns is empty."""
        table = self
        for name in names:
            empty = [
                not (isinstance(value, list | dict) and filled(value))
                and not table.text(value, row, name, required=False)
                for row, value in enumerate(table.values(name))
            ]
            if too_many(sum(empty), len(empty)):
                raise table.error(
                    empty.index(True),
                    f"{table.name(name)} is empty, as in {sum(empty):,} of {len(empty):,} rows; "
                    "fill it in, or choose another column.",
                )
            cause = f"with {table.name(name)} empty"
            table = table.without(cause if each else None for each in empty)
        return table

    def mismatch(self, schema: Schema, fix: str = "") -> InputError:
        """The refusal of a table that has none of the layouts of `schema`."""
        shown, before = self.names, ""
        if self.is_headerless:
            shown = [spelled(cell) for cell in self.rows[0][1]]
            before = "no header above "
        found = before + ", ".join(map(quote, shown[:8])) + ", …" * (len(shown) > 8)
        missing = " or ".join(schema.missing(self.names))
        return self.file.error(f"no column is named {missing} (found {found}); {fix or schema.fix}")

    @property
    def is_headerless(self) -> bool:
        """pandas calls columns without names 0, 1 and so on."""
        return all(name == unnamed(n) or name.isdecimal() for n, name in enumerate(self.names, 1))

    def error(self, row: int, problem: str) -> InputError:
        return self.file.error(problem, f"{self.unit} {self.rows[row][0]}")

    def source(self, left_out: Counter[str] | None = None, columns: Sequence[str] = ()) -> Source:
        """The provenance. `left_out` counts rows of this table that the reader did not use."""
        counts = Counter({cause: len(numbers) for cause, numbers in self.left_out.items()})
        left_out = left_out or Counter()
        shown = [index for name in columns or self.layout if (index := self.find(name)) is not None]
        first = self.rows[0][1] if self.rows else [""] * len(self.names)
        return Source(
            name=self.file.name,
            sha256=self.file.sha256 or hashlib.sha256(self.file.data).hexdigest(),
            rows_read=len(self.rows) + counts.total(),
            rows_used=len(self.rows) - left_out.total(),
            left_out=dict(counts + left_out),
            lines={c: tuple(sorted(n)[:LINES_KEPT]) for c, n in self.left_out.items() if n},
            unit=self.unit,
            first_row={self.names[index]: spelled(first[index])[:200] for index in shown},
            encoding=self.encoding,
        )


def too_many(bad: int, rows: int) -> bool:
    """Whether bad rows are the rule, so that the file was misunderstood and must be refused."""
    return 2 * bad >= rows > 0
