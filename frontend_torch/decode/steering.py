"""Apply edits while the user's own code runs the model."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Cache

from frontend_torch.decode.reach import Places, Steering, check_steering, count_edits, editing
from frontend_torch.decode.rows import CARRIED
from frontend_torch.decode.threads import Block, covering
from frontend_torch.eager import eagerly
from frontend_torch.model import Model
from frontend_torch.passes.hooks import States, on_input


@contextmanager
def steer(model: Model, steering: Steering) -> Iterator[None]:
    """Edit every pass of `model.hf` that this thread makes.

    `model.hf.generate` is steered too if it is handed to another thread from inside the block, as
    for a streamer. Outside `generate`, all tokens count as prompt. Compiled code, which would
    skip the edits, runs uncompiled until the block ends.

    Args:
        model: The model to steer.
        steering: One edit for each reach. With none, this thread declares itself unsteered.

    Example:
        >>> with steer(model, {Reach(Site.residual(8)): Edits.shifts(vector[None, None])}):
        ...     model.hf.generate(ids, max_new_tokens=20)
    """
    if count_edits(steering) > 1:
        raise ValueError("Steer with one edit at a time, or give them all to generate.")
    check_steering(model, steering, 1)
    with _steering(model, {reach: edits.to(model.device) for reach, edits in steering.items()}):
        yield


@contextmanager
def _steering(model: Model, steering: Steering) -> Iterator[Block]:
    block = Block(model, partial(_steering, model, steering))
    passes = _Passes(block)
    with (
        eagerly(),
        covering(block, guard=bool(steering)),
        on_input(model.decoder, passes.note),
        editing(model, steering, passes.places),
    ):
        yield block


class _Passes:
    """Works out from a pass's inputs which tokens it holds."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.inputs: dict[str, Any] = {}
        self.past: int | Tensor = 0  # tokens before this pass
        self.time = 0

    def note(self, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        state = _carried(kwargs)
        # A recurrent state may not know its length, so the passes that share it are counted.
        fresh = state is None or (isinstance(state, Cache) and state is not _carried(self.inputs))
        self.inputs, self.past = kwargs, 0 if fresh else self.past + self.time
        if isinstance(state, Cache):
            with suppress(ValueError):
                self.past = state.get_seq_length() + 0  # a static cache's count changes in place

    def places(self, states: States) -> Places:
        self.time = states.shape[1]
        columns = torch.arange(self.time, device=states.device)
        columns = columns + torch.as_tensor(self.past).to(columns)
        mask, position = self.inputs.get("attention_mask"), self.inputs.get("position_ids")
        if isinstance(mask, Tensor) and mask.ndim == 2:
            position = columns - mask.int().argmax(1, keepdim=True).to(columns)
        elif position is None or position.ndim != 2:
            position = columns[None]
        return position, columns < self.block.prompt_width


def _carried(inputs: dict[str, Any]) -> Any:
    return next((inputs[name] for name in CARRIED if inputs.get(name) is not None), None)
