"""Choose tokens until every row has ended."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from frontend_torch.decode.reach import Positions
from frontend_torch.decode.rows import Logits, Rows
from frontend_torch.model import Model
from frontend_torch.texts.tokens import Tokens


@dataclass(frozen=True)
class Decoding:
    """How prompts are continued.

    Decoding is greedy at temperature 0; otherwise a prompt's draws depend only on the seed and its
    index. `positions` says which tokens are steered, and `chat` puts prompts in the chat template.
    """

    max_new_tokens: int = 50
    temperature: float = 0.0
    seed: int = 0
    positions: Positions = "both"
    chat: bool = False

    def __post_init__(self) -> None:
        if self.max_new_tokens < 1 or not self.temperature >= 0:
            raise ValueError("max_new_tokens must be at least 1, and temperature at least 0.")


def decode(rows: Rows, decoding: Decoding, indices: Sequence[int]) -> list[Tokens]:
    """Each row's new tokens, with the end token if one came. `indices` number the prompts."""
    device, steps, ends = rows.model.device, decoding.max_new_tokens, _end_tokens(rows.model)
    end_ids = torch.tensor(ends, dtype=torch.long, device=device)
    draws = _draws(decoding, indices).to(device).repeat(len(rows) // len(indices), 1)
    new = torch.zeros(len(rows), steps, dtype=torch.long, device=device)
    ended = torch.zeros(len(rows), dtype=torch.bool, device=device)
    broken = ended.new_zeros(())
    logits = rows.start()
    for step in range(steps):
        tokens, finite = _choose(logits.to(device), draws[rows.live, step], decoding.temperature)
        new[rows.live, step] = tokens
        broken |= ~(finite | ended).all()
        before, ended = ended, ended | (tokens[:, None] == end_ids).any(1)
        if step + 1 == steps:
            break
        if (step + 1) % rows.steps_between_looks == 0:
            if ended.all() | broken:
                break
            # The stream at an end token is only known once that token has been read.
            spent = ended if rows.stream is None else before
            if rows.worth_dropping(int(spent.sum())):
                rows.keep(kept := _closed_up(spent))
                tokens, ended = tokens[kept], ended[kept]
        logits = rows.step(tokens)
    if broken:
        raise ValueError("The logits are inf or NaN: steer less, or use bfloat16 or float32.")
    rows.finish(tokens)
    return [_through_end(row, ends) for row in new.tolist()]


def _choose(
    logits: Logits, draws: Float[Tensor, " rows"], temperature: float
) -> tuple[Int[Tensor, " rows"], Bool[Tensor, " rows"]]:
    """Each row's token, and whether its logits allowed a choice."""
    best, tokens = logits.max(-1)
    if temperature > 0:
        cumulative = (logits.float() / temperature).softmax(-1).cumsum_(-1)
        drawn = torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:])[:, 0]
        # Where dividing overflows, the temperature is as good as 0.
        tokens = torch.where(cumulative[:, -1].isfinite(), drawn, tokens)
    return tokens, best.isfinite()


def _draws(decoding: Decoding, prompts: Sequence[int]) -> Float[Tensor, "prompts steps"]:
    """Uniform numbers that every edit shares, so that edits differ by their effect alone."""
    streams = [random.Random(f"{decoding.seed} {index}") for index in prompts]
    steps = range(decoding.max_new_tokens)
    return torch.tensor([[s.random() for _ in steps] for s in streams], dtype=torch.float32)


def _closed_up(spent: Bool[Tensor, " rows"]) -> Int[Tensor, " kept"]:
    """The other rows, with the last ones moved into the gaps so that few need to be copied."""
    others = (~spent).nonzero()[:, 0]
    kept = torch.arange(len(others), device=spent.device)
    kept[spent[: len(others)]] = others[others >= len(others)]
    return kept


def _through_end(row: list[int], ends: list[int]) -> Tokens:
    return tuple(row[: next((i + 1 for i, token in enumerate(row) if token in ends), len(row))])


def _end_tokens(model: Model) -> list[int]:
    ends = model.hf.generation_config.eos_token_id
    return [] if ends is None else [ends] if isinstance(ends, int) else list(ends)
