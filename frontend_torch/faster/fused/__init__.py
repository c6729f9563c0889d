"""Forms of norms, gates and rotary embeddings that take a GPU fewer kernels, from torch alone.

A module gets one only if the two agree on trial inputs, so no family is named and a module that
does anything more keeps its own form.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from frontend_torch.faster.fused.gates import fused_gate
from frontend_torch.faster.fused.norms import fused_norm
from frontend_torch.faster.fused.rotary import fused_rotary
from frontend_torch.model import Model

Forward = Callable[..., Any]

# On a CPU these steps are a small share of a pass.
DEVICES = ("cuda",)


def fused_forwards(model: Model) -> Iterator[tuple[nn.Module, Forward]]:
    """Each module that has a fused form, with that form. Replaced forwards are left alone."""
    if model.device.type in DEVICES:
        for module, forward in model.known("fused", partial(_find_all, model)):
            if "forward" not in vars(module):
                yield module, partial(_unless_training, module, forward)


def _find_all(model: Model) -> list[tuple[nn.Module, Forward]]:
    device, dtype = model.device, model.hf.dtype
    # Modules on another device are under accelerate, which has replaced their forwards.
    own = (module for module in model.hf.modules() if "forward" not in vars(module))
    return [(module, forward) for module in own if (forward := _find(module, device, dtype))]


def _find(module: nn.Module, device: torch.device, dtype: torch.dtype) -> Forward | None:
    for fuse in (fused_norm, fused_gate, fused_rotary):
        try:
            with torch.no_grad():
                if forward := fuse(module, device, dtype):
                    return forward
        except torch.OutOfMemoryError:
            raise
        except Exception:  # a module of another kind can fail a trial in any way
            continue
    return None


def _unless_training(module: nn.Module, forward: Forward, *args: Any, **kwargs: Any) -> Any:
    """The fused forms write in place and have no derivatives."""
    chosen = type(module).forward if torch.is_grad_enabled() else forward
    return chosen(module, *args, **kwargs)
