"""What every head and MLP writes at chosen tokens, and the output's gradients there."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor

from frontend_torch.lens.fisher import fisher_vectors
from frontend_torch.lens.weights import output_maps, output_weights
from frontend_torch.model import Model
from frontend_torch.passes import routes
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.passes.batching import halving
from frontend_torch.passes.hooks import States, at_layer, differentiable, inference, run, stop
from frontend_torch.passes.prefixes import Prefix, Stored, following
from frontend_torch.passes.reading import plan
from frontend_torch.passes.taps import at_site
from frontend_torch.progress import progress
from frontend_torch.runner import logits_at
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import Tokens, pad, quote

# `Site.heads` or `Site.mlp` of a block, and one column of each prompt.
Place = tuple[Site, Sequence[int]]

# A pass that keeps its graph holds every layer's activations, so it takes fewer tokens.
GRAPH_COST = 3


class Recording(NamedTuple):
    """All in float32. Head h of place s writes z[:, s, h] @ w_o[s, h]; the bias is no head's.

    A norm after attention is folded in: its gain into `w_o`, and the token's own scale into `z`.
    `gradients` are for a vector added to the stream at each place of heads and then each MLP. For
    one prompt, GᵀG estimates the Fisher matrix of its next token: see `fisher_vectors`.
    """

    z: Float[Tensor, "prompts places heads head_dim"]
    w_o: Float[Tensor, "places heads head_dim width"]
    mlps: Float[Tensor, "prompts mlps width"]
    gradients: Float[Tensor, "prompts passes places_and_mlps width"]


def record_writes(
    model: Model, tokens: Sequence[Tokens], places: Sequence[Place], passes: int = 0, seed: int = 0
) -> Recording:
    """One forward pass and `passes` backward ones a batch, however many heads are then chosen."""
    places = sorted(places, key=lambda place: place[0].kind == "mlp")
    sites = [site for site, _ in places]
    maps = output_maps(model, [site.block for site in sites if site.kind != "mlp"])
    columns = torch.tensor([list(where) for _, where in places], device=model.device).T
    n, shape = len(tokens), head_shape(model)
    empty = partial(torch.empty, dtype=torch.float32, device=model.device)
    found = Recording(
        empty(n, len(maps), *shape),
        output_weights(model, maps),
        empty(n, len(sites) - len(maps), model.width),
        empty(n, passes, len(sites), model.width),
    )

    def step(batch: list[int], _: slice) -> None:
        push = empty(len(batch), len(sites), model.width).zero_().requires_grad_(passes > 0)
        rows = [tokens[i] for i in batch]
        logits, heads, writes = _forward(model, rows, sites, columns[batch], push)
        for i, linear in enumerate(maps):
            found.z[batch, i] = (heads[i] * linear.scales(heads[i], writes[i])).unflatten(1, shape)
        for i in range(len(maps), len(sites)):
            found.mlps[batch, i - len(maps)] = writes[i]
        vectors = fisher_vectors(logits, passes, [(seed, i) for i in batch]) if passes else ()
        for k, vector in enumerate(vectors):
            more = k + 1 < passes
            found.gradients[batch, k] = torch.autograd.grad(logits, push, vector, more)[0]

    budget = max(1, model.token_budget // (GRAPH_COST if passes else 1))
    with differentiable(model) if passes else inference(model):
        batches = plan(model, tokens, share=False, budget=budget)
        for _, batch in progress(batches, "Reading the circuit"):
            list(halving(step, batch))
    _check_finite(model, tokens, found)
    return found


def _forward(
    model: Model,
    rows: Sequence[Tokens],
    sites: Sequence[Site],
    columns: Int[Tensor, "rows places"],
    push: Float[Tensor, "rows places width"],
) -> tuple[Float[Tensor, "rows vocab"], dict[int, Tensor], dict[int, Tensor]]:
    """The last logits with `push` added to the writes, the heads' outputs, and those writes."""
    ids, _ = pad(rows, model.device)
    if not routes.can_pad(model, ids.shape[1]):
        routes.settle(model)
    # No gradient is needed before the first site, so those tokens go through once, with no graph.
    shared = push.requires_grad and routes.can_share(model) and routes.can_pad(model, ids.shape[1])
    start, prefix = int(columns.min()) if shared else 0, None
    if start:
        stored: Stored = {}
        with torch.no_grad(), at_layer(model, model.n_layers, stop):
            run(model, ids[:, :start], **following(model, None, stored))
        prefix = Prefix(stored, torch.arange(len(rows)), start)
    heads: dict[int, Tensor] = {}
    writes: dict[int, Tensor] = {}

    def tap(place: int, seen: dict[int, Tensor], states: States) -> States:
        where = (
            torch.arange(len(rows)).to(states.device),
            (columns[:, place] - start).to(states.device),
        )
        seen[place] = states.detach()[where].to(model.device, torch.float32)
        return states if seen is heads else states.index_put(where, push[:, place].to(states), True)

    with ExitStack() as stack:
        for place, site in enumerate(sites):
            if site.kind != "mlp":
                stack.enter_context(at_site(model, site, partial(tap, place, heads)))
            written = site if site.kind == "mlp" else Site.attention(site.block)
            stack.enter_context(at_site(model, written, partial(tap, place, writes)))
        ends = torch.tensor([[len(row) - 1 - start] for row in rows])
        return logits_at(model, ids[:, start:], ends, prefix=prefix)[:, 0], heads, writes


def _check_finite(model: Model, tokens: Sequence[Tokens], found: Recording) -> None:
    for values in (found.z, found.mlps, found.gradients):
        if (bad := ~values.flatten(1).isfinite().all(1)).any():
            text = quote(model.tokenizer.decode(tokens[int(bad.int().argmax())]))
            raise ValueError(f"The model gives inf or NaN on {text}: use bfloat16 or float32.")
