"""The texts on which routes are tried, and how far rounding alone can set two routes apart."""

from contextlib import ExitStack, suppress
from functools import partial

import torch
from torch import Tensor

from frontend_torch.model import Model
from frontend_torch.passes.hooks import States, at_layer, run
from frontend_torch.passes.routes import close
from frontend_torch.texts.tokens import Tokens, tokenize

# Ordinary words, since nonsense magnifies rounding. The ids serve a tokenizer that lacks them.
SENTENCES = (
    "The old man walked down to the river and sat on a stone by the bridge.",
    "The old house was very quiet that night.",
)
IDS = ((3, 14, 5, 9, 26, 7, 11, 4, 19, 12, 25, 16, 22), (3, 14, 21, 6, 18, 13))

ROUNDING_MARGIN = 3
MOST_ERROR = 0.5


def trial_texts(model: Model) -> list[Tokens]:
    """A long text and a short one, with a common start."""
    texts: list[Tokens] = list(IDS)
    with suppress(ValueError):
        words = [row[: len(ids)] for row, ids in zip(tokenize(model, SENTENCES), IDS, strict=True)]
        if all(len(set(row)) >= len(ids) - 2 for row, ids in zip(words, IDS, strict=True)):
            texts = words
    return [tuple(token % model.config.vocab_size for token in text) for text in texts]


def agree(model: Model, fast: Tensor, plain: Tensor) -> bool:
    """Whether two routes' logits are the same but for rounding.

    In bfloat16 that can be a tenth of their spread or more, as on GPT-2, so it is measured.
    """
    fast, plain = fast.float(), plain.float()
    if close(model, fast, plain):
        return True
    if model.is_exact or fast.shape != plain.shape:
        return False
    rounding = model.known("rounding", partial(_rounding, model))
    return _error(fast, plain) <= min(ROUNDING_MARGIN * rounding, MOST_ERROR)


def _rounding(model: Model) -> float:
    """How far the logits move when each layer's states are jittered in their last digit."""
    ids = torch.tensor(trial_texts(model)[:1], device=model.device)
    last_digit = torch.finfo(torch.bfloat16 if model.quantization else model.hf.dtype).eps
    generator = torch.Generator().manual_seed(0)

    def jitter(states: States) -> States:
        noise = torch.randn(states.shape, generator=generator, device="cpu").to(states.device)
        return (states * (1 + last_digit / 2 * noise)).to(states.dtype)

    plain = run(model, ids).float()
    with ExitStack() as stack:
        for layer in range(model.n_layers + 1):
            stack.enter_context(at_layer(model, layer, jitter))
        return _error(run(model, ids).float(), plain)


def _error(fast: Tensor, plain: Tensor) -> float:
    return float((fast - plain).norm() / (plain - plain.mean(-1, keepdim=True)).norm())
