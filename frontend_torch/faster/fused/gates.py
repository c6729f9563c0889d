"""Gated MLPs, down(activation(gate(x)) · up(x)), with the middle in one kernel."""

import copy
from collections.abc import Callable
from functools import partial
from itertools import permutations
from typing import Any

import torch
from torch import Tensor, nn

from frontend_torch.faster.fused.trials import same, sample

Product = Callable[[Tensor, Tensor], Tensor]

# Each activation in C++, which torch compiles for the GPU in hand, and in torch's own operations.
ACTIVATIONS: dict[str, tuple[str, Callable[[Tensor], Tensor]]] = {
    "silu": ("x / (T(1) + ::exp(-x))", nn.functional.silu),
    "tanh_gelu": (
        "x / (T(1) + ::exp(-x * (T(1.5957691216) + T(0.0713548163) * x * x)))",
        partial(nn.functional.gelu, approximate="tanh"),
    ),
}
TRIAL_WIDTH = 64


def fused_gate(
    module: nn.Module, device: torch.device, dtype: torch.dtype
) -> Callable[..., Tensor] | None:
    """The fused form, if `module` is three projections and one of the known activations."""
    children = dict(module.named_children())
    projections = [name for name, child in children.items() if list(child.parameters())]
    if len(children) != 4 or len(projections) != 3 or list(module.parameters(recurse=False)):
        return None
    (activation,) = children.keys() - projections
    own, x = children[activation], sample(TRIAL_WIDTH, device, dtype)
    # Stand-ins for the projections show how they are wired, and set off nobody's hooks.
    twin = copy.copy(module)
    stand_ins = {name: partial(_stand_in, shift) for shift, name in enumerate(projections)}
    vars(twin).update(stand_ins, **{activation: partial(type(own).forward, own)})
    expected = twin.forward(x)
    for name, (code, plain) in ACTIVATIONS.items():
        # Activations differ most on small numbers, and by less than 16 bits can show.
        if not same(plain(x.float()), type(own).forward(own, x.float())):
            continue
        product = _product(name, code, plain, device)
        for gate, up, down in permutations(projections):
            if same(_gated(product, (gate, up, down), twin, x), expected):
                return partial(_forward, product, (gate, up, down), activation, own)
    return None


def _product(
    name: str, code: str, plain: Callable[[Tensor], Tensor], device: torch.device
) -> Product:
    if device.type != "cuda":
        return lambda gate, up: plain(gate).mul_(up)
    from torch.cuda.jiterator import _create_jit_fn

    return _create_jit_fn(
        f"template <typename T> T gated_{name}(T x, T y) {{ return {code} * y; }}"
    )


def _stand_in(shift: int, x: Tensor) -> Tensor:
    return x.roll(1 + shift**2, -1) + shift / 4


def _gated(product: Product, names: tuple[str, str, str], module: Any, x: Tensor) -> Tensor:
    gate, up, down = (getattr(module, name) for name in names)
    return down(product(gate(x), up(x)))


def _forward(
    product: Product,
    names: tuple[str, str, str],
    activation: str,
    own: nn.Module,
    module: nn.Module,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    """The activation is not called, so it must be the one that was tried, and unwatched."""
    watched = own._forward_hooks or own._forward_pre_hooks
    if len(args) != 1 or kwargs or watched or getattr(module, activation) is not own:
        return type(module).forward(module, *args, **kwargs)
    return _gated(product, names, module, args[0])
