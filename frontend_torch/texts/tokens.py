"""Texts to token ids, and token ids to batches."""

import textwrap
from collections.abc import Sequence

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from frontend_torch.model import Model
from frontend_torch.texts.chats import (
    Chat,
    Text,
    as_chat,
    has_reply,
    is_chat,
    message_span,
    render,
    shared_start,
)

Tokens = tuple[int, ...]


def tokenize(
    model: Model,
    texts: Sequence[Text],
    *,
    add_bos: bool = True,
    chat: bool = False,
    reserve: int = 0,
) -> list[Tokens]:
    """Encode texts, refusing any that is empty or too long.

    Args:
        model: Its tokenizer is used.
        texts: Strings, or chats: lists of messages such as `{"role": "user", "content": "Hi"}`.
            A chat gets exactly its template's ids, with a fixed date. Unless the assistant spoke
            last, they end with the prompt for a reply.
        add_bos: Put exactly one BOS before each string, where the tokenizer has one. Otherwise
            the special tokens are the tokenizer's own.
        chat: Read each string as a user's turn in a chat.
        reserve: How many more tokens must fit in the context.

    Returns:
        The ids of each text.
    """
    _check(texts)
    tokenizer = model.tokenizer
    plain = {i: text for i, text in enumerate(texts) if isinstance(text, str) and not chat}
    chats = {i: render(model, as_chat(text)) for i, text in enumerate(texts) if i not in plain}
    encoded = _encode(model, list(plain.values()), special=not add_bos)
    if add_bos and tokenizer.bos_token_id is not None:
        encoded = [_with_one_bos(row, tokenizer.bos_token_id) for row in encoded]
    encoded += _encode(model, list(chats.values()))
    rows = [row for _, row in sorted(zip([*plain, *chats], encoded, strict=True))]
    known = getattr(model.hf.get_input_embeddings(), "num_embeddings", model.config.vocab_size)
    for text, row in zip(texts, rows, strict=True):
        if not row:
            raise ValueError(f"The text {quote(text)} gives no tokens: check the tokenizer.")
        if max(row) >= known:
            raise ValueError(
                f"The text {quote(text)} has token {max(row)}, but {model.name} knows only "
                f"{known} tokens: use the model's own tokenizer."
            )
        if model.context is not None and len(row) + reserve > model.context:
            more = f" and {reserve} more are to follow" if reserve else ""
            raise ValueError(
                f"The text {quote(text)} has {len(row)} tokens{more}, but {model.name} reads at "
                f"most {model.context}: shorten it."
            )
    return rows


def reply_columns(model: Model, chat: Chat) -> range:
    """Which of a chat's tokens are the assistant's last reply, without the template's marks.

    If the assistant has yet to speak, the range is empty and starts after the last token.
    """
    text = render(model, chat)
    start, end = message_span(model, chat) if has_reply(chat) else (len(text), len(text))
    whole, before, through = _encode(model, [text, text[:start], text[:end]])
    # A token that straddles an edge, such as a space with the first word, belongs to the reply.
    first, last = (shared_start(whole, part) for part in (before, through))
    return range(first, last + (last < len(through)))


def quote(text: Text) -> str:
    """The start of a text, or of a chat's last message, on one line."""
    words = as_chat(text)[-1]["content"]
    return repr(textwrap.shorten(words[:200], 60, placeholder="") or words[:60])


def _check(texts: Sequence[Text]) -> None:
    if isinstance(texts, str) or len(texts) == 0:
        raise ValueError("Give a list of one or more texts.")
    if is_chat(texts):
        raise ValueError("This is one chat: put it in a list, as in [messages].")
    for number, text in enumerate(texts, 1):
        if not (isinstance(text, str) or is_chat(text)):
            raise ValueError(
                f"Text {number} is not a string ({text!r:.60}): give plain text, or a list of "
                "messages that each have a role and content."
            )
        if not as_chat(text)[-1]["content"].strip():
            raise ValueError(f"Text {number} is empty: remove it.")


def _encode(model: Model, texts: list[str], *, special: bool = False) -> list[Tokens]:
    if not texts:
        return []
    encoded = model.tokenizer(texts, add_special_tokens=special, verbose=False)
    return [tuple(ids) for ids in encoded["input_ids"]]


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
