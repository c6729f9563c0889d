"""Read a TOML file that someone typed, and check its keys and types."""

import os
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from sheaflens.data.files import File, fetch
from sheaflens.data.table import quote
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


def open_file(source: Named) -> File:
    try:
        return fetch(source, "", {})
    except InputError as error:
        if Path(source).suffix:
            raise
        raise InputError(f"{str(error)[:-1]}, or one of: {', '.join(BUILT_IN)}.") from None


def parse(file: File) -> dict[str, Any]:
    try:
        # Numbers keep their spelling, or the head 9.10 would become 9.1.
        return tomllib.loads(file.text(), parse_float=lambda text: text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise file.error(f"this is not valid TOML: {error}; correct it.") from None


def check_keys(table: Any, known: Collection[str], what: str) -> Mapping[str, Any]:
    if not isinstance(table, Mapping):
        raise InputError(f"{what} must be a table with the keys {', '.join(known)}.")
    for name in table:
        if name not in known:
            raise InputError(f"{what} has the unknown key {quote(name)}: use {', '.join(known)}.")
    return table


def texts(value: Any, what: str) -> list[str]:
    """A list of texts or whole numbers, or a single one, as trimmed texts."""
    items = value if isinstance(value, list | tuple) else [value]
    if any(type(item) not in (str, int) for item in items):
        raise InputError(f"{what} must be a list of texts, not {quote(str(value))}.")
    return [str(item).strip() for item in items]
