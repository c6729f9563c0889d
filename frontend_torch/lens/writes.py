"""What every head and MLP writes at chosen tokens, and the output's gradients there."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.anatomy import head_shape, parts, trace
from frontend_torch.hooks import (
    at_layer,
    cache_inputs,
    differentiable,
    inference,
    run,
    stop,
)
from frontend_torch.lens.fisher import fisher_probes
from frontend_torch.lens.weights import output_maps, output_weights
from frontend_torch.model import Model
from frontend_torch.progress import progress
from frontend_torch.tokens import Tokens, pad, quote, sorted_batches
from frontend_torch.trimming import head_at

# A pass that keeps its graph holds every layer's activations, so it takes fewer tokens.
GRAPH_COST = 3


class Slot(NamedTuple):
    """A layer's attention or MLP, at one token of each prompt."""

    layer: int
    columns: Sequence[int]


class Recording(NamedTuple):
    """All in float32. Head h of slot s writes z[:, s, h] @ w_o[s, h]; the bias is no head's.

    A norm after attention is folded in: its gain into `w_o`, and the token's own scale into `z`.
    `gradients` are for a vector added to the stream at each attention slot and then each MLP. For
    one prompt, GᵀG estimates the Fisher matrix of its next token: see `fisher_probes`.
    """

    z: Float[Tensor, "prompts slots heads head_dim"]
    w_o: Float[Tensor, "slots heads head_dim width"]
    mlps: Float[Tensor, "prompts mlps width"]
    gradients: Float[Tensor, "prompts probes slots_and_mlps width"]
    log_probs: Float[Tensor, "prompts watched"]
    top: Int[Tensor, " prompts"]


def record_sites(
    model: Model,
    tokens: Sequence[Tokens],
    attention: Sequence[Slot],
    mlps: Sequence[Slot],
    *,
    probes: int = 0,
    watched: Sequence[int] = (),
    seed: int = 0,
) -> Recording:
    """One forward pass and `probes` backward passes a batch, however many heads are then chosen."""
    trace(model)
    blocks = [parts(model, slot.layer) for slot in attention]
    maps = output_maps(model, [slot.layer for slot in attention])
    modules = [block.writer for block in blocks] + [parts(model, slot.layer).mlp for slot in mlps]
    columns = torch.tensor([slot.columns for slot in (*attention, *mlps)], device=model.device).T
    n, shape = len(tokens), head_shape(model)
    empty = partial(torch.empty, dtype=torch.float32, device=model.device)
    found = Recording(
        empty(n, len(attention), *shape),
        output_weights(model, maps),
        empty(n, len(mlps), model.width),
        empty(n, probes, len(modules), model.width),
        empty(n, len(watched)),
        empty(n, dtype=torch.long),
    )
    budget = model.token_budget // (GRAPH_COST if probes else 1)
    batches = sorted_batches(list(map(len, tokens)), budget)
    with differentiable(model) if probes else inference(model):
        for batch in progress(batches, "Reading the circuit"):
            push = empty(len(batch), len(modules), model.width).zero_().requires_grad_(probes > 0)
            rows, outputs = [tokens[i] for i in batch], [block.output for block in blocks]
            logits, heads, writes = _forward(model, rows, outputs, modules, columns[batch], push)
            for slot, (z, linear) in enumerate(zip(heads, maps, strict=True)):
                found.z[batch, slot] = (z * linear.scales(z, writes[slot])).unflatten(1, shape)
            for slot, write in enumerate(writes[len(attention) :]):
                found.mlps[batch, slot] = write
            log_probs = logits.detach().to(found.log_probs).log_softmax(1)
            found.log_probs[batch], found.top[batch] = log_probs[:, watched], log_probs.argmax(1)
            if probes:
                seeds = [(seed, i) for i in batch]
                for k, probe in enumerate(fisher_probes(logits, probes, seeds)):
                    more = k + 1 < probes
                    (gradient,) = torch.autograd.grad(logits, push, probe, retain_graph=more)
                    found.gradients[batch, k] = gradient
    _check_finite(model, tokens, found)
    return found


def _forward(
    model: Model,
    rows: Sequence[Tokens],
    outputs: Sequence[nn.Module],
    writers: Sequence[nn.Module],
    columns: Int[Tensor, "rows slots"],
    push: Float[Tensor, "rows slots width"],
) -> tuple[Float[Tensor, "rows vocab"], list[Tensor], list[Tensor]]:
    """The last logits with `push` added to the writes, what `outputs` took, and those writes."""
    from transformers import DynamicCache

    ids, _ = pad(rows, model.device)
    # No gradient is needed before the first site, so those tokens go through once, with no graph.
    start, inputs = int(columns.min()) if push.requires_grad else 0, {}
    if start:
        inputs = cache_inputs(model, DynamicCache(config=model.hf.config))
        with at_layer(model, model.n_layers, stop):
            run(model, ids[:, :start], **inputs)
    heads, writes, time = {}, {}, ids.shape[1] - start
    # Tokens are counted through the whole batch, which is how some MLPs see them.
    places = torch.arange(len(rows), device=model.device)[:, None] * time + columns - start

    def pick(slot: int, values: Tensor) -> Float[Tensor, "rows features"]:
        picked = values.detach().flatten(0, -2)[places[:, slot].to(values.device)]
        return picked.to(model.device, torch.float32)

    def read(slot: int, module: nn.Module, args: Any) -> None:
        heads[slot] = pick(slot, args[0])

    def add(slot: int, module: nn.Module, args: Any, output: Tensor) -> Tensor:
        writes[slot], where = pick(slot, output), places[:, slot].to(output.device)
        return output.flatten(0, -2).index_add(0, where, push[:, slot].to(output)).view_as(output)

    ends = torch.tensor([[len(row) - 1 - start] for row in rows])
    with ExitStack() as stack:
        for slot, module in enumerate(outputs):
            stack.enter_context(module.register_forward_pre_hook(partial(read, slot)))
        for slot, module in enumerate(writers):
            stack.enter_context(module.register_forward_hook(partial(add, slot)))
        stack.enter_context(head_at(model, ends))
        logits = run(model, ids[:, start:], **inputs)[:, 0].float()
    return logits, [heads[i] for i in sorted(heads)], [writes[i] for i in sorted(writes)]


def _check_finite(model: Model, tokens: Sequence[Tokens], found: Recording) -> None:
    for values in (found.z, found.mlps, found.gradients, found.log_probs):
        if (bad := ~values.flatten(1).isfinite().all(1)).any():
            text = quote(model.tokenizer.decode(tokens[int(bad.int().argmax())]))
            raise ValueError(f"The model gives inf or NaN on {text}: use bfloat16 or float32.")
