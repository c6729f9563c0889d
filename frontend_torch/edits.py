"""Edits of activations. Steering, ablation, patching and every control are one formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from frontend_torch.passes.batching import chunks, column_mask
from frontend_torch.passes.hooks import Change, States
from frontend_torch.sites import Site


@dataclass(frozen=True)
class Edits:
    """A batch of edits h ← h + shift − gate · x − write · (readᵀx − offset), in float32.

    x is h less a source, which is zero unless an `Intervention` gives one. `shift` has one vector
    for all texts or one a text. The rank may be zero, and a gate of width 1 acts on every feature.
    """

    shift: Float[Tensor, "edits #texts width"]
    read: Float[Tensor, "edits width rank"]
    write: Float[Tensor, "edits width rank"]
    offset: Float[Tensor, "edits rank"]
    gate: Float[Tensor, "edits #width"] | None = None

    @classmethod
    def shifts(cls, vectors: Float[Tensor, "edits #texts width"]) -> Edits:
        edits, _, width = vectors.shape
        empty = vectors.new_zeros(edits, width, 0)
        return cls(vectors, empty, empty, vectors.new_zeros(edits, 0))

    @classmethod
    def nothing(cls, width: int) -> Edits:
        return cls.shifts(torch.zeros(1, 1, width, dtype=torch.float32))

    @classmethod
    def ablations(
        cls,
        read: Float[Tensor, "edits width rank"],
        write: Float[Tensor, "edits width rank"],
        center: Float[Tensor, " width"],
    ) -> Edits:
        """h ← h − write · readᵀ(h − center). With orthonormal `write` = `read`, this ablates."""
        return cls(read.new_zeros(len(read), 1, len(center)), read, write, center @ read)

    @classmethod
    def patches(cls, gate: Float[Tensor, "edits width"]) -> Edits:
        """Move each feature this share of the way to the source: 1 replaces it, and 0 keeps it."""
        return replace(cls.shifts(torch.zeros_like(gate)[:, None]), gate=gate)

    @classmethod
    def join(cls, parts: Sequence[Edits]) -> Edits:
        """One batch from several, on the last one's device."""
        parts = [part.to(parts[-1].shift.device) for part in parts]
        texts = max(part.shift.shape[1] for part in parts)
        rank = max(part.read.shape[-1] for part in parts)

        def widened(tensors: list[Tensor]) -> Tensor:
            return torch.cat([nn.functional.pad(t, (0, rank - t.shape[-1])) for t in tensors])

        gates = [torch.zeros_like(p.shift[:, 0]) + (0 if p.gate is None else p.gate) for p in parts]
        return cls(
            torch.cat([part.shift.expand(-1, texts, -1) for part in parts]),
            widened([part.read for part in parts]),
            widened([part.write for part in parts]),
            widened([part.offset for part in parts]),
            None if all(part.gate is None for part in parts) else torch.cat(gates),
        )

    def __len__(self) -> int:
        return len(self.shift)

    def to(self, device: torch.device) -> Edits:
        tensors = {f.name: getattr(self, f.name) for f in fields(self)}
        return Edits(
            **{n: t.to(device, torch.float32) for n, t in tensors.items() if t is not None}
        )

    def take(self, edits: slice, texts: Sequence[int]) -> Edits:
        """Some of the edits, for some of the texts."""
        shift = self.shift[edits] if self.shift.shape[1] == 1 else self.shift[edits, list(texts)]
        gate = None if self.gate is None else self.gate[edits]
        return Edits(shift, self.read[edits], self.write[edits], self.offset[edits], gate)

    def chunks(self, most: int) -> list[slice]:
        """Slices of at most `most` edits, of nearly equal size."""
        return chunks(len(self), most)

    def apply(
        self,
        states: Float[Tensor, "#edits texts time width"],
        where: Bool[Tensor, "#edits texts time"],
        source: Float[Tensor, "texts #time width"] | None = None,
    ) -> Float[Tensor, "edits texts time width"]:
        edits, wide = self.to(states.device), states.float()
        away = wide if source is None else wide - source.to(wide)
        change = edits.shift[:, :, None]
        if edits.gate is not None:
            change = change - edits.gate[:, None, None] * away
        if edits.read.shape[-1]:
            coordinates = away.flatten(1, 2) @ edits.read - edits.offset[:, None]
            change = change - (coordinates @ edits.write.mT).unflatten(1, states.shape[1:3])
        return torch.where(where.to(states.device)[..., None], wide + change, wide).to(states.dtype)


@dataclass(frozen=True)
class Intervention:
    """Edits at a site, at the token `columns` of each text.

    `source` gives each text one vector, or one for each of its tokens. With a twin's activations
    as the source, an ablation of U toward zero is an interchange of U, and a gate is a patch.
    """

    site: Site
    edits: Edits
    columns: Sequence[Sequence[int]]
    source: Sequence[Float[Tensor, "#time width"]] | None = None

    def change(self, edits: slice, texts: Sequence[int], tokens: range, clean: bool) -> Change:
        """A hook for some `tokens` of rows that run edit by edit. With `clean`, unedited rows
        come first."""
        some = self.edits.take(edits if len(self.edits) > 1 else slice(1), texts)
        where = column_mask([self.columns[i] for i in texts], tokens)
        source = None
        if self.source is not None:
            source = torch.stack([_window(self.source[i], tokens) for i in texts])

        def edit(states: States) -> States:
            rows = states.unflatten(0, (-1, len(texts)))
            edited = some.apply(rows[int(clean) :], where[None], source)
            return (torch.cat([rows[:1], edited]) if clean else edited).flatten(0, 1)

        return edit


def _window(values: Float[Tensor, "#time width"], tokens: range) -> Float[Tensor, "tokens width"]:
    """Padding repeats the last token, as a single vector repeats itself."""
    return values[torch.arange(tokens.start, tokens.stop).clamp(max=len(values) - 1)]
