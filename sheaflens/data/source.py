"""Where data came from, and a sequence that remembers it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar, overload

from sheaflens.data.cells import quote

T = TypeVar("T")

LINES_KEPT = 100  # for each cause
_LINES_SHOWN = 3


@dataclass(frozen=True)
class Source:
    """The provenance of one file. Every row read is either used or counted in `left_out`.

    Attributes:
        left_out: How many rows were left out, by cause.
        lines: The numbers of the first hundred of those rows, by cause.
        unit: What those numbers count: "line", "row" or "record".
        first_row: The columns used, each with its cell in the first row that was used.
        encoding: That of a text file.
    """

    name: str
    sha256: str
    rows_read: int
    rows_used: int
    left_out: dict[str, int] = field(hash=False)
    lines: dict[str, tuple[int, ...]] = field(default_factory=dict, hash=False)
    unit: str = "line"
    first_row: dict[str, str] = field(default_factory=dict, hash=False)
    encoding: str | None = None

    def describe(self) -> str:
        """How many rows were read, used and left out, and why; then the columns and one row."""
        rows = "row" if self.rows_read == 1 else "rows"
        encoding = "" if self.encoding in (None, "utf-8") else f" as {self.encoding}"
        reasons = ", ".join(map(self._reason, self.left_out))
        cells = ", ".join(f"{name} = {quote(cell)}" for name, cell in self.first_row.items())
        return (
            f"Read {self.rows_read:,} {rows} from {self.name}{encoding}: "
            f"used {self.rows_used:,} and left out {reasons or 'none'}."
            + (f" The first row used has {cells}." if cells else "")
        )

    def _reason(self, cause: str) -> str:
        count, lines = self.left_out[cause], self.lines.get(cause, ())[:_LINES_SHOWN]
        where = ", ".join(map(str, lines)) + ", …" * (count > len(lines))
        return f"{count:,} {cause}" + (
            f" ({self.unit}{'s' * (count > 1)} {where})" if lines else ""
        )


@dataclass(frozen=True)
class Sourced(Sequence[T], Generic[T]):
    """An immutable sequence with its provenance. A slice is a plain tuple."""

    items: tuple[T, ...] = field(repr=False)
    source: Source

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> tuple[T, ...]: ...
    def __getitem__(self, index: int | slice) -> T | tuple[T, ...]:
        return self.items[index]

    def __iter__(self) -> Iterator[T]:
        return iter(self.items)

    def __len__(self) -> int:
        return len(self.items)
