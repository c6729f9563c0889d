"""A key-value cache of fixed size, written in place. The stock one is copied at every step."""

from dataclasses import dataclass, field
from typing import Any

from jaxtyping import Int
from torch import Tensor
from transformers.cache_utils import DynamicCache, DynamicLayer, DynamicSlidingWindowLayer

from frontend_torch.faster.kernels import large_empty
from frontend_torch.model import Model
from frontend_torch.passes.prefixes import Heads


@dataclass
class Cursor:
    """The cache's size, and the rows and first column that the next pass writes.

    If `column` is a tensor, the pass writes that one column and attends to the whole cache under a
    mask, so no shape depends on it. Columns not yet written must then be `zeroed`: a mask does not
    hide a NaN.
    """

    n_rows: int
    capacity: int
    zeroed: bool
    rows: slice = field(default_factory=lambda: slice(None))
    column: int | Int[Tensor, " 1"] = 0


class Layer(DynamicLayer):  # type: ignore[misc]
    """One block's keys and values. Under a sliding window it keeps all, and the mask slides."""

    def __init__(self, cursor: Cursor, sliding: bool) -> None:
        super().__init__()
        self.cursor, self.is_sliding = cursor, sliding
        self.buffers: list[Heads] = []

    def allocate(self, *like: Heads) -> None:
        for heads in like:
            shape = (self.cursor.n_rows, heads.shape[1], self.cursor.capacity, heads.shape[3])
            buffer = large_empty(heads, *shape)
            self.buffers.append(buffer.zero_() if self.cursor.zeroed else buffer)
        self.is_initialized = True

    def update(self, keys: Heads, values: Heads, *args: Any, **kwargs: Any) -> tuple[Heads, Heads]:
        if not self.buffers:
            self.allocate(keys, values)
        self.keys, self.values = map(self._write, self.buffers, (keys, values))
        return self.keys, self.values

    def _write(self, buffer: Heads, new: Heads) -> Heads:
        buffer, column = buffer[self.cursor.rows], self.cursor.column
        if isinstance(column, Tensor):
            return buffer.index_copy_(2, column, new)
        end = column + new.shape[2]
        buffer[:, :, column:end] = new
        return buffer[:, :, :end]

    @property
    def is_compileable(self) -> bool:
        """Tells transformers not to read the mask's values, which would wait for the device."""
        return isinstance(self.cursor.column, Tensor)

    def get_seq_length(self) -> int | Tensor:
        column = self.cursor.column
        return column[0] if isinstance(column, Tensor) else column

    def get_mask_sizes(self, *args: Any, **kwargs: Any) -> Any:
        if self.is_compileable:
            return self.cursor.capacity, 0
        return super().get_mask_sizes(*args, **kwargs)


def new_cache(model: Model, cursor: Cursor) -> Any:
    """A cache for a model whose blocks keep nothing but keys and values."""
    cache = DynamicCache(config=model.hf.config)
    kinds = {type(layer) for layer in cache.layers}
    if not kinds or kinds - {DynamicLayer, DynamicSlidingWindowLayer}:
        raise NotImplementedError(f"{model.name} keeps more than keys and values.")
    cache.layers = [Layer(cursor, layer.is_sliding) for layer in cache.layers]
    return cache
