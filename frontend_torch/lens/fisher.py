"""Vectors to send back from the logits, whose gradients are a factor of the Fisher matrix."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

TINY = 1e-30


def fisher_vectors(
    logits: Float[Tensor, "rows vocab"], count: int, seeds: Sequence[Sequence[int]]
) -> Iterator[Float[Tensor, "rows vocab"]]:
    """`count` vectors v a row with E Σ vvᵀ = diag p − ppᵀ; exactly so from vocab − 1 on.

    The usual v = onehot(y) − p, with y drawn from p, has that mean too. But a confident model
    nearly always draws its favourite, whose gradient is almost 0, so it takes many draws.
    Here tokens are sorted by p, with tails Tⱼ = Σ_{y ≥ j} p_y, and the matrix is split exactly:

        diag p − ppᵀ = Σⱼ uⱼuⱼᵀ,   uⱼ = √(pⱼTⱼ₊₁/Tⱼ) · (onehot(j) − p on the tail after j / Tⱼ₊₁).

    The uⱼ are dealt to the vectors in turn, with random signs. Only terms that share one add
    noise, and the largest never do. Each row has its own seed, so batching changes nothing.
    """
    p, order = logits.detach().float().softmax(1).sort(dim=1, descending=True, stable=True)
    tails = p.flip(1).cumsum(1).flip(1)
    after = (tails.roll(-1, 1)).clamp(min=TINY)
    after[:, -1] = TINY
    bits = np.stack([np.random.default_rng(seed).integers(2, size=p.shape[1]) for seed in seeds])
    signs = torch.from_numpy(2 * bits - 1).to(p)
    weights = signs * (p / tails.clamp(min=TINY) * after).sqrt()
    for first in range(count):
        dealt = torch.zeros_like(p)
        dealt[:, first::count] = weights[:, first::count]
        dealt[:, 1:] -= p[:, 1:] * (dealt / after).cumsum(1)[:, :-1]
        yield torch.empty_like(p).scatter_(1, order, dealt)
