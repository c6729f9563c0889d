"""Progress bars, shown only to a person."""

from collections.abc import Iterable, Sequence
from typing import TypeVar

from rich.console import Console
from rich.progress import track

T = TypeVar("T")


def progress(steps: Sequence[T], description: str) -> Iterable[T]:
    console = Console(stderr=True)
    if len(steps) < 2 or not (console.is_terminal or console.is_jupyter):
        return steps
    return track(steps, description, console=console, transient=True)
