"""Say how a model is quantised, and keep bitsandbytes to storing its weights.

On a CPU with AVX512-BF16, the first pass repacks each 4-bit layer in place for a bfloat16 kernel.
That rounds its scales and inputs, has no gradient, and is undone wrongly by `state_dict`. An 8-bit
layer rounds its inputs in a way that depends on the other texts in the batch.
"""

import copy
import math
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

SWITCH = "support_avx512bf16_for_cpu"
PACKED_ROWS = 32
NEARLY_ALL = 0.9  # of the weight matrices, for a model to count as quantised

# Threads may share a model: the first to enter changes a layer and the last to leave restores it.
_lock = threading.Lock()
_holders: Counter[nn.Module] = Counter()
_undo: dict[nn.Module, Callable[[], object]] = {}


def scheme(hf: Any) -> str | None:
    """Such as "nf4", "int8" or "gptq", with the share of the weights if it is not nearly all."""
    if (name := configured_scheme(hf.config)) not in ("nf4", "fp4", "int8"):
        return name
    share = share_of_weights(hf, lambda module: type(module).__module__.startswith("bitsandbytes"))
    return name if share >= NEARLY_ALL else f"{name} ({share:.0%} of the weights)"


def configured_scheme(config: Any) -> str | None:
    """The quantisation that a model's config states."""
    stated = [getattr(c, "quantization_config", None) for c in (config, config.get_text_config())]
    if not (found := stated[0] or stated[1]):
        return None
    get = found.get if isinstance(found, dict) else lambda name: getattr(found, name, None)
    if get("load_in_4bit"):
        return get("bnb_4bit_quant_type") or "fp4"
    method = get("quant_method") or get("quant_algo") or "an unnamed format"
    return "int8" if get("load_in_8bit") else getattr(method, "value", method)


def share_of_weights(hf: Any, chosen: Callable[[nn.Module], bool]) -> float:
    """The chosen modules' share of the matrices, apart from embeddings, the head and adapters."""
    sizes, head = Counter[bool](), hf.get_output_embeddings()
    for path, module in hf.named_modules():
        if module is head or isinstance(module, nn.Embedding) or ".lora_" in path:
            continue
        for weight in module.parameters(recurse=False):
            shape = (getattr(weight, "quant_state", None) or weight).shape
            sizes[chosen(module)] += math.prod(shape) * (len(shape) > 1)
    return sizes[True] / max(1, sizes.total())


def scales(module: nn.Module) -> list[Tensor]:
    """The numbers that give a quantised layer's codes their values. They are no parameters."""
    weight = module._parameters.get("weight")
    state = getattr(weight, "quant_state", None)
    owners = (weight, vars(module).get("state"), state, getattr(state, "state2", None))
    found = (getattr(o, name, None) for o in owners for name in ("SCB", "absmax", "code", "offset"))
    return [value for value in found if isinstance(value, Tensor)]


def in_four_bits(module: nn.Module) -> bool:
    """Whether this is bitsandbytes' own layer. PEFT's wrapper has the same class name."""
    return SWITCH in vars(module)


def expanded(weight: Any) -> Tensor:
    """A 4-bit weight in float32, as (outputs, inputs). Call it under `unpacked`."""
    from bitsandbytes.functional import dequantize_4bit

    state = copy.copy(weight.quant_state)
    state.dtype = torch.float32
    return dequantize_4bit(weight.data, state)


def keep_unpacked(hf: nn.Module) -> None:
    """As `unpacked`, for good: for a model that we loaded."""
    for layer in _layers(hf):
        _make_plain(layer)


@contextmanager
def unpacked(hf: nn.Module) -> Iterator[None]:
    """Have quantised layers multiply floats by their expanded weights, and then restore them.

    A layer that an earlier pass repacked computes from a plain copy of its weight meanwhile.
    """
    held = []
    try:
        with _lock:
            for layer in _layers(hf):
                if not _holders[layer]:
                    _undo[layer] = _make_plain(layer)
                _holders[layer] += 1
                held.append(layer)
        yield
    finally:
        with _lock:
            for layer in held:
                _holders[layer] -= 1
                if not _holders[layer]:
                    del _holders[layer]
                    _undo.pop(layer)()


def _layers(hf: nn.Module) -> list[nn.Module]:
    def in_eight_bits(module: nn.Module) -> bool:
        weight = module._parameters.get("weight")
        return weight is not None and weight.dtype == torch.int8 and hasattr(weight, "SCB")

    return [module for module in hf.modules() if in_four_bits(module) or in_eight_bits(module)]


def _make_plain(layer: Any) -> Callable[[], object]:
    """Returns what undoes it."""
    own = vars(layer)
    if in_four_bits(layer):
        undo = partial(_install, layer, own[SWITCH], layer.weight)
        _install(layer, False, _plain(layer.weight))
        return undo
    name = "_old_forward" if "_old_forward" in own else "forward"  # inside accelerate's wrapper
    if (previous := own.get(name)) is None or hasattr(previous, "__self__"):
        own[name] = partial(_eight_bit_forward, layer)
    return partial(own.pop, name) if previous is None else partial(own.update, {name: previous})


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
    plain = Tensor._make_subclass(type(weight), data, False)
    vars(plain).update(vars(weight), quant_state=state)
    return plain


def _eight_bit_forward(layer: Any, x: Tensor) -> Tensor:
    peaks = layer.state.SCB if layer.weight.SCB is None else layer.weight.SCB
    y = _EightBitProduct.apply(x, layer.weight.data, peaks[:, None] / 127)
    return y if layer.bias is None else y + layer.bias.to(y.dtype)


class _EightBitProduct(torch.autograd.Function):
    """Expands the weight again for the gradient: keeping it would hold a whole float model."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, codes: Tensor, steps: Tensor) -> Tensor:
        ctx.stored = codes, steps
        return x @ (codes * steps).to(x.dtype).T

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return gradient @ torch.mul(*ctx.stored).to(gradient.dtype), None, None
