"""Score every head as an induction head and as a previous-token head."""

from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.anatomy import head_shape, parts
from frontend_torch.passes.hooks import at_layer, inference, on_output, run, stop
from frontend_torch.texts.tokens import tokenize

ROWS = 8
PERIOD = 32


class HeadScores(NamedTuple):
    """Mean attention, from 0 to 1, in the second copy of a run of random tokens."""

    induction: Float[Tensor, "layers heads"]  # to the token after this one's first occurrence
    previous: Float[Tensor, "layers heads"]  # to the token before


def head_scores(model: Model, seed: int = 0) -> HeadScores:
    modules = [parts(model, layer).attention for layer in range(model.n_layers)]
    period = min(PERIOD, ((model.context or 1024) - 1) // 2)
    generator = torch.Generator().manual_seed(seed)
    size = min(len(model.tokenizer), model.config.vocab_size)
    random = torch.randint(size, (ROWS, period), generator=generator)
    first = torch.full((ROWS, 1), tokenize(model, ["."])[0][0])
    ids = torch.cat([first, random, random], 1).to(model.device)
    scores = torch.empty(2, model.n_layers, head_shape(model)[0], device=model.device)

    def hook(layer: int, module: nn.Module, args: Any, kwargs: Any, output: Any) -> None:
        if (weights := output[1]) is None:
            raise ValueError(f"{model.name} gives no attention weights: give a circuit file.")
        for kind, back in enumerate((period - 1, 1)):
            scores[kind, layer] = weights.diagonal(-back, 2, 3)[..., -period:].float().mean((0, 2))

    with inference(model), ExitStack() as stack:
        # Fused attention never forms the weights.
        stack.callback(model.hf.set_attn_implementation, model.config._attn_implementation)
        model.hf.set_attn_implementation("eager")
        for layer, attention in enumerate(modules):
            stack.enter_context(on_output(attention, partial(hook, layer)))
        stack.enter_context(at_layer(model, model.n_layers, stop))
        run(model, ids)
    return HeadScores(*scores)
