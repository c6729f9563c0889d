"""Decoding with our own cache, which lets rows share the work on their prompts.

The prompts' common start runs once for each distinct edit, and the blocks below the lowest edit
once for each prompt. The results are copied to where plain left padding would have put them, so
masks, windows and positions need no special care.
"""

from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import replace
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from frontend_torch.decode.cache import Cursor, new_cache
from frontend_torch.decode.reach import count_edits, of_rows
from frontend_torch.decode.rows import Columns, Job, Logits, Rows
from frontend_torch.model import Model
from frontend_torch.passes.batching import chunks
from frontend_torch.passes.hooks import (
    States,
    at_layer,
    cache_inputs,
    recorder,
    run,
    starting_at,
    stop,
)
from frontend_torch.passes.routes import can_start_at, can_trim
from frontend_torch.passes.trimming import trimmed
from frontend_torch.texts.chats import shared_start

# Another pass costs about as much as this share of the token budget.
PASS_COST = 1 / 16


class SharingRows(Rows):
    """Each step reads one token, and attends to the columns written so far."""

    ZEROED = False

    def __init__(self, model: Model, job: Job) -> None:
        super().__init__(model, job)
        self.cursor = Cursor(len(self), len(self.columns), self.ZEROED)
        self.cache = new_cache(model, self.cursor)

    def start(self) -> Logits:
        prompts = self.job.prompts
        common = min(shared_start(prompts[0], prompt[:-1]) for prompt in prompts)
        least = 1 if self.job.trial else PASS_COST * self.model.token_budget
        if common * (len(prompts) - 1) * count_edits(self.job.steering) < least:
            return self._prefill(0)
        self._copy_start(common)
        return self._prefill(common)

    def finish(self, tokens: Int[Tensor, " rows"]) -> None:
        self._append(tokens)
        if self.job.keep_stream:
            self._read(slice(len(self)), slice(self.end - 1, self.end), up_to=self.job.layer)

    def keep(self, rows: Int[Tensor, " rows"]) -> None:
        """Only the rows that change places are copied."""
        super().keep(rows)
        moved = (rows != torch.arange(len(rows), device=rows.device)).nonzero()[:, 0]
        for layer in self.cache.layers:
            for buffer in layer.buffers:
                written = buffer[:, :, : self.end]
                written[moved.to(buffer.device)] = written[rows[moved].to(buffer.device)]

    def _next(self) -> Logits:
        return self._read(slice(len(self)), slice(self.end - 1, self.end))[:, -1]

    def _read(self, rows: slice, columns: Columns, up_to: int | None = None) -> Any:
        """One pass, which writes these rows and columns of the cache."""
        model = self.model
        self.cursor.rows = rows
        self.cursor.column = columns.start if isinstance(columns, slice) else columns

        def note(states: States) -> States:
            self._note(self.live[rows], self.columns[columns], states)
            return states

        with ExitStack() as stack:
            if self.job.keep_stream:
                stack.enter_context(at_layer(model, self.job.layer, note))
            if up_to is not None:
                stack.enter_context(at_layer(model, up_to, stop))
            stack.enter_context(self._editing(rows, columns))
            inputs = self._inputs(rows, columns) | cache_inputs(model, self.cache)
            return run(model, self.ids[rows][:, columns], **inputs)

    def _note(
        self, rows: Int[Tensor, " rows"], columns: Int[Tensor, " time"], states: States
    ) -> None:
        states = states.to(rows.device)
        if self.stream is None:
            self.stream = states.new_zeros(*self.ids.shape, states.shape[-1])
        self.stream[rows[:, None], columns] = states

    def _prefill(self, first: int) -> Logits:
        """Read the prompts from the column `first`, a token budget at a time."""
        model, layer, n_prompts = self.model, self.job.layer, len(self.job.prompts)
        now, time = slice(first, self.width), self.width - first
        most, lower = model.token_budget // time, None
        if layer and len(self) > n_prompts and can_start_at(model, layer):
            seen: list[States] = []
            with at_layer(model, layer, recorder(seen)):
                for rows in chunks(n_prompts, most):
                    self._read(rows, now, up_to=layer)
            lower = torch.cat(seen)
            for block in self.cache.layers[:layer]:
                for buffer in block.buffers:
                    by_edit = buffer[:, :, now].unflatten(0, (-1, n_prompts))
                    by_edit[1:] = by_edit[:1]
        logits = []
        for rows in chunks(len(self), most):
            prompts = torch.arange(rows.start, rows.stop) % n_prompts
            with (
                nullcontext() if lower is None else starting_at(model, layer, lower[prompts]),
                self._last_logits(len(prompts), time),
                self._last_block(len(prompts), time),
            ):
                logits.append(self._read(rows, now)[:, -1])
        return torch.cat(logits)

    def _last_block(self, rows: int, time: int) -> AbstractContextManager[Any]:
        """Before the last token, only its keys and values are needed, unless it is looked into."""
        model = self.model
        inside = any(reach.site.stage > (model.n_layers - 1, 0) for reach in self.steering)
        kept = self.job.keep_stream and self.job.layer == model.n_layers
        if time == 1 or inside or kept or not can_trim(model):
            return nullcontext()
        return trimmed(model, torch.full((rows, 1), time - 1))

    def _copy_start(self, length: int) -> None:
        """Fill the first `length` columns. A padded row reads the rest of its start itself."""
        by_edit = self.live.view(-1, len(self.job.prompts))
        owner = by_edit[:, :1].expand_as(by_edit)
        for edits in self.job.steering.values():
            own_vector = (edits.shift != edits.shift[:, :1]).any(-1)
            owner = torch.where(own_vector, by_edit, owner)
        distinct, source = owner.flatten().unique(return_inverse=True)
        prompts, steering = [self.job.prompts[0][:length]], of_rows(self.steering, distinct)
        start = SharingRows(
            self.model, replace(self.job, prompts=prompts, steering=steering, steps=0)
        )
        start._prefill(0)
        source, columns = source[:, None], self.position[:, :length].clamp(min=0)
        for ours, theirs in zip(self.cache.layers, start.cache.layers, strict=True):
            ours.allocate(*theirs.buffers)
            for buffer in ours.buffers:
                heads = theirs.buffers.pop(0).transpose(1, 2)
                copied = heads[source.to(heads.device), columns.to(heads.device)]
                buffer[:, :, :length] = copied.transpose(1, 2)
        if start.stream is not None:
            self._note(self.live, self.columns[:length], start.stream[source, columns])
