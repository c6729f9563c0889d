"""The table that every format is read into, and how its columns are found by name."""

import hashlib
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from sheaflens.data.files import File
from sheaflens.data.source import Source
from sheaflens.errors import InputError

Row: TypeAlias = tuple[int, Sequence[Any]]  # its line or record number in the file, its cells
Renames: TypeAlias = Mapping[str, str] | str | None  # our name -> the file's, or "OURS=THEIRS,..."

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")  # JSON and Parquet can hold these
_UNSEEN = re.compile(r"[\s\u200b\ufeff]+")


def key(name: str) -> str:
    """What is compared of a column name: `Sentence 1` and `sentence_1` are `sentence1`."""
    return re.sub("[_-]+", "", _look(name))


def _look(text: str) -> str:
    """The text without what a reader of it overlooks: case, spacing and the width of letters."""
    return _UNSEEN.sub("", unicodedata.normalize("NFKC", text).casefold())


def tidy(text: str) -> str:
    """Trimmed and in NFC, so that equal-looking texts tokenize alike."""
    return unicodedata.normalize("NFC", text.strip())


def filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None


def quote(text: str) -> str:
    """A value from a file, short and on one line, for a message."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


@dataclass(frozen=True)
class Schema:
    """The sets of columns that a reader accepts, best first, and what to say if none is there."""

    layouts: Sequence[Sequence[str]]
    fix: str
    headerless: bool = False  # Whether two unnamed columns may stand for the first layout.

    def match(self, names: Iterable[str]) -> Sequence[str] | None:
        keys = set(map(key, names))
        return next((each for each in self.layouts if keys.issuperset(map(key, each))), None)

    def mismatch(self, file: File, names: Sequence[str]) -> InputError:
        wanted = max(self.layouts, key=lambda each: len({*map(key, each)} & {*map(key, names)}))
        missing = " or ".join(name for name in wanted if key(name) not in map(key, names))
        found = ", ".join(map(quote, names[:8])) + ", …" * (len(names) > 8)
        return file.error(f"no column is named {missing} (found {found}); {self.fix}")


@dataclass(frozen=True)
class Table:
    """Rows that are not wholly empty, each with at least one cell for every name."""

    file: File
    names: Sequence[str]
    rows: Sequence[Row]
    unit: str  # What the row numbers count: "line" or "record".
    left_out: Counter[str] = field(default_factory=Counter)
    renames: Mapping[str, str] = field(default_factory=dict)

    def find(self, name: str) -> int | None:
        name = self.renames.get(name, name)
        found = [index for index, each in enumerate(self.names) if key(each) == key(name)]
        if len(found) > 1:
            raise self.file.error(f"{len(found)} columns are named {name}; rename all but one.")
        return found[0] if found else None

    def values(self, name: str) -> list[Any]:
        """A column as it was parsed; all None if the table lacks it."""
        index = self.find(name)
        return [None if index is None else cells[index] for _, cells in self.rows]

    def texts(self, name: str, *, required: bool = False) -> list[str]:
        values = enumerate(self.values(name))
        return [self.text(value, row, name, required=required) for row, value in values]

    def categories(self, name: str, *, required: bool = False) -> list[str]:
        """A column that puts rows in groups, where a slip in typing would split a group."""
        texts, spellings = self.texts(name, required=required), dict[str, str]()
        for text in dict.fromkeys(texts):
            if (first := spellings.setdefault(_look(text), text)) != text:
                raise self.error(
                    texts.index(text),
                    f"{name} is {quote(text)}, but {quote(first)} above; spell them alike, or make "
                    "them differ in more than case and spacing.",
                )
        return texts

    def text(self, value: object, row: int, name: str, *, required: bool = True) -> str:
        if isinstance(value, list | dict | bytes):
            raise self.error(row, f"{name} holds {quote(str(value))}; make it a single text.")
        text = "" if value is None else str(value).strip()
        text = text.lower() if isinstance(value, bool) else text  # as JSON and TOML spell it
        if required and not text:
            raise self.error(row, f"{name} is empty; fill it in or delete the {self.unit}.")
        if found := _NOT_TEXT.search(text):
            what = "a NUL character" if found[0] == "\0" else "half of a \\u surrogate pair"
            raise self.error(row, f"{name} holds {what}; remove it.")
        return tidy(text)

    def error(self, row: int, problem: str) -> InputError:
        return self.file.error(problem, f"{self.unit} {self.rows[row][0]}")

    def source(self, left_out: Counter[str]) -> Source:
        """The provenance, given the rows of this table that a reader did not use."""
        return Source(
            name=self.file.name,
            sha256=hashlib.sha256(self.file.data).hexdigest(),
            rows_read=len(self.rows) + self.left_out.total(),
            rows_used=len(self.rows) - left_out.total(),
            left_out=dict(self.left_out + left_out),
        )


def column_names(columns: Sequence[str], usage: str, most: int) -> list[str]:
    """Check the `columns` argument of a reader."""
    names = columns.split(",") if isinstance(columns, str) else list(columns)
    keys = set(map(key, names)) - {""}
    if not 2 <= len(names) <= most or len(keys) < len(names):
        raise InputError(
            f"Cannot use the columns {names}; give different names, between commas, as {usage}."
        )
    return [name.strip() for name in names]


def column_renames(columns: Renames, known: Sequence[str], flag: str) -> dict[str, str]:
    """Check the `columns` argument of a reader whose columns are too many to give in order."""
    if isinstance(columns, str):
        given = [part.partition("=")[::2] for part in columns.split(",")]
    else:
        given = list((columns or {}).items())
    renames = {key(ours): theirs.strip() for ours, theirs in given}
    if len(renames) < len(given) or not all(renames.values()) or renames.keys() - set(known):
        raise InputError(
            f"Cannot use the columns {columns!r}; write {flag} NAME=COLUMN,… with each NAME once, "
            f"out of {', '.join(known)}."
        )
    return renames
