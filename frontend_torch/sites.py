"""What every head and MLP writes at chosen tokens, and the output's gradients there."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.anatomy import affine, check_additive, head_shape, output_weights, parts
from frontend_torch.hooks import at_layer, cache_inputs, inference, replaced, run, stop
from frontend_torch.model import Model
from frontend_torch.probes import fisher_probes
from frontend_torch.progress import progress
from frontend_torch.replay import reading
from frontend_torch.tokens import Tokens, pad, quote, sorted_batches

# A pass that keeps its graph holds every layer's activations, so it takes fewer tokens.
GRAPH_COST = 3


class Slot(NamedTuple):
    """A layer's attention or MLP, at one token of each prompt."""

    layer: int
    columns: Sequence[int]


class Recording(NamedTuple):
    """All in float32. Head h of slot s writes z[:, s, h] @ w_o[s, h]; the bias is no head's.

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
    check_additive(model)
    modules = [parts(model, slot.layer).output for slot in attention]
    modules += [parts(model, slot.layer).mlp for slot in mlps]
    columns = torch.tensor([slot.columns for slot in (*attention, *mlps)], device=model.device).T
    n, shape = len(tokens), head_shape(model)
    empty = partial(torch.empty, dtype=torch.float32, device=model.device)
    found = Recording(
        empty(n, len(attention), *shape),
        output_weights(model, [slot.layer for slot in attention]),
        empty(n, len(mlps), model.width),
        empty(n, probes, len(modules), model.width),
        empty(n, len(watched)),
        empty(n, dtype=torch.long),
    )
    budget = model.token_budget // (GRAPH_COST if probes else 1)
    with _differentiable(model) if probes else inference(model):
        for batch in progress(
            sorted_batches(list(map(len, tokens)), budget), "Reading the circuit"
        ):
            push = empty(len(batch), len(modules), model.width).zero_().requires_grad_(probes > 0)
            logits, seen = _forward(
                model, [tokens[i] for i in batch], modules, columns[batch], push
            )
            for slot, (inputs, output) in enumerate(seen):
                if slot < len(attention):
                    found.z[batch, slot] = inputs.unflatten(1, shape).to(found.z)
                else:
                    found.mlps[batch, slot - len(attention)] = output.to(found.mlps)
            log_probs = logits.detach().to(found.log_probs).log_softmax(1)
            found.log_probs[batch], found.top[batch] = log_probs[:, watched], log_probs.argmax(1)
            if probes:
                for k, probe in enumerate(
                    fisher_probes(logits, probes, [(seed, i) for i in batch])
                ):
                    more = k + 1 < probes
                    (gradient,) = torch.autograd.grad(logits, push, probe, retain_graph=more)
                    found.gradients[batch, k] = gradient
    _check_finite(model, tokens, found)
    return found


def _forward(
    model: Model,
    rows: Sequence[Tokens],
    modules: Sequence[nn.Module],
    columns: Int[Tensor, "rows slots"],
    push: Float[Tensor, "rows slots width"],
) -> tuple[Float[Tensor, "rows vocab"], list[tuple[Tensor, Tensor]]]:
    """The last logits with `push` added at the slots, and each slot's input and output."""
    from transformers import DynamicCache

    ids, _ = pad(rows, model.device)
    # No gradient is needed before the first site, so those tokens go through once, with no graph.
    start, inputs = int(columns.min()) if push.requires_grad else 0, {}
    if start:
        inputs = cache_inputs(model, DynamicCache(config=model.hf.config))
        with at_layer(model, model.n_layers, stop):
            run(model, ids[:, :start], **inputs)
    seen = {}

    def hook(slot: int, module: nn.Module, args: Any, output: Tensor) -> Tensor:
        there = (columns[:, slot] - start).to(output.device)
        where = torch.arange(len(rows), device=output.device), there
        seen[slot] = args[0].detach()[where], output.detach()[where]
        return output.index_put(where, push[:, slot].to(output), accumulate=True)

    ends = torch.tensor([[len(row) - 1 - start] for row in rows])
    with ExitStack() as stack:
        for slot, module in enumerate(modules):
            stack.enter_context(module.register_forward_hook(partial(hook, slot)))
        stack.enter_context(reading(model, ends, model.n_layers))
        logits = run(model, ids[:, start:], **inputs)[:, 0].float()
    return logits, [seen[slot] for slot in range(len(modules))]


@contextmanager
def _differentiable(model: Model) -> Iterator[None]:
    """As `inference`, with gradients for activations but none for weights."""
    with ExitStack() as stack:
        stack.enter_context(inference(model))
        for parameter in model.hf.parameters():
            if parameter.requires_grad:
                stack.callback(parameter.requires_grad_, True)
                parameter.requires_grad_(False)
        for module in model.hf.modules():
            # On such CPUs bitsandbytes repacks 4-bit weights for a kernel that has no backward.
            if getattr(module, "support_avx512bf16_for_cpu", False) and model.device.type == "cpu":
                weight, bias = (
                    t.to(model.hf.dtype) for t in affine(model, module, module.in_features)
                )
                dense = partial(nn.functional.linear, weight=weight.T, bias=bias)
                stack.enter_context(replaced(module, "forward", dense))
        stack.enter_context(torch.enable_grad())
        yield


def _check_finite(model: Model, tokens: Sequence[Tokens], found: Recording) -> None:
    for values in (found.z, found.mlps, found.gradients, found.log_probs):
        if (bad := ~values.flatten(1).isfinite().all(1)).any():
            text = quote(model.tokenizer.decode(tokens[int(bad.int().argmax())]))
            raise ValueError(f"The model gives inf or NaN on {text}: use bfloat16 or float32.")
