"""Faster forms of a few modules, equal to their own up to rounding."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.faster.products import onednn_linear, uses_onednn
from frontend_torch.model import Model
from frontend_torch.quantised import expanded, in_four_bits

TANH_GELUS = ("NewGELUActivation", "GELUTanh")
VOCABULARY_AT_ONCE = 2048


def faster_forwards(model: Model) -> Iterator[tuple[nn.Module, Callable[[Tensor], Tensor]]]:
    """Modules whose `forward` someone else has replaced, as accelerate does, are left alone."""
    head = model.hf.get_output_embeddings()
    onednn = model.device.type == "cpu" and uses_onednn()
    for module in model.hf.modules():
        if "forward" in vars(module):
            continue
        if type(module).__name__ in TANH_GELUS:
            yield module, tanh_gelu
        elif onednn and (type(module) is nn.Linear or type(module).__name__ == "Conv1D"):
            yield module, partial(_by_onednn, module)
        elif onednn and in_four_bits(module):
            yield module, partial(_expanded_by_onednn, module)
        elif module is head and type(head) is nn.Linear and head.bias is None:
            yield module, partial(unembed, head.weight)


def _by_onednn(module: Any, x: Float[Tensor, "*tokens inputs"]) -> Float[Tensor, "*tokens out"]:
    if not (_suits_onednn(x) and _plain_cpu(module.weight)):
        return type(module).forward(module, x)
    weight = module.weight if isinstance(module, nn.Linear) else module.weight.T  # GPT-2's Conv1D
    return onednn_linear(x, weight, module.bias)


def _expanded_by_onednn(
    module: Any, x: Float[Tensor, "*tokens inputs"]
) -> Float[Tensor, "*tokens out"]:
    if not (_suits_onednn(x) and module.compute_dtype == torch.float32):
        return type(module).forward(module, x)
    bias = None if module.bias is None else module.bias.float()
    return onednn_linear(x, expanded(module.weight), bias)


def _suits_onednn(x: Float[Tensor, "*tokens inputs"]) -> bool:
    return _plain_cpu(x) and x.numel() > 0


def tanh_gelu(x: Float[Tensor, "..."]) -> Float[Tensor, "..."]:
    """GPT-2's own takes eight steps. On a CPU, σ(2u) takes a third of the time of ½(1 + tanh u)."""
    if not _plain_cpu(x):
        return nn.functional.gelu(x, approximate="tanh")
    scale = math.sqrt(8 / math.pi)
    out = large_empty(x, *x.shape)
    torch.addcmul(x.new_tensor(scale), x, x, value=0.044715 * scale, out=out)
    return out.mul_(x).sigmoid_().mul_(x)


def unembed(
    weight: Float[Tensor, "vocab width"], x: Float[Tensor, "*tokens width"]
) -> Float[Tensor, "*tokens vocab"]:
    """With few rows and a long weight, a CPU computes W xᵀ in pieces much faster than x Wᵀ."""
    if not _plain_cpu(x):
        return nn.functional.linear(x, weight)
    rows = x.reshape(-1, x.shape[-1])
    logits = large_empty(rows, len(rows), len(weight))
    pieces = weight.split(VOCABULARY_AT_ONCE), logits.split(VOCABULARY_AT_ONCE, 1)
    for part, piece in zip(*pieces, strict=True):
        piece.copy_((part @ rows.T).T)
    return logits.view(*x.shape[:-1], -1)


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """`like.new_empty`. NumPy asks Linux for huge pages, whose first write is far cheaper."""
    if not _plain_cpu(like):
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(shape, np.float32))


def _plain_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_grad_enabled()
