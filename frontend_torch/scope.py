"""Whose passes a hook acts on: those of the thread that made it, and no trial's."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from weakref import WeakKeyDictionary

from torch import nn

from frontend_torch.eager import eagerly

_local = threading.local()
_locks: WeakKeyDictionary[nn.Module, threading.RLock] = WeakKeyDictionary()


def current_scope() -> object:
    return vars(_local).setdefault("scope", object())


@contextmanager
def own_scope() -> Iterator[None]:
    """Our earlier hooks sleep in here, so that a trial sees the model and not a half-made pass."""
    outer, _local.scope = current_scope(), object()
    try:
        yield
    finally:
        _local.scope = outer


def lock_of(hf: nn.Module) -> threading.RLock:
    """One lock for each model, however many times it is wrapped."""
    return _locks.setdefault(hf, threading.RLock())


def uncompiled(hf: nn.Module) -> AbstractContextManager[None]:
    """Compiled code does not see hooks that come after it, so a compiled model runs eagerly."""
    compiled = any(
        module._compiled_call_impl or hasattr(module.forward, "_torchdynamo_orig_callable")
        for module in hf.modules()
    )
    return eagerly() if compiled else nullcontext()
