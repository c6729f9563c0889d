"""From logits to one number a text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from frontend_torch.texts.tokens import Tokens

CACHED_LOGITS = 2**19  # a piece of this size stays in a CPU's cache, and needs no fresh pages


class Output(NamedTuple):
    """What a metric is given: float32 logits of some texts, under some edits."""

    logits: Float[Tensor, "edits texts reads vocab"]
    clean: Float[Tensor, "#edits texts reads vocab"]  # with no edit; empty unless `relative`
    texts: list[int]  # their places among all the texts
    columns: Int[Tensor, "texts reads"]  # a text with fewer reads repeats its last


@dataclass(frozen=True)
class Metric:
    """`score` gives a value at each of a text's `columns`, and the text's value is their mean.

    A `relative` metric also gets the clean logits, from the same batch, because 16-bit results
    move with a batch's shape. With a `vocabulary` it gets those tokens' logits alone, in that
    order, which spares most of the head's work.
    """

    score: Callable[[Output], Float[Tensor, "edits texts reads *more"]]
    columns: Sequence[Sequence[int]]
    relative: bool = False
    vocabulary: Int[Tensor, " tokens"] | None = None


def last_columns(tokens: Sequence[Tokens]) -> list[list[int]]:
    return [[len(row) - 1] for row in tokens]


def divergence(columns: Sequence[Sequence[int]]) -> Metric:
    """KL(clean ‖ edited) of the next token."""

    def score(output: Output) -> Float[Tensor, "edits texts reads"]:
        clean = output.clean.log_softmax(-1)
        weights = clean.exp()
        at_once = max(1, CACHED_LOGITS // clean.numel()) if clean.is_cpu else len(output.logits)
        sums = [
            (clean - logits.log_softmax(-1)).mul_(weights).sum(-1)
            for logits in output.logits.split(at_once)
        ]
        return torch.cat(sums).clamp(min=0)  # rounding can take a tiny divergence below zero

    return Metric(score, columns, relative=True)


def distance(columns: Sequence[Sequence[int]]) -> Metric:
    """The Euclidean distance between the edited and the clean logits."""
    return Metric(lambda out: (out.logits - out.clean).norm(dim=-1), columns, relative=True)


def log_likelihood(tokens: Sequence[Tokens], starts: Sequence[int]) -> Metric:
    """Each text's mean log-probability a token, from its position `starts[i]` on."""

    def score(output: Output) -> Float[Tensor, "edits texts reads"]:
        rows = zip(output.texts, output.columns.tolist(), strict=True)
        following = [[tokens[i][column + 1] for column in columns] for i, columns in rows]
        ids = torch.tensor(following, device=output.logits.device).expand(output.logits.shape[:3])
        return output.logits.log_softmax(-1).gather(3, ids[..., None])[..., 0]

    pairs = zip(tokens, starts, strict=True)
    return Metric(score, [range(start - 1, len(row) - 1) for row, start in pairs])
