"""Which columns a reader asks for, by name or by position, and which row names them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from sheaflens.data.cells import is_number, is_punctuated, key, spelled, word_count
from sheaflens.errors import InputError

Columns: TypeAlias = Sequence[str | int] | str | None  # in order, or as "A,B"
Renames: TypeAlias = Mapping[str, str | int] | str | None  # ours -> theirs, or "OURS=THEIRS,..."

HEADER_WITHIN = 30  # rows


@dataclass(frozen=True)
class Schema:
    """The sets of columns that a reader accepts, best first, and what to say if none is there."""

    layouts: Sequence[Sequence[str]]
    fix: str
    # Further sets of names by which to know a header, when the columns are given by position.
    headers: Sequence[Sequence[str]] = ()

    def matches(self, names: Iterable[str]) -> list[Sequence[str]]:
        """The layouts that a table with these columns has."""
        keys = [key(name) for name in names]
        return [each for each in self.layouts if all(places(name, keys) for name in each)]

    def is_header(self, cells: Iterable[object]) -> bool:
        """Whether a row holds all the names of a layout. A position is no name."""
        keys = {key(spelled(cell)[:200]) for cell in cells}
        named = (
            {key(n) for n in each if not position(n)} for each in (*self.layouts, *self.headers)
        )
        return any(names and names <= keys for names in named)

    def shares_a_name(self, cells: Iterable[object]) -> bool:
        """Whether a row holds any name of a layout. Single letters could as well be data."""
        names = {key(n) for each in (*self.layouts, *self.headers) for n in each if len(n) > 3}
        return any(key(spelled(cell)[:200]) in names for cell in cells)

    def missing(self, names: Sequence[str]) -> list[str]:
        """What these columns lack of the layout that they come closest to."""
        keys = [key(name) for name in names]
        closest = max(self.layouts, key=lambda each: sum(bool(places(n, keys)) for n in each))
        return [name for name in closest if not places(name, keys)]


def unnamed(number: int) -> str:
    """What a column without a name is called."""
    return f"column {number}"


def position(name: str) -> int:
    """The position that `name` is, counted from 1, or else 0."""
    return int(name) if name.isdecimal() and len(name) <= 3 else 0


def places(name: str, keys: Sequence[str]) -> list[int]:
    """The indices of the columns with this name or, if there is none, at this position."""
    wanted, number = key(name), position(name)
    named = [index for index, each in enumerate(keys) if each == wanted]
    return named or ([number - 1] if 0 < number <= len(keys) else [])


def looks_like_header(first: Sequence[object], below: Sequence[Sequence[object]]) -> bool:
    """Whether a row of unknown names is a header: plainer than nearly every row below it."""

    def rank(cell: object) -> int:
        text = spelled(cell)
        return 2 if is_punctuated(text) or is_number(text) else int(word_count(text) >= 3)

    names = [name for name in map(spelled, first) if name]
    if len(names) > 1 and names == [str(number) for number in range(len(names))]:
        return True  # as pandas writes columns without names
    if any(rank(cell) == 2 for cell in first):
        return False
    columns = ([row[index] for row in below if index < len(row)] for index in range(len(first)))
    return any(
        sum(rank(cell) > rank(name) for cell in column) > 0.8 * len(column)
        and (len(column) > 2 or not any(is_number(spelled(cell)) for cell in column))
        for name, column in zip(first, columns, strict=True)
    )


def column_names(columns: Sequence[str | int] | str, usage: str, most: int) -> list[str]:
    """Check the `columns` argument of a reader."""
    names = columns.split(",") if isinstance(columns, str) else list(map(str, columns))
    keys = set(map(key, names)) - {""}
    if not 2 <= len(names) <= most or len(keys) < len(names):
        raise InputError(
            f"Cannot use the columns {names}; give different names or positions, between commas, "
            f"as {usage}."
        )
    return [name.strip() for name in names]


def column_renames(columns: Renames, known: Sequence[str], flag: str) -> dict[str, str]:
    """Check the `columns` argument of a reader whose columns are too many to give in order."""
    if isinstance(columns, Mapping):
        given = [(ours, str(theirs)) for ours, theirs in columns.items()]
    else:
        parts = columns.split(",") if isinstance(columns, str) else columns or ()
        given = [str(part).partition("=")[::2] for part in parts]
    ours = {key(name): name for name in known}
    renames = {ours.get(key(name), ""): theirs.strip() for name, theirs in given}
    if len(renames) < len(given) or not all(renames.values()) or "" in renames:
        raise InputError(
            f"Cannot use the columns {columns!r}; write {flag} NAME=COLUMN,… with each NAME once, "
            f"out of {', '.join(known)}."
        )
    return renames
