"""Where data came from, and a sequence that remembers it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar, overload

T = TypeVar("T")


@dataclass(frozen=True)
class Source:
    """The provenance of one file. Every row read is either used or counted in `left_out`."""

    name: str
    sha256: str
    rows_read: int
    rows_used: int
    left_out: dict[str, int] = field(hash=False)

    def describe(self) -> str:
        """One sentence: how many rows were read, used and left out, and why."""
        rows = "row" if self.rows_read == 1 else "rows"
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in self.left_out.items())
        return (
            f"Read {self.rows_read:,} {rows} from {self.name}: "
            f"used {self.rows_used:,} and left out {reasons or 'none'}."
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
