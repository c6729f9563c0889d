"""The error that users see."""

from collections.abc import Collection


class InputError(ValueError):
    """A fault that the user can fix. The message is one line: the cause, then the fix."""


def check_choice(kind: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise InputError(f"Unknown {kind} {value!r}: use {', '.join(choices)}.")
