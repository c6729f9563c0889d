"""The error that users see."""

from collections.abc import Collection
from types import UnionType


class InputError(ValueError):
    """A fault that the user can fix. The message is one line: the cause, then the fix."""


def check_choice(kind: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {kind} {value!r}: use {', '.join(choices)}.")


def check_kind(name: str, value: object, kind: type | UnionType, fix: str) -> None:
    if not isinstance(value, kind):
        raise InputError(f"{name} cannot be a {type(value).__name__}: give {fix}.")
