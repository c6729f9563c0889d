"""Temporary changes to a model's forward pass. Each is undone when its context ends.

Every pass goes through the model's own `forward`, so each block gets the masks, rotary tables and
logit scaling of its family without code for that family.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.kernels import faster_forwards
from frontend_torch.model import Model

States = Float[Tensor, "rows time width"]

_extras: WeakKeyDictionary[Model, int] = WeakKeyDictionary()


class Stop(Exception):
    """Raised by a hook to end a pass that has nothing more to give."""


def stop(states: States) -> States:
    raise Stop


def recorder(seen: list[States]) -> Callable[[States], States]:
    """A change that only appends a copy to `seen`: the next block may write in place."""

    def record(states: States) -> States:
        seen.append(states.clone())
        return states

    return record


def at_layer(
    model: Model, layer: int, change: Callable[[States], States]
) -> AbstractContextManager[Any]:
    """Pass the residual stream after `layer` blocks through `change`."""
    if layer == 0:
        return before(model.blocks[0], change)

    def hook(module: nn.Module, args: Any, output: Any) -> Any:
        if isinstance(output, Tensor):
            return change(output)
        return (change(output[0]), *output[1:])

    return model.blocks[layer - 1].register_forward_hook(hook)


def before(module: nn.Module, change: Callable[[States], States]) -> AbstractContextManager[Any]:
    """Pass a module's first argument through `change`."""

    def hook(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> Any:
        if args:
            return (change(args[0]), *args[1:]), kwargs
        return args, {**kwargs, "hidden_states": change(kwargs["hidden_states"])}

    return module.register_forward_pre_hook(hook, with_kwargs=True)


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
    extras = _extra_outputs(model)

    def skip(hidden_states: States, *args: Any, **kwargs: Any) -> Any:
        return hidden_states if extras < 0 else (hidden_states, *[None] * extras)

    with ExitStack() as stack:
        for block in model.blocks[:layer]:
            stack.enter_context(replaced(block, "forward", skip))
        stack.enter_context(at_layer(model, layer, states.to))
        yield


def _extra_outputs(model: Model) -> int:
    """How many values follow the stream in a block's tuple; -1 if it returns a bare tensor."""
    if model not in _extras:

        def record(module: nn.Module, args: Any, output: Any) -> None:
            _extras[model] = -1 if isinstance(output, Tensor) else len(output) - 1
            raise Stop

        with model.blocks[0].register_forward_hook(record):
            run(model, torch.ones(1, 2, dtype=torch.long, device=model.device))
    return _extras[model]


@contextmanager
def inference(model: Model) -> Iterator[None]:
    """No gradients, no dropout, and the faster forms of modules."""
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        for module in model.hf.modules():
            if module.training:
                stack.enter_context(replaced(module, "training", False))
        for module, forward in faster_forwards(model):
            stack.enter_context(replaced(module, "forward", forward))
        yield


def cache_inputs(model: Model, cache: Any) -> dict[str, Any]:
    """The inputs that make `run` use a cache. Its argument's name depends on the release."""
    renamed = "cache" in inspect.signature(model.hf.forward).parameters
    return {"cache" if renamed else "past_key_values": cache, "use_cache": True}


def run(model: Model, ids: Tensor, **inputs: Any) -> Any:
    """One forward pass. Returns its logits, or None if a hook stopped it."""
    try:
        return model.hf(input_ids=ids, **{"use_cache": False, **inputs}).logits
    except Stop:
        return None
