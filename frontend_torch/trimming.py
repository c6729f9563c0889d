"""Run parts of the last block at the one position that is read.

No later block attends to it, so only its keys and values are needed elsewhere. Which modules those
are is found by trial, not by name.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.hooks import States, at_layer, recorder, replaced, run, starting_at, stop
from frontend_torch.model import Model

Columns = Int[Tensor, "rows reads"]

PROBE_LENGTH = 7

_found: WeakKeyDictionary[Model, list[nn.Module]] = WeakKeyDictionary()


def pick(states: States, columns: Columns) -> Float[Tensor, "rows reads width"]:
    return states[
        torch.arange(len(states), device=states.device)[:, None], columns.to(states.device)
    ]


@contextmanager
def trimmed(model: Model, columns: Int[Tensor, "rows 1"]) -> Iterator[None]:
    """The last block's output is right at `columns` only. Call `find_trimmable` first."""

    def once(forward: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
        def repeated(x: Tensor) -> Tensor:
            states = x.reshape(len(columns), -1, x.shape[-1])  # OPT flattens rows and time
            output = forward(pick(states, columns).flatten(0, 3 - x.ndim))
            output = output.reshape(len(columns), 1, -1).repeat(1, states.shape[1], 1)
            return output.view(*x.shape[:-1], -1)

        return repeated

    with ExitStack() as stack:
        for module in _found[model]:
            stack.enter_context(replaced(module, "forward", once(module.forward)))
        yield


def find_trimmable(model: Model, layer: int) -> None:
    """Find the outermost modules whose input and output matter at the read position alone."""
    if model in _found:
        return
    ids = torch.arange(3, 3 + PROBE_LENGTH, device=model.device)[None]
    seen: list[States] = []
    with at_layer(model, layer, recorder(seen)), at_layer(model, layer, stop):
        run(model, ids)

    def last_state() -> Float[Tensor, " width"]:
        with (
            starting_at(model, layer, seen[0].clone()),
            at_layer(model, model.n_layers, recorder(seen)),
            at_layer(model, model.n_layers, stop),
        ):
            run(model, ids)
        return seen.pop()[0, -1].float()

    def trimmable(parent: nn.Module) -> Iterator[nn.Module]:
        for module in parent.children():
            if not any(weight.ndim > 1 for weight in module.parameters()):
                continue
            with _blanked(module) as calls:
                moved = torch.dist(last_state(), clean)
            # Only experts round differently, since they see other tokens.
            if calls == [True] and moved <= 1e-6 * clean.norm():
                yield module
            else:
                yield from trimmable(module)

    clean = last_state()
    _found[model] = list(trimmable(model.blocks[-1]))


@contextmanager
def _blanked(module: nn.Module) -> Iterator[list[bool]]:
    """Zero a module's input and output before the last position. Yields if each call allowed it."""
    forward, calls = module.forward, []

    def by_token(x: Any) -> bool:
        return isinstance(x, Tensor) and x.shape[:-1] in ((1, PROBE_LENGTH), (PROBE_LENGTH,))

    def blank(x: Tensor) -> Tensor:
        return x.index_fill(-2, torch.arange(PROBE_LENGTH - 1, device=x.device), 0)

    def trial(*args: Any, **kwargs: Any) -> Any:
        simple = len(args) == 1 and not kwargs and by_token(args[0])
        output = forward(blank(args[0])) if simple else forward(*args, **kwargs)
        calls.append(simple and by_token(output))
        return blank(output) if calls[-1] else output

    with replaced(module, "forward", trial):
        yield calls
