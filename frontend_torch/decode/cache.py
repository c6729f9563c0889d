"""A key-value cache that grows in place."""

from typing import Any

from jaxtyping import Float, Int
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer

from frontend_torch.kernels import large_empty
from frontend_torch.model import Model

Heads = Float[Tensor, "rows heads time head_width"]


class _GrowingLayer(DynamicLayer):  # type: ignore[misc]
    """Writes each step into a buffer. The stock layer copies its whole history at every step."""

    def __init__(self, capacity: int) -> None:
        super().__init__()
        self.capacity = capacity
        self.buffers: list[Heads] = []

    def update(self, keys: Heads, values: Heads, *args: Any, **kwargs: Any) -> tuple[Heads, Heads]:
        start = self.get_seq_length()
        if not self.buffers:
            self.lazy_initialization(keys, values)
            self.buffers = [
                large_empty(new, *new.shape[:2], self.capacity, new.shape[3])
                for new in (keys, values)
            ]
        end = start + keys.shape[2]
        for buffer, new in zip(self.buffers, (keys, values), strict=True):
            buffer[:, :, start:end] = new
        self.keys, self.values = (buffer[:, :, :end] for buffer in self.buffers)
        return self.keys, self.values

    def reorder_cache(self, rows: Int[Tensor, " rows"]) -> None:
        if self.buffers:
            rows = rows.to(self.keys.device)
            keys, values = self.keys[rows], self.values[rows]
            self.buffers, self.is_initialized = [], False
            self.update(keys, values)


def new_cache(model: Model, capacity: int) -> Any:
    """The model's own kind of cache. Sliding-window and recurrent layers stay as they are."""
    cache = DynamicCache(config=model.hf.config)
    cache.layers = [
        _GrowingLayer(capacity) if type(layer) is DynamicLayer else layer for layer in cache.layers
    ]
    return cache
