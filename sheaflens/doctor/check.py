"""One line of the doctor's report."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Check:
    """A fault stops sheaflens or spoils its results. A warning only slows or limits it.

    `table` has its header as the first row.
    """

    state: Literal["ok", "warning", "fault"]
    topic: str
    finding: str
    fix: str = ""
    table: Sequence[Sequence[str]] = ()


def cause(error: BaseException) -> str:
    """An error on one line. This package's own, which are ValueErrors, need no class name."""
    text = " ".join(str(error).split())
    return text if isinstance(error, ValueError) else f"{type(error).__name__}: {text}"


def guarded(topic: str, checks: Callable[[], Iterable[Check]], fix: str = "") -> Iterator[Check]:
    """A broken installation can raise anything, and the later checks must still run."""
    try:
        yield from checks()
    except Exception as error:
        yield Check("fault", topic, cause(error), fix)
