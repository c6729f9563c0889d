"""Edits of the residual stream. Steering, ablation and every control are one formula."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn


@dataclass(frozen=True)
class Edits:
    """A batch of edits h ← h + shift − write · (readᵀh − offset), applied in float32.

    `shift` has one vector for all texts or one a text. The rank may be zero.
    """

    shift: Float[Tensor, "edits #texts width"]
    read: Float[Tensor, "edits width rank"]
    write: Float[Tensor, "edits width rank"]
    offset: Float[Tensor, "edits rank"]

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
        """h ← h − write · readᵀ(h − center). With `write` equal to `read`, this ablates."""
        return cls(read.new_zeros(len(read), 1, len(center)), read, write, center @ read)

    @classmethod
    def join(cls, parts: Sequence[Edits]) -> Edits:
        """One batch from several, on the last one's device."""
        parts = [part.to(parts[-1].shift.device) for part in parts]
        texts = max(part.shift.shape[1] for part in parts)
        rank = max(part.read.shape[-1] for part in parts)

        def widened(tensors: list[Tensor]) -> Tensor:
            return torch.cat([nn.functional.pad(t, (0, rank - t.shape[-1])) for t in tensors])

        return cls(
            torch.cat([part.shift.expand(-1, texts, -1) for part in parts]),
            widened([part.read for part in parts]),
            widened([part.write for part in parts]),
            widened([part.offset for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.shift)

    def to(self, device: torch.device) -> Edits:
        return Edits(*(getattr(self, f.name).to(device, torch.float32) for f in fields(self)))

    def take(self, edits: slice, texts: Sequence[int]) -> Edits:
        """Some of the edits, for some of the texts."""
        shift = self.shift[edits] if self.shift.shape[1] == 1 else self.shift[edits, list(texts)]
        return Edits(shift, self.read[edits], self.write[edits], self.offset[edits])

    def chunks(self, most: int) -> list[slice]:
        """Slices of at most `most` edits, of nearly equal size."""
        count = -(-len(self) // max(most, 1))
        return [slice(i * len(self) // count, (i + 1) * len(self) // count) for i in range(count)]

    def apply(
        self,
        states: Float[Tensor, "#edits texts time width"],
        where: Bool[Tensor, "#edits texts time"],
    ) -> Float[Tensor, "edits texts time width"]:
        edits, wide = self.to(states.device), states.float()
        change = edits.shift[:, :, None]
        if edits.read.shape[-1]:
            coordinates = wide.flatten(1, 2) @ edits.read - edits.offset[:, None]
            change = change - (coordinates @ edits.write.mT).unflatten(1, states.shape[1:3])
        return torch.where(where.to(states.device)[..., None], wide + change, wide).to(states.dtype)
