"""Apply edits while a model runs, in this package's decoding loop or in the user's own code."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from jaxtyping import Bool, Int
from torch import Tensor, nn

from frontend_torch.capture import SINK_FACTOR, token_norms
from frontend_torch.edits import Edits
from frontend_torch.hooks import States, at_layer, replaced
from frontend_torch.model import Model

Positions = Literal["both", "prompt", "continuation"]


@dataclass(frozen=True)
class Reach:
    """Where edits apply.

    With `skip_sinks`, a text's first token is left alone, and so is any above 10× `token_norm`.
    That norm is fixed beforehand because a growing text's own median would change from step to
    step, and decoding with and without a cache would differ.
    """

    layer: int
    positions: Positions = "both"
    skip_sinks: bool = True
    token_norm: float | None = None

    def __post_init__(self) -> None:
        if self.positions not in get_args(Positions):
            raise ValueError(
                f"Unknown positions {self.positions!r}: use {', '.join(get_args(Positions))}."
            )

    def edit(
        self,
        edits: Edits,
        states: States,
        position: Int[Tensor, "#rows time"],
        in_prompt: Bool[Tensor, " time"],
    ) -> States:
        """Edit rows that are laid out edit by edit. `position` counts from a text's first token."""
        where = (position.to(states.device) >= int(self.skip_sinks)).expand(states.shape[:2])
        if self.positions != "both":
            where = where & (in_prompt.to(states.device) == (self.positions == "prompt"))
        if self.skip_sinks and self.token_norm is not None:
            where = where & (token_norms(states) <= SINK_FACTOR * self.token_norm)
        shape = (len(edits), -1)
        return edits.apply(states.unflatten(0, shape), where.unflatten(0, shape)).flatten(0, 1)


@contextmanager
def steer(model: Model, edits: Edits, site: Reach) -> Iterator[None]:
    """Edit every pass of `model.hf`. Outside `model.hf.generate`, all tokens count as prompt."""
    from transformers import Cache

    inputs: dict[str, Any] = {}
    past = 0
    prompt_width: float = torch.inf
    generate = model.hf.generate

    def generate_and_note_prompt(*args: Any, **kwargs: Any) -> Any:
        nonlocal prompt_width
        given = [*args[:1], *map(kwargs.get, ("inputs", "input_ids", "inputs_embeds"))]
        prompt_width = next((t.shape[1] for t in given if t is not None), 1)
        try:
            return generate(*args, **kwargs)
        finally:
            prompt_width = torch.inf

    def note_inputs(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        nonlocal inputs, past
        inputs = kwargs
        caches = [value for value in kwargs.values() if isinstance(value, Cache)]
        past = int(caches[0].get_seq_length()) if caches else 0

    def edit(states: States) -> States:
        columns = past + torch.arange(states.shape[1], device=states.device)
        mask, position = inputs.get("attention_mask"), inputs.get("position_ids")
        if isinstance(mask, Tensor) and mask.ndim == 2:
            position = columns - mask.int().argmax(1, keepdim=True).to(columns)
        elif position is None or position.ndim != 2:
            position = columns[None]
        return site.edit(edits, states, position, columns < prompt_width)

    with ExitStack() as stack:
        stack.enter_context(replaced(model.hf, "generate", generate_and_note_prompt))
        stack.enter_context(model.decoder.register_forward_pre_hook(note_inputs, with_kwargs=True))
        stack.enter_context(at_layer(model, site.layer, edit))
        yield
