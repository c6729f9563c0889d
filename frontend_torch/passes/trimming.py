"""Compute only what is read: the head, and parts of the last block, at a few positions.

No later block attends to the last one, so only its keys and values are needed elsewhere. Which
modules those are is found by trial, not by name.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.hooks import (
    States,
    at_layer,
    before,
    inference,
    overridden,
    recorder,
    run,
    starting_at,
    stop,
)

Columns = Int[Tensor, "rows reads"]

TRIAL_LENGTH = 7


def pick(states: States, columns: Columns) -> Float[Tensor, "rows reads width"]:
    return states[
        torch.arange(len(states), device=states.device)[:, None], columns.to(states.device)
    ]


def head_at(model: Model, columns: Columns) -> AbstractContextManager[Any]:
    """Compute logits at `columns` only."""
    return before(model.hf.get_output_embeddings(), partial(pick, columns=columns))


def head_for(model: Model, vocabulary: Int[Tensor, " tokens"]) -> AbstractContextManager[Any]:
    """Compute the logits of these tokens only."""
    head = model.hf.get_output_embeddings()
    rows = vocabulary.to(head.weight.device)
    bias = None if head.bias is None else head.bias[rows]
    return overridden(head, partial(nn.functional.linear, weight=head.weight[rows], bias=bias))


@contextmanager
def trimmed(model: Model, columns: Columns) -> Iterator[None]:
    """The last block's output is right at `columns` only."""

    def at_columns(forward: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def scattered(x: Tensor) -> Tensor:
            states = x.reshape(len(columns), -1, x.shape[-1])  # OPT flattens rows and time
            read = forward(pick(states, columns).flatten(0, 3 - x.ndim)).reshape(*columns.shape, -1)
            output = read.new_zeros(*states.shape[:2], read.shape[-1])
            output[torch.arange(len(states))[:, None], columns] = read
            return output.view(*x.shape[:-1], -1)

        return scattered

    with ExitStack() as stack:
        for module in model.known("trimmable", lambda: _find_trimmable(model)):
            stack.enter_context(overridden(module, at_columns(module.forward)))
        yield


def _find_trimmable(model: Model) -> list[nn.Module]:
    """The outermost modules whose input and output matter at the read position alone."""
    ids, layer = torch.arange(3, 3 + TRIAL_LENGTH, device=model.device)[None], model.n_layers - 1
    seen: list[States] = []

    def last_state() -> Float[Tensor, " width"]:
        with (
            starting_at(model, layer, seen[0].clone()),
            at_layer(model, model.n_layers, recorder(seen)),
            at_layer(model, model.n_layers, stop),
        ):
            run(model, ids)
        return seen.pop()[0, -1].float()

    def matters(module: nn.Module, positions: range) -> bool | None:
        with _blanked(module, positions) as calls:
            moved = torch.dist(last_state(), clean)
        # Only experts round differently, since they see other tokens.
        return not moved <= 1e-6 * clean.norm() if calls == [True] else None

    def trimmable(parent: nn.Module) -> Iterator[nn.Module]:
        for module in parent.children():
            if not any(weight.ndim > 1 for weight in module.parameters()):
                continue
            # A module that this short text does not need, such as the one that picks which tokens
            # a long text attends to, may be needed at every position.
            if matters(module, range(TRIAL_LENGTH - 1)) is False and matters(
                module, range(TRIAL_LENGTH)
            ):
                yield module
            else:
                yield from trimmable(module)

    with inference(model):
        with at_layer(model, layer, recorder(seen)), at_layer(model, layer, stop):
            run(model, ids)
        clean = last_state()
        return list(trimmable(model.blocks[-1]))


@contextmanager
def _blanked(module: nn.Module, positions: range) -> Iterator[list[bool]]:
    """Zero a module's input and output at these positions. Yields if each call allowed it."""
    forward, calls = module.forward, []

    def by_token(x: Any) -> bool:
        return isinstance(x, Tensor) and x.shape[:-1] in ((1, TRIAL_LENGTH), (TRIAL_LENGTH,))

    def blank(x: Tensor) -> Tensor:
        return x.index_fill(-2, torch.tensor(positions, device=x.device), 0)

    def trial(*args: Any, **kwargs: Any) -> Any:
        simple = len(args) == 1 and not kwargs and by_token(args[0])
        output = forward(blank(args[0])) if simple else forward(*args, **kwargs)
        calls.append(simple and by_token(output))
        return blank(output) if calls[-1] else output

    with overridden(module, trial):
        yield calls
