"""Unedited passes: they run a shared start once, and stop at the last site that is read."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Int
from torch import Tensor

from frontend_torch.model import Model
from frontend_torch.passes import routes
from frontend_torch.passes.batching import halving, shared_starts
from frontend_torch.passes.hooks import States, Stop, run
from frontend_torch.passes.prefixes import Prefix, Stored, following
from frontend_torch.passes.taps import at_site
from frontend_torch.progress import progress
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import Tokens, pad, sorted_batches

# A shared token still takes room in each row's keys and values.
SHARED_TOKENS_A_TOKEN = 8


@dataclass(frozen=True)
class Batch:
    """Some texts' activations, padded on the right, and their keys and values if kept."""

    texts: list[int]
    states: dict[Site, States]
    stored: Stored | None = None


class _Start(NamedTuple):
    tokens: Tokens
    states: dict[Site, States]
    stored: Stored | None


def read_batches(
    model: Model,
    tokens: Sequence[Tokens],
    sites: Sequence[Site],
    *,
    keep: bool = False,
    budget: int | None = None,
    title: str = "Reading texts",
) -> Iterator[Batch]:
    """Every text once, in batches. Call it under `inference`."""
    sites = list(dict.fromkeys([*sites, *[Site.residual(model.n_layers)] * keep]))
    start = _Start((), {}, None)
    for shared, texts in progress(plan(model, tokens, whole=keep, budget=budget), title):
        if shared and start.tokens != (first := tokens[texts[0]][:shared]):
            ids = torch.tensor([first], device=model.device)
            start = _Start(first, *_read(model, ids, sites, None, keep=True))

        def step(texts: list[int], _: slice, shared: int = shared, start: _Start = start) -> Batch:
            ids, _real = pad([tokens[i][shared:] for i in texts], model.device)
            if not routes.can_pad(model, shared + ids.shape[1]):
                routes.settle(model)
            return Batch(texts, *_read(model, ids, sites, start if shared else None, keep))

        yield from (batch for _, _, batch in halving(step, texts))


def plan(
    model: Model,
    tokens: Sequence[Tokens],
    *,
    whole: bool = False,
    share: bool = True,
    budget: int | None = None,
) -> list[tuple[int, list[int]]]:
    """Batches of texts, each with the length of the start that it shares.

    Texts that padding would change run alone. With `whole`, a shared start counts in full.
    """
    budget, lengths = budget or model.token_budget, list(map(len, tokens))
    order = sorted(range(len(tokens)), key=lambda i: -lengths[i])
    alone = [i for i in order if not routes.can_pad(model, lengths[i])]
    rest = sorted(set(order) - set(alone))
    groups = shared_starts([tokens[i] for i in rest], budget // 4) if rest and share else []
    if not (any(shared for shared, _ in groups) and routes.can_share(model)):
        groups = [(0, list(range(len(rest))))]
    batches = [(0, [i]) for i in alone]
    for shared, places in groups:
        texts = [rest[place] for place in places]
        saved = 0 if whole else shared - shared // SHARED_TOKENS_A_TOKEN
        sized = sorted_batches([lengths[i] - saved for i in texts], budget)
        batches += [(shared, [texts[i] for i in batch]) for batch in sized]
    return batches


def _read(
    model: Model,
    ids: Int[Tensor, "rows time"],
    sites: Sequence[Site],
    start: _Start | None,
    keep: bool,
) -> tuple[dict[Site, States], Stored | None]:
    seen: dict[Site, States] = {}
    stored: Stored | None = {} if keep else None
    rows = torch.zeros(len(ids), dtype=torch.long)
    prefix = Prefix(start.stored or {}, rows, len(start.tokens)) if start else None

    def record(site: Site, states: States) -> States:
        earlier = [start.states[site].expand(len(ids), -1, -1)] if start else []
        seen[site] = torch.cat([*earlier, states], 1)  # a copy: the next step may write in place
        if len(seen) == len(sites):
            raise Stop
        return states

    with ExitStack() as stack:
        for site in sites:
            stack.enter_context(at_site(model, site, partial(record, site)))
        run(model, ids, **following(model, prefix, stored))
    return seen, stored
