"""Inputs on which to compare a module with its fused form, and the comparison."""

import torch
from jaxtyping import Float
from torch import Tensor

# Small inputs show an epsilon, and large ones a clamp.
SCALES = (1e-3, 0.1, 1.0, 30.0)


def sample(
    width: int, device: torch.device, dtype: torch.dtype, seed: int = 0
) -> Float[Tensor, "2 scales width"]:
    """Normal numbers off zero, so that centring shows. The caller's generator is not used."""
    generator = torch.Generator().manual_seed(seed)
    values = torch.randn(2, len(SCALES), width, generator=generator, device="cpu") + 0.5
    return (values * torch.tensor(SCALES, device="cpu")[:, None]).to(device, dtype)


def same(found: Tensor, expected: Tensor) -> bool:
    """Whether every vector along the last axis is the same but for a few roundings."""
    if (found.shape, found.dtype) != (expected.shape, expected.dtype):
        return False
    rounding = max(1e-5, 2 * torch.finfo(expected.dtype).eps)
    error = (found.float() - expected.float()).norm(dim=-1)
    return bool((error <= rounding * expected.float().norm(dim=-1)).all())
