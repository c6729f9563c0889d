"""The error that users see."""


class InputError(ValueError):
    """A fault that the user can fix. The message is one line: the cause, then the fix."""
