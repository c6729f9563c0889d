"""Prompts with their replies as tokens: to pool over the reply, or to read how likely it is."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float

import frontend_torch as ft
from frontend_torch.texts.chats import as_chat, shared_start
from frontend_torch.texts.tokens import quote, reply_columns
from sheaflens.data.traits import Exchange, Trait
from sheaflens.errors import InputError
from sheaflens.objects.origin import Origin
from sheaflens.running.generation import Memory, Steering, continuations, placed

REPLY_TOKENS = 32


class Passage(NamedTuple):
    """An exchange's tokens, and the columns of those that carry the trait."""

    tokens: ft.Tokens
    reply: range


def encode(model: ft.Model, exchange: Exchange, add_bos: bool, chat: bool) -> Passage:
    """A text alone is all reply. A prompt alone is read at its last token."""
    prompt, reply = exchange
    if prompt is None or reply is None:
        text = prompt or reply or ""
        (tokens,) = ft.tokenize(model, [text], add_bos=add_bos, chat=chat and reply is None)
        return Passage(tokens, range(0 if prompt is None else len(tokens) - 1, len(tokens)))
    if chat or not isinstance(prompt, str):
        whole = [*as_chat(prompt), {"role": "assistant", "content": reply}]
        if not (columns := reply_columns(model, whole)):
            raise InputError(
                f"The chat template of {model.name} leaves out the reply {quote(reply)}: give "
                "plain texts."
            )
        return Passage(ft.tokenize(model, [whole])[0], columns)
    start, tokens = ft.tokenize(model, [prompt, f"{prompt} {reply}"], add_bos=add_bos)
    return Passage(tokens, range(shared_start(start, tokens), len(tokens)))


def where_they_differ(one: Passage, other: Passage) -> tuple[Passage, Passage]:
    """Two answers to one question, each cut down to the tokens that tell it from the other."""
    rows = [each.tokens[: each.reply.stop] for each in (one, other)]
    start = min(shared_start(*rows), min(map(len, rows)) - 1)
    same_end = shared_start(*(row[start + 1 :][::-1] for row in rows))
    a, b = (Passage(row[: len(row) - same_end], range(start, len(row) - same_end)) for row in rows)
    return a, b


def encode_trait(
    model: ft.Model, trait: Trait, add_bos: bool, chat: bool
) -> tuple[list[Passage], list[Passage]]:
    target, source = ([encode(model, one, add_bos, chat) for one in side] for side in trait.sides)
    if trait.choices:
        cut = list(map(where_they_differ, target, source))
        return [pair[0] for pair in cut], [pair[1] for pair in cut]
    return target, source


def with_replies(
    model: ft.Model, trait: Trait, protocol: str, chat: bool, memory: Memory | None = None
) -> Trait:
    """The trait, with the model's own greedy reply wherever one is missing."""
    exchanges = [*trait.target, *trait.source_texts]
    if not (missing := [i for i, one in enumerate(exchanges) if one.reply is None]):
        return trait
    prompts = [exchanges[i].prompt or "" for i in missing]
    origin, decoding = (
        Origin(0, model.width, protocol=protocol),
        ft.Decoding(REPLY_TOKENS, chat=chat),
    )
    (written,) = continuations(model, prompts, [None], origin, decoding, memory=memory)
    for i, prompt, reply in zip(missing, prompts, written, strict=True):
        if not reply.text.strip():
            raise InputError(
                f"{model.name} gives no reply to {quote(prompt)}: change that question, write the "
                'replies yourself, or pool with "last".'
            )
        exchanges[i] = Exchange(prompt, reply.text.strip())
    count = len(trait.target)
    return replace(trait, target=tuple(exchanges[:count]), source_texts=tuple(exchanges[count:]))


def read_steered(
    model: ft.Model,
    texts: Sequence[Passage],
    steerings: Sequence[Steering | None],
    metric: ft.Metric,
    origin: Origin,
    positions: ft.Positions,
) -> Float[np.ndarray, "steerings texts"]:
    """The metric of given texts under each steering, with no generation. None is unsteered."""
    first = int(origin.rules.skip_sinks)
    columns = [
        range(
            max(first, text.reply.start) if positions == "continuation" else first,
            text.reply.start if positions == "prompt" else len(text.tokens),
        )
        for text in texts
    ]
    # Vectors at the same sites make one job, so that they share passes.
    groups: dict[tuple[ft.Site, ...], dict[int, list[ft.Edits]]] = defaultdict(dict)
    for number, steering in enumerate(steerings):
        parts = placed(model, steering, len(texts))
        groups[tuple(own.site for own, _ in parts)][number] = [edits for _, edits in parts]
    jobs = [
        [
            ft.Intervention(site, ft.Edits.join([edits[i] for edits in group.values()]), columns)
            for i, site in enumerate(sites)
        ]
        for sites, group in groups.items()
    ]
    runner = ft.Runner(model, [text.tokens for text in texts])
    found = np.empty((len(steerings), len(texts)))
    for group, values in zip(groups.values(), runner.measure(jobs, metric), strict=True):
        found[list(group)] = values.T.to("cpu", torch.float64).numpy()
    return found
