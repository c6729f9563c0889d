"""Rotary embeddings, which transformers applies to queries and keys with five kernels each.

It does so in a function beside the attention class. A copy of the class's `forward` is given ours
under that name, so that nothing in transformers itself is changed.
"""

import inspect
from collections.abc import Callable
from functools import partial, update_wrapper
from types import CellType, FunctionType
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.faster.fused.trials import same, sample

Heads = Float[Tensor, "rows heads time head_width"]
Table = Float[Tensor, "#rows time head_width"]

NAME = "apply_rotary_pos_emb"
TRIAL_WIDTH = 16


def fused_rotary(
    module: nn.Module, device: torch.device, dtype: torch.dtype
) -> Callable[..., Any] | None:
    """The module's `forward` with our rotation, if it calls one that turns half against half."""
    forward = type(module).forward
    inner = inspect.unwrap(forward)
    if NAME not in inner.__code__.co_names:
        return None
    own = inner.__globals__[NAME]
    x, cos, sin = (sample(TRIAL_WIDTH, device, dtype, seed) for seed in range(3))
    inputs = torch.stack([x, -x, 2 * x], 1), x[:, None], cos.cos(), sin.sin()
    ours = partial(_rotate_both, own)
    if not all(same(a, b) for a, b in zip(ours(*inputs), own(*inputs), strict=True)):
        return None
    return _with_global(forward, ours)


def _rotate_both(own: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Any call unlike the one that was tried, such as a partial rotation, goes to `own`."""
    if kwargs or len(args) != 4:
        return own(*args, **kwargs)
    queries, keys, cos, sin = args
    tried = queries.ndim == keys.ndim == 4 and cos.shape[1:] == queries.shape[2:] == keys.shape[2:]
    if not tried or len({tensor.dtype for tensor in args}) > 1:
        return own(*args)
    return _rotate(queries, cos, sin), _rotate(keys, cos, sin)


def _rotate(x: Heads, cos: Table, sin: Table) -> Heads:
    """x cos + (−second half, first half) sin, in three kernels and with no copy of x."""
    turned = x * cos[:, None]
    (first, second), (low, high) = x.chunk(2, -1), turned.chunk(2, -1)
    sines = sin[:, None].chunk(2, -1)
    low.addcmul_(second, sines[0], value=-1)
    high.addcmul_(first, sines[1])
    return turned


def _with_global(function: Any, rotation: Callable[..., Any]) -> FunctionType:
    """A copy of `function`, and of its decorators, in which `NAME` is `rotation`."""
    names, cells = function.__globals__, function.__closure__
    if wrapped := getattr(function, "__wrapped__", None):
        inner = CellType(_with_global(wrapped, rotation))
        cells = tuple(inner if cell.cell_contents is wrapped else cell for cell in cells)
    else:
        names = {**names, NAME: rotation}
    twin = FunctionType(function.__code__, names, None, function.__defaults__, cells)
    twin.__kwdefaults__ = function.__kwdefaults__
    update_wrapper(twin, function)
    return twin
