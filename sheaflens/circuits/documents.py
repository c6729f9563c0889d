"""Tell the name of a built-in circuit or task from the path of a file."""

import os
from pathlib import Path

from sheaflens.data.files import File, fetch
from sheaflens.errors import InputError

BUILT_IN = ("ioi", "induction", "greater-than")

Named = str | os.PathLike[str]


def built_in(source: object) -> str | None:
    """The built-in circuit or task that `source` names, if it names one."""
    if not isinstance(source, str) or (name := source.lower()) not in BUILT_IN:
        return None
    if Path(source).is_file():
        raise InputError(
            f"{source} is both built in and a file here: write ./{source} for the file."
        )
    return name


def open_file(source: Named, encoding: str | None = None) -> File:
    """Load a file. If a bare word names none, the error lists the built-in names."""
    try:
        return fetch(source, encoding=encoding)
    except InputError as error:
        if not isinstance(source, str) or Path(source).suffix or Path(source).exists():
            raise
        raise InputError(f"{str(error)[:-1]}, or one of: {', '.join(BUILT_IN)}.") from None
