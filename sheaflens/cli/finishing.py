"""End a command: print the result first, then save it, so that neither loses the other."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from pathlib import Path

from sheaflens.errors import InputError
from sheaflens.results.result import Result


def finish(result: Result, folder: Path, save: Callable[[], None] | None = None) -> None:
    """`save` writes a resumable run's outputs. Any other result goes to `folder`, or near it."""
    from rich.console import Console

    from sheaflens.report.terminal import literal, summary

    console = Console()
    if not console.is_terminal:  # a log has no edge, so no table need break its words
        console.width = max(console.width, 120)
    fault = None
    try:
        console.print(summary(result))
    finally:  # a closed pipe must not cost the run
        if save is None:
            folder, fault = _save_somewhere(result, folder)
        else:
            save()
    if fault:
        console.print(literal(fault, "yellow"), soft_wrap=True)
    console.print(literal(f"Report: {folder / 'report.html'}", "bold"), soft_wrap=True)


def _save_somewhere(result: Result, folder: Path) -> tuple[Path, str | None]:
    """Where the result went and, if that is not `folder`, why."""
    try:
        result.save(folder)
        return folder, None
    except (InputError, OSError) as error:
        cause = (
            error.strerror if isinstance(error, OSError) else "it is no longer empty or writable"
        )
    for other in _other_places(folder.resolve()):
        with suppress(InputError, OSError):
            result.save(other)
            return other, f"The result is in {other}, since {folder} could not take it ({cause})."
    raise InputError(
        f"The result above could not be saved in {folder} ({cause}), beside it or in the temporary "
        "folder: copy the summary, or make room and run it again."
    )


def _other_places(folder: Path) -> Iterator[Path]:
    """Beside the folder, then in the temporary folder, which is often on another disk."""
    parents = [folder.parent]
    with suppress(OSError):  # raised if no temporary folder can be written
        parents.append(Path(tempfile.gettempdir()))
    for parent in parents:
        names = (parent / f"{folder.name}-{number}" for number in count(2))
        yield next(name for name in names if not name.exists())
