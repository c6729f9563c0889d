"""Whose calls of `generate` a steering block covers.

A block steers its own thread. To stream text, though, people hand `model.generate` to another
thread, so the method is bound to the blocks of the thread that looked it up. A thread that started
during a block and reached `generate` some other way may or may not be meant, and is refused.
"""

from __future__ import annotations

import inspect
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial, wraps
from math import inf
from typing import Any

from torch import nn
from transformers import GenerationMixin

from frontend_torch.eager import shared
from frontend_torch.model import Model


@dataclass(eq=False)
class Block:
    """An open `with steer(...)`. `again` opens the same one in the thread that calls it."""

    model: Model
    again: Callable[[], AbstractContextManager[Block]]
    thread: threading.Thread = field(default_factory=threading.current_thread)
    prompt_width: float = inf  # outside `generate`, every token counts as prompt
    generators: list[nn.Module] = field(default_factory=list)


_open: list[Block] = []


@contextmanager
def covering(block: Block, *, guard: bool) -> Iterator[None]:
    """Bind the model's `generate` to the block. With `guard`, refuse new threads' own calls."""
    # An adapter's wrapper and the model inside it both have the method.
    block.generators = [m for m in block.model.hf.modules() if hasattr(type(m), "generate")]
    with ExitStack() as stack:
        for kind in set(map(type, block.generators)):
            stack.enter_context(shared(kind, partial(_watching_lookups, kind)))
        _open.append(block)
        stack.callback(_open.remove, block)
        if guard:
            refuse: Any = partial(_refuse_new_threads, block, threading.enumerate())
            refuse.scoped = True  # it changes no pass, so what trials found still holds
            stack.enter_context(block.model.decoder.register_forward_pre_hook(refuse))
        yield


def _blocks_here(module: nn.Module) -> list[Block]:
    here = threading.current_thread()
    return [block for block in list(_open) if block.thread is here and module in block.generators]


class _Generate:
    """Stands for a class's `generate`. Only a class attribute can tell which thread asks for it."""

    def __init__(self, own: Any) -> None:
        self.own = own

    def __get__(self, module: nn.Module | None, kind: type) -> Any:
        if module is None:
            return self.own.__get__(None, kind)
        generate = vars(module).get("generate") or self.own.__get__(module, kind)
        blocks = _blocks_here(module)
        return _bound(generate, blocks) if blocks else generate

    def __set__(self, module: nn.Module, value: Any) -> None:
        vars(module)["generate"] = value

    def __delete__(self, module: nn.Module) -> None:
        del vars(module)["generate"]


@contextmanager
def _watching_lookups(kind: Any) -> Iterator[None]:
    defined, own = "generate" in vars(kind), inspect.getattr_static(kind, "generate")
    kind.generate = _Generate(own)
    try:
        yield
    finally:
        if defined:
            kind.generate = own
        else:
            del kind.generate


def _bound(generate: Callable[..., Any], blocks: list[Block]) -> Callable[..., Any]:
    @wraps(generate)
    def steered(*args: Any, **kwargs: Any) -> Any:
        given = [*args[:1], *map(kwargs.get, ("inputs", "input_ids", "inputs_embeds"))]
        width = next((prompt.shape[1] for prompt in given if prompt is not None), 1)
        with ExitStack() as stack:
            for block in blocks:
                if block.thread is not threading.current_thread():
                    block = stack.enter_context(block.again())
                stack.callback(setattr, block, "prompt_width", block.prompt_width)
                block.prompt_width = width
            return generate(*args, **kwargs)

    return steered


def _refuse_new_threads(block: Block, earlier: list[threading.Thread], *_: Any) -> None:
    if threading.current_thread() in earlier or any(map(_blocks_here, block.generators)):
        return
    code = inspect.unwrap(GenerationMixin.generate).__code__
    for frame, _line in traceback.walk_stack(inspect.currentframe()):
        if frame.f_code is code:
            if (streamer := frame.f_locals.get("streamer")) is not None:
                streamer.end()  # or its reader would wait for ever
            raise ValueError(
                "This thread started while another was steering, and would generate unsteered: "
                "pass model.hf.generate itself as the thread's target, or open "
                "sl.steer(model, vector) in the thread, with None for no steering."
            )
