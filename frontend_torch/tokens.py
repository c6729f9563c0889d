"""Texts to token ids, and token ids to batches."""

import textwrap
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from frontend_torch.model import Model

Tokens = tuple[int, ...]


def tokenize(
    model: Model,
    texts: Sequence[str],
    *,
    add_bos: bool = True,
    chat: bool = False,
    reserve: int = 0,
) -> list[Tokens]:
    """Encode texts, refusing any that is empty or leaves no room for `reserve` more tokens.

    With `add_bos` exactly one BOS comes first, where the tokenizer has one; otherwise the special
    tokens are the tokenizer's own. With `chat` each text is a user's turn in the chat template.
    """
    if isinstance(texts, str) or len(texts) == 0:
        raise ValueError("Give a list of one or more texts.")
    for number, text in enumerate(texts, 1):
        if not isinstance(text, str):
            raise ValueError(f"Text {number} is not a string ({text!r:.60}): give plain text.")
        if not text.strip():
            raise ValueError(f"Text {number} is empty: remove it.")
    tokenizer = model.tokenizer
    rendered = [_as_chat(model, text) for text in texts] if chat else list(texts)
    encoded = tokenizer(rendered, add_special_tokens=not (add_bos or chat), verbose=False)
    rows = [tuple(ids) for ids in encoded["input_ids"]]
    if add_bos and tokenizer.bos_token_id is not None:
        rows = [_with_one_bos(row, tokenizer.bos_token_id) for row in rows]
    for text, row in zip(texts, rows, strict=True):
        if not row:
            raise ValueError(f"The text {quote(text)} gives no tokens: check the tokenizer.")
        if model.context is not None and len(row) + reserve > model.context:
            more = f" and {reserve} more are to follow" if reserve else ""
            raise ValueError(
                f"The text {quote(text)} has {len(row)} tokens{more}, but {model.name} reads at "
                f"most {model.context}: shorten it."
            )
    return rows


def quote(text: str) -> str:
    """The start of a text, on one line, for a message."""
    return repr(textwrap.shorten(text[:200], 60, placeholder="") or text[:60])


def _as_chat(model: Model, text: str) -> str:
    if not model.tokenizer.chat_template:
        raise ValueError(f"{model.name} has no chat template: turn the chat option off.")
    turn = [{"role": "user", "content": text}]
    return model.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)


def _with_one_bos(row: Tokens, bos: int) -> Tokens:
    start = next((i for i, token in enumerate(row) if token != bos), len(row))
    return (bos, *row[start:])


def sorted_batches(costs: Sequence[int], budget: int) -> list[list[int]]:
    """Group indices so that rows × the largest cost stays within the budget.

    The longest come first, so that running out of memory happens at once. A batch also ends
    once its padding would cost as much as starting another: about a sixteenth of the budget.
    """
    batches: list[list[int]] = []
    width = padding = 0
    for index in sorted(range(len(costs)), key=lambda i: -costs[i]):
        padding += width - costs[index]
        if batches and width * (len(batches[-1]) + 1) <= budget and padding <= budget / 16:
            batches[-1].append(index)
        else:
            batches.append([index])
            width, padding = costs[index], 0
    return batches


def pad(
    rows: Sequence[Tokens], device: torch.device, *, left: bool = False
) -> tuple[Int[Tensor, "rows time"], Bool[Tensor, "rows time"]]:
    """Ids, and which of them are real. The mask comes from lengths, so any id may occur in a text.

    A causal model never looks to the right, so right padding needs no mask and no position ids.
    """
    width = max(map(len, rows))
    fills = [row[-1:] * (width - len(row)) for row in rows]
    ids = [fill + row if left else row + fill for row, fill in zip(rows, fills, strict=True)]
    real = torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]
    return torch.tensor(ids, device=device), (real.flip(1) if left else real).to(device)
