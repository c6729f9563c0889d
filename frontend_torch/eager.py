"""Set compiled code aside. It does not see hooks that are added after it was compiled."""

import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import torch

_lock = threading.RLock()
_open: dict[Hashable, tuple[ExitStack, int]] = {}


@contextmanager
def shared(key: Hashable, make: Callable[[], AbstractContextManager[Any]]) -> Iterator[None]:
    """A change that all threads see: the first to enter makes it, and the last undoes it."""
    with _lock:
        stack, users = _open.get(key, (ExitStack(), 0))
        if not users:
            stack.enter_context(make())
        _open[key] = stack, users + 1
    try:
        yield
    finally:
        with _lock:
            if users := _open.pop(key)[1] - 1:
                _open[key] = stack, users
            else:
                stack.close()


def eagerly() -> AbstractContextManager[None]:
    """Whatever `torch.compile` has wrapped, before or in here, runs as plain Python."""
    return shared("eager", lambda: torch.compiler.set_stance("force_eager"))
