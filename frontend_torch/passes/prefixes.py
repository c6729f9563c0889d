"""Keys and values of earlier tokens, computed once and attended to by many rows."""

from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from frontend_torch.model import Model
from frontend_torch.passes.hooks import cache_inputs

Heads = Float[Tensor, "rows heads time head_width"]
Stored = dict[int, tuple[Heads, Heads]]  # by block


class Prefix(NamedTuple):
    """Row i of a pass follows the first `length` tokens of the stored row `rows[i]`."""

    stored: Stored
    rows: Int[Tensor, " rows"]
    length: int


class _Layer(DynamicLayer):  # type: ignore[misc]
    """Puts the prefix before a block's new keys and values, and holds no copy for each row."""

    def __init__(self, block: int, prefix: Prefix | None, keep: Stored | None) -> None:
        super().__init__()
        self.block, self.prefix, self.keep = block, prefix, keep

    def update(self, keys: Heads, values: Heads, *args: Any, **kwargs: Any) -> tuple[Heads, Heads]:
        if self.prefix is not None:
            stored, rows, length = self.prefix
            keys, values = (
                torch.cat([_rows(old[:, :, :length], rows), new], 2)
                for old, new in zip(stored[self.block], (keys, values), strict=True)
            )
        if self.keep is not None:
            self.keep[self.block] = keys, values
        return keys, values

    def get_seq_length(self) -> int:
        return 0 if self.prefix is None else self.prefix.length


def _rows(stored: Heads, rows: Int[Tensor, " rows"]) -> Heads:
    if len(stored) == 1:
        return stored.expand(len(rows), -1, -1, -1)
    return stored.index_select(0, rows.to(stored.device))


def following(model: Model, prefix: Prefix | None, keep: Stored | None = None) -> dict[str, Any]:
    """The inputs of a pass that follows `prefix`, and leaves its keys and values in `keep`."""
    if prefix is None and keep is None:
        return {}
    cache = DynamicCache()
    cache.layers = [_Layer(block, prefix, keep) for block in range(model.n_layers)]
    return cache_inputs(model, cache)
