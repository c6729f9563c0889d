"""How far one model's predictions of the next token are from another's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from frontend_torch.model import Model
from frontend_torch.passes.hooks import inference, run
from frontend_torch.texts.tokens import Tokens


class Predictions(NamedTuple):
    """Log-probabilities before each token that is not a text's first, and the mean loss in nats."""

    log_probabilities: Float[Tensor, "tokens vocab"]
    loss: float


class Agreement(NamedTuple):
    """Mean KL divergences from the reference, in nats, and how often the likeliest tokens agree.

    `unrelated` is what the reference's own predictions for other tokens give: the size of ruin.
    """

    divergence: float
    unrelated: float
    same_top: float


def predict(model: Model, tokens: Sequence[Tokens]) -> Predictions:
    """From one plain pass a text. They are kept on the CPU, so they may outlive the model."""
    with inference(model):
        rows = [
            run(model, torch.tensor([row], device=model.device))[0, :-1].cpu() for row in tokens
        ]
    logs = torch.cat(rows).float().log_softmax(1)
    following = torch.tensor([token for row in tokens for token in row[1:]])
    return Predictions(logs, torch.nn.functional.nll_loss(logs, following).item())


def agreement(reference: Predictions, other: Predictions) -> Agreement:
    p, q = reference.log_probabilities, other.log_probabilities
    moved, unrelated = ((p.exp() * (p - x)).sum(1).mean() for x in (q, p.roll(len(p) // 2, 0)))
    same_top = (p.argmax(1) == q.argmax(1)).float().mean()
    return Agreement(moved.item(), unrelated.item(), same_top.item())
