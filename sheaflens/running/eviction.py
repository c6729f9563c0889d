"""Keep a cache's folder within a size, while several processes share it."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def entries(folder: str | os.PathLike[str], pattern: str) -> Iterator[tuple[Path, os.stat_result]]:
    for path in Path(folder).glob(pattern):
        with suppress(FileNotFoundError):  # another process may be trimming too
            yield path, path.stat()


def keep_newest(folder: str | os.PathLike[str], pattern: str, room: float) -> None:
    for path, stat in sorted(entries(folder, pattern), key=lambda entry: -entry[1].st_mtime):
        room -= stat.st_size
        if room < 0:
            path.unlink(missing_ok=True)
