"""Temporary changes to a model's forward pass. Each is undone when its context ends.

Every pass goes through the model's own `forward`, so each block gets the masks, rotary tables and
logit scaling of its family without code for that family.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.faster.fused import fused_forwards
from frontend_torch.faster.kernels import faster_forwards
from frontend_torch.model import Model
from frontend_torch.quantised import unpacked
from frontend_torch.scope import current_scope, lock_of, uncompiled

States = Float[Tensor, "rows time width"]
Change = Callable[[States], States]


class Stop(Exception):
    """Raised by a hook to end a pass that has nothing more to give."""


def stop(states: States) -> States:
    raise Stop


def recorder(seen: list[States]) -> Change:
    """A change that only appends a copy to `seen`: the next block may write in place."""

    def record(states: States) -> States:
        seen.append(states.clone())
        return states

    return record


def on_input(module: nn.Module, hook: Callable[..., Any]) -> AbstractContextManager[Any]:
    """Call `hook(module, args, kwargs)` before the module runs, in this scope's passes only."""
    return module.register_forward_pre_hook(_scoped(hook, _nothing), with_kwargs=True)


def on_output(
    module: nn.Module, hook: Callable[..., Any], *, first: bool = False
) -> AbstractContextManager[Any]:
    """Call `hook(module, args, kwargs, output)` after it has run, in this scope's passes only."""
    return module.register_forward_hook(_scoped(hook, _nothing), with_kwargs=True, prepend=first)


def overridden(module: nn.Module, forward: Callable[..., Any]) -> AbstractContextManager[None]:
    """Run `forward` in place of the module's own, in this scope's passes only."""
    return replaced(module, "forward", _scoped(forward, module.forward))


def _scoped(
    ours: Callable[..., Any],
    otherwise: Callable[..., Any],
    scope: Callable[[], object] = current_scope,
) -> Callable[..., Any]:
    owner = scope()

    def dispatch(*args: Any, **kwargs: Any) -> Any:
        return (ours if scope() == owner else otherwise)(*args, **kwargs)

    dispatch.scoped = True  # type: ignore[attr-defined]
    return dispatch


def _nothing(*args: Any) -> None:
    return None


def at_layer(model: Model, layer: int, change: Change) -> AbstractContextManager[Any]:
    """Pass the residual stream after `layer` blocks through `change`."""
    return after(model.blocks[layer - 1], change) if layer else before(model.blocks[0], change)


def after(module: nn.Module, change: Change) -> AbstractContextManager[Any]:
    """Pass a module's first result through `change`."""

    def hook(module: nn.Module, args: Any, kwargs: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return change(output)
        return (change(output[0]), *output[1:])

    return on_output(module, hook)


def before(module: nn.Module, change: Change) -> AbstractContextManager[Any]:
    """Pass a module's first argument through `change`."""

    def hook(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if args:
            return (change(args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": change(kwargs["hidden_states"])}

    return on_input(module, hook)


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Shadow an attribute on one instance, keeping what accelerate or the user put there."""
    previous = {name: vars(owner)[name]} if name in vars(owner) else {}
    vars(owner)[name] = value
    try:
        yield
    finally:
        del vars(owner)[name]
        vars(owner).update(previous)


@contextmanager
def starting_at(model: Model, layer: int, states: States) -> Iterator[None]:
    """Skip the blocks below `layer`, and start from `states` instead."""
    extras = model.known("extra outputs", lambda: _extra_outputs(model))

    def skip(hidden_states: States, *args: Any, **kwargs: Any) -> Any:
        return hidden_states if extras < 0 else (hidden_states, *[None] * extras)

    with ExitStack() as stack:
        for block in model.blocks[:layer]:
            stack.enter_context(overridden(block, skip))
        stack.enter_context(at_layer(model, layer, states.to))
        yield


def _extra_outputs(model: Model) -> int:
    """How many values follow the stream in a block's tuple; -1 if it returns a bare tensor."""
    outputs: list[Any] = []

    def record(module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        outputs.append(output)
        raise Stop

    with inference(model), on_output(model.blocks[0], record):
        run(model, torch.ones(1, 2, dtype=torch.long, device=model.device))
    return -1 if isinstance(outputs[0], Tensor) else len(outputs[0]) - 1


@contextmanager
def inference(model: Model) -> Iterator[None]:
    """No gradients, no dropout, and the faster forms of modules. Our other threads wait."""
    with lock_of(model.hf), torch.no_grad(), ExitStack() as stack:
        if not model.busy:
            model.notice_changes()
            stack.enter_context(replaced(model, "busy", True))
            stack.enter_context(uncompiled(model.hf))
            stack.enter_context(unpacked(model.hf))
            for module in model.hf.modules():
                if module.training:
                    stack.enter_context(replaced(module, "training", False))
            for module, forward in chain(faster_forwards(model), fused_forwards(model)):
                faster = _scoped(forward, module.forward, threading.get_ident)
                stack.enter_context(replaced(module, "forward", faster))
        yield


@contextmanager
def differentiable(model: Model) -> Iterator[None]:
    """As `inference`, with gradients for activations but none for weights."""
    with inference(model), ExitStack() as stack:
        for parameter in model.hf.parameters():
            if parameter.requires_grad:
                stack.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
        stack.enter_context(torch.enable_grad())
        yield


def cache_inputs(model: Model, cache: Any) -> dict[str, Any]:
    """The inputs that make `run` use a cache. Its argument's name depends on the release."""
    names = model.known("arguments", lambda: forward_arguments(model.hf))
    return {"cache" if "cache" in names else "past_key_values": cache, "use_cache": True}


def forward_arguments(hf: nn.Module) -> set[str]:
    """Those of the model itself: an adapter's or a compiler's wrapper only passes them on."""
    from transformers import PreTrainedModel

    inner = next((module for module in hf.modules() if isinstance(module, PreTrainedModel)), hf)
    return set(inspect.signature(type(inner).forward).parameters)


def run(model: Model, ids: Tensor, **inputs: Any) -> Any:
    """One forward pass. Returns its logits, or None if a hook stopped it."""
    try:
        return model.hf(input_ids=ids, **{"use_cache": False, **inputs}).logits
    except Stop:
        return None
