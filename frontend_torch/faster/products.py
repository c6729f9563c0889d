"""The faster of torch's two float32 matrix products on this CPU.

On some processors with AVX-512, oneDNN's runs twice as fast as the default. The two round
differently, so the choice is stored: a seed then repeats exactly, however busy the machine is.
"""

import os
import platform
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.home import cache_home

PRODUCTS = ("torch", "onednn")
LEAST_GAIN = 1.25


def onednn_linear(
    x: Float[Tensor, "*tokens inputs"], weight: Float[Tensor, "out inputs"], bias: Tensor | None
) -> Float[Tensor, "*tokens out"]:
    """It reads the weight where it lies, transposed or not, so the model takes no more memory."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def uses_onednn() -> bool:
    """SHEAFLENS_PRODUCT, if set, overrides the trial."""
    choice = os.environ.get("SHEAFLENS_PRODUCT") or _chosen()
    if choice not in PRODUCTS:
        raise ValueError(f"SHEAFLENS_PRODUCT is {choice!r}: use {' or '.join(PRODUCTS)}.")
    return choice == "onednn"


@cache
def _chosen() -> str:
    if not (
        torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
    ):
        return "torch"
    path = cache_home() / "products" / f"{platform.node()}-{torch.__version__}"
    with suppress(OSError):
        if (stored := path.read_text()) in PRODUCTS:
            return stored
    choice = PRODUCTS[onednn_gain() >= LEAST_GAIN]
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(choice)
    return choice


def onednn_gain() -> float:
    """How many times as fast oneDNN is, for the slower layout of weights; 0 if it errs or fails."""
    generator = torch.Generator().manual_seed(0)
    x, weight = (torch.randn(n, 768, generator=generator, dtype=torch.float32) for n in (512, 2304))

    def seconds(linear: Callable[..., Tensor], weight: Tensor) -> float:
        start = time.perf_counter()
        linear(x, weight, None)
        return time.perf_counter() - start

    gains = []
    for layout in (weight, weight.T.contiguous().T):
        try:
            torch.testing.assert_close(
                onednn_linear(x, layout, None), x @ layout.T, atol=1e-3, rtol=1e-4
            )
        except (AssertionError, AttributeError, RuntimeError):
            return 0.0
        runs = [
            (seconds(nn.functional.linear, layout), seconds(onednn_linear, layout))
            for _ in range(4)
        ]
        default, other = map(min, zip(*runs, strict=True))
        gains.append(default / other)
    return min(gains)
