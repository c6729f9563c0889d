"""Keep bitsandbytes from changing a 4-bit model while it runs.

On a CPU with AVX512-BF16, the first pass repacks each layer in place for a bfloat16 kernel. That
rounds its scales and inputs, has no gradient, and is undone wrongly by `state_dict`.
"""

import copy
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

SWITCH = "support_avx512bf16_for_cpu"
PACKED_ROWS = 32

# Threads may share a model: the first to enter changes a layer and the last to leave restores it.
_lock = threading.Lock()
_holders: Counter[nn.Module] = Counter()
_originals: dict[nn.Module, tuple[bool, Any]] = {}


def never_repack(hf: nn.Module) -> None:
    """Turn repacking off for good, in a model that we loaded and that has not yet run."""
    for layer in _four_bit_layers(hf):
        setattr(layer, SWITCH, False)


@contextmanager
def unpacked(hf: nn.Module) -> Iterator[None]:
    """Run 4-bit layers in their plain layout, and leave them exactly as they were.

    A layer that an earlier pass repacked computes from a plain copy of its weight meanwhile.
    """
    held = []
    try:
        with _lock:
            for layer in _four_bit_layers(hf):
                if not _holders[layer]:
                    plain = _plain(layer.weight)
                    _originals[layer] = getattr(layer, SWITCH), layer.weight
                    _install(layer, False, plain)
                _holders[layer] += 1
                held.append(layer)
        yield
    finally:
        with _lock:
            for layer in held:
                _holders[layer] -= 1
                if not _holders[layer]:
                    del _holders[layer]
                    _install(layer, *_originals.pop(layer))


def _four_bit_layers(hf: nn.Module) -> list[Any]:
    return [module for module in hf.modules() if SWITCH in vars(module)]


def _install(layer: nn.Module, repacks: bool, weight: Any) -> None:
    vars(layer)[SWITCH] = repacks
    layer._parameters["weight"] = weight


def _plain(weight: Any) -> Any:
    """bitsandbytes' own inverse leaves the scales transposed, and works in place."""
    if not getattr(getattr(weight, "quant_state", None), "packing_format_for_cpu", False):
        return weight
    state = copy.copy(weight.quant_state)
    state.absmax = state.absmax.T.float().flatten()
    state.dtype, state.packing_format_for_cpu = state.original_dtype, False
    # Each 32 bytes hold 64 codes, the low halves first: two columns of 32 rows.
    packed = weight.data.reshape(-1, PACKED_ROWS)
    codes = torch.cat([packed & 15, packed >> 4], 1)
    codes = codes.view(state.shape[0] // PACKED_ROWS, -1, PACKED_ROWS, 2).transpose(1, 2)
    data = ((codes[..., 0] << 4) | codes[..., 1]).reshape(-1, 1)
    plain = torch.Tensor._make_subclass(type(weight), data, False)
    vars(plain).update(vars(weight), quant_state=state)
    return plain
