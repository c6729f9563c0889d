"""RMS norms, which transformers spells out in eight steps."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from frontend_torch.faster.fused.trials import same, sample


def fused_norm(
    module: nn.Module, device: torch.device, dtype: torch.dtype
) -> Callable[..., Tensor] | None:
    """x / rms(x) times the weight, or times 1 + the weight as in Gemma, if `module` is either."""
    weights = list(module.named_parameters())
    if len(weights) != 1 or weights[0][0] != "weight" or weights[0][1].ndim != 1:
        return None
    x = sample(len(weights[0][1]), device, dtype)
    # The form must hold for any weight, since training may change it.
    twin: Any = copy.copy(module)
    vars(twin)["_parameters"] = {"weight": sample(x.shape[-1], device, dtype, seed=1)[0, 2]}
    expected = twin.forward(x)
    for name in (name for name, value in vars(module).items() if isinstance(value, float)):
        for form in (_scaled, _scaled_from_one):
            if same(form(x, twin.weight, vars(module)[name]), expected):
                return partial(_forward, form, name)
    return None


def _forward(
    form: Callable[..., Tensor], epsilon: str, module: Any, *args: Any, **kwargs: Any
) -> Tensor:
    # A gate may come as a second argument, and some families keep their stream in float32.
    if len(args) != 1 or kwargs or args[0].dtype != module.weight.dtype:
        return type(module).forward(module, *args, **kwargs)
    return form(args[0], module.weight, getattr(module, epsilon))


def _scaled(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    return nn.functional.rms_norm(x, weight.shape, weight, epsilon)


def _scaled_from_one(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """In 16 bits, 1 + weight would round the weight's last digits away."""
    unit = nn.functional.rms_norm(x, weight.shape, None, epsilon)
    return unit.addcmul(unit, weight)
