"""Whose passes a hook acts on: those of the thread that made it, and no trial's."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from weakref import WeakKeyDictionary

import torch
from torch import nn

_local = threading.local()
_eager, _eager_users, _eager_lock = ExitStack(), list[nn.Module](), threading.Lock()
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


@contextmanager
def uncompiled(hf: nn.Module) -> Iterator[None]:
    """Compiled code does not see hooks that come after it, so a compiled model runs eagerly.

    torch's switch is for the whole process, so the last thread to leave puts it back.
    """
    if not any(
        module._compiled_call_impl or hasattr(module.forward, "_torchdynamo_orig_callable")
        for module in hf.modules()
    ):
        yield
        return
    with _eager_lock:
        if not _eager_users:
            _eager.enter_context(torch.compiler.set_stance("force_eager"))
        _eager_users.append(hf)
    try:
        yield
    finally:
        with _eager_lock:
            _eager_users.remove(hf)
            if not _eager_users:
                _eager.close()
