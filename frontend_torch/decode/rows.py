"""A batch of growing texts, and the two simplest ways to get their next logits."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.decode.reach import Steering, by_row, count_edits, editing, of_rows
from frontend_torch.model import Model
from frontend_torch.passes.hooks import States, run
from frontend_torch.passes.routes import can_pad, can_pick, settle
from frontend_torch.passes.trimming import head_at
from frontend_torch.texts.tokens import Tokens, pad

Logits = Float[Tensor, "rows vocab"]
Columns = slice | Int[Tensor, " 1"]

# What families and releases call the state that one step hands to the next.
CARRIED = ("cache", "past_key_values", "cache_params", "state")


@dataclass(frozen=True)
class Job:
    """Every prompt under every edit, for `steps` more tokens.

    The stream after `layer` blocks is unedited, and with `keep_stream` it is wanted afterwards. A
    `trial` takes every shortcut, however little it saves, and raises where one would give way.
    """

    prompts: Sequence[Tokens]
    steering: Steering
    steps: int
    layer: int
    keep_stream: bool = False
    trial: bool = False


class Rows:
    """Texts padded on the left, laid out edit by edit. Each step reads them again from the start.

    Call `start` once, and then `step` with each new token, under `inference`.
    """

    COLUMN_MULTIPLE = 1
    steps_between_looks = 1  # a look at which rows have ended waits for the device

    def __init__(self, model: Model, job: Job) -> None:
        ids, real = pad(job.prompts, model.device, left=True)
        self.model, self.job, copies = model, job, count_edits(job.steering)
        self.width = self.end = ids.shape[1]  # `end` counts the columns that hold tokens
        capacity = self.width + job.steps
        self.columns = torch.arange(capacity + -capacity % self.COLUMN_MULTIPLE, device=ids.device)
        self.ids = nn.functional.pad(ids, (0, len(self.columns) - self.width)).repeat(copies, 1)
        self.position = (self.columns - (~real).sum(1, keepdim=True)).repeat(copies, 1)
        self.steering = by_row(job.steering, len(job.prompts))
        self.live = torch.arange(len(self.ids), device=ids.device)  # each row's first number
        self.stream: States | None = None  # by first number, if this route keeps it

    def __len__(self) -> int:
        return len(self.live)

    def start(self) -> Logits:
        """The logits after the prompts."""
        return self._next()

    def step(self, tokens: Int[Tensor, " rows"]) -> Logits:
        """Append a token to each row, and give the logits after it."""
        self._append(tokens)
        return self._next()

    def finish(self, tokens: Int[Tensor, " rows"]) -> None:
        """Append each row's last token, whose logits are not wanted."""
        self._append(tokens)

    def worth_dropping(self, count: int) -> bool:
        """Whether so many finished rows cost more than it takes to drop them."""
        return count > 0

    def keep(self, rows: Int[Tensor, " rows"]) -> None:
        """Go on with these rows only, in this order."""
        self.ids, self.position, self.live = self.ids[rows], self.position[rows], self.live[rows]
        self.steering = of_rows(self.steering, rows)

    def _append(self, tokens: Int[Tensor, " rows"]) -> None:
        self.ids[:, self.end] = tokens
        self.end += 1

    def _next(self) -> Logits:
        everything = slice(0, self.end)
        if not can_pad(self.model, self.width + self.job.steps):
            settle(self.model)
        with self._editing(slice(None), everything), self._last_logits(len(self), self.end):
            return run(self.model, self.ids[:, everything])[:, -1]

    def _editing(self, rows: slice, columns: Columns) -> AbstractContextManager[None]:
        places = self.position[rows][:, columns], self.columns[columns] < self.width
        return editing(self.model, of_rows(self.steering, rows), lambda _: places)

    def _last_logits(self, rows: int, time: int) -> AbstractContextManager[Any]:
        narrow = time > 1 and can_pick(self.model)
        return head_at(self.model, torch.full((rows, 1), time - 1)) if narrow else nullcontext()

    def _inputs(self, rows: slice, columns: Columns, *, masked: bool = True) -> dict[str, Any]:
        """Where the tokens in `columns` stand. The mask also covers those before them."""
        position, inputs = self.position[rows], {}
        if masked:
            seen = slice(columns.stop if isinstance(columns, slice) else None)
            inputs["attention_mask"] = (position[:, seen] >= 0).long()
        if _takes_positions(self.model):
            inputs["position_ids"] = position[:, columns].clamp(min=0)
        return inputs


class CachedRows(Rows):
    """Each step reads one token, with whatever cache the model made for itself."""

    def __init__(self, model: Model, job: Job) -> None:
        super().__init__(model, job)
        self.carried: dict[str, Any] = {}
        self.padded = len(set(map(len, job.prompts))) > 1

    def keep(self, rows: Int[Tensor, " rows"]) -> None:
        super().keep(rows)
        for cache in self.carried.values():
            cache.reorder_cache(rows)

    def _next(self) -> Logits:
        rows, now = slice(None), slice(0 if self.end == self.width else self.end - 1, self.end)
        ids, inputs = self.ids[:, now], self._inputs(rows, now, masked=self.padded)
        with self._editing(rows, now), self._last_logits(*ids.shape):
            output = self.model.hf(input_ids=ids, **inputs, **self.carried, use_cache=True)
        if ids.shape[1] == 1 < output.logits.shape[1]:
            raise NotImplementedError("The model spread one token over the whole mask.")
        name = next((name for name in CARRIED if name in output), None)
        self.carried = {name: output[name]} if name else {}
        return output.logits[:, -1]


def _takes_positions(model: Model) -> bool:
    """A wrapper, such as an adapter's, hides the argument in **kwargs, so ask the decoder too."""

    def find() -> bool:
        forwards = (type(module).forward for module in (model.hf, model.decoder))
        return any("position_ids" in inspect.signature(f).parameters for f in forwards)

    return model.known("takes positions", find)
