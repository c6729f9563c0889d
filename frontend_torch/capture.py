"""Read the residual stream: any set of layers in one pass, stopping after the deepest."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Literal

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from frontend_torch.hooks import States, at_layer, inference, run, stop
from frontend_torch.model import Model
from frontend_torch.progress import progress
from frontend_torch.tokens import Tokens, pad, quote, sorted_batches

Pooling = Literal["mean", "last"]
Mask = Bool[Tensor, "rows time"]

SINK_FACTOR = 10.0


@dataclass(frozen=True)
class Pooled:
    """One float32 vector a text, and the median norm of the tokens that were pooled."""

    vectors: Float[Tensor, "texts width"]
    token_norm: float


@dataclass(frozen=True)
class Stream:
    """Every token's state at one layer, a tensor a text. `kept` is False at sinks."""

    layer: int
    tokens: Sequence[Tokens]
    states: Sequence[Float[Tensor, "time width"]]
    kept: Sequence[Bool[Tensor, " time"]]

    def kept_states(self) -> Float[Tensor, "tokens width"]:
        return torch.cat(list(self.states))[torch.cat(list(self.kept))].float()


def capture_pooled(
    model: Model,
    tokens: Sequence[Tokens],
    layers: Sequence[int],
    *,
    pooling: Pooling = "mean",
    skip_sinks: bool = True,
) -> dict[int, Pooled]:
    """Pool each text at each layer. Token states are dropped batch by batch."""
    if pooling not in ("mean", "last"):
        raise ValueError(f"Unknown pooling {pooling!r}: use mean or last.")
    shape = (len(tokens), model.width)
    vectors = {n: torch.empty(shape, dtype=torch.float32, device=model.device) for n in layers}
    norms: dict[int, list[Tensor]] = {layer: [] for layer in layers}
    with inference(model):
        for batch, layer, states, norm, kept in _read(model, tokens, layers, skip_sinks):
            vectors[layer][batch] = pool(states, kept, pooling).to(model.device)
            norms[layer].append(norm[kept])
    return {n: Pooled(vectors[n], torch.cat(norms[n]).median().item()) for n in layers}


def capture_streams(
    model: Model, tokens: Sequence[Tokens], layers: Sequence[int], *, skip_sinks: bool = True
) -> dict[int, Stream]:
    """Keep every token's state at each layer, for replay."""
    states, kept = {}, {}
    with inference(model):
        for batch, layer, hidden, _, mask in _read(model, tokens, layers, skip_sinks):
            for row, text in enumerate(batch):
                length = len(tokens[text])
                states[layer, text], kept[layer, text] = hidden[row, :length], mask[row, :length]
    texts = range(len(tokens))
    return {
        n: Stream(n, tokens, [states[n, i] for i in texts], [kept[n, i] for i in texts])
        for n in layers
    }


def pool(states: States, kept: Mask, pooling: Pooling = "mean") -> Float[Tensor, "rows width"]:
    if pooling == "last":
        kept = kept & (kept.cumsum(1) == kept.sum(1, keepdim=True))
    return (
        torch.where(kept[..., None], states, 0).sum(1, dtype=torch.float32) / kept.sum(1)[:, None]
    )


def without_sinks(norms: Float[Tensor, "rows time"], real: Mask) -> Mask:
    """Leave out each text's first token, and any token above 10× its median norm."""
    median = torch.where(real, norms, torch.nan).nanmedian(1, keepdim=True).values
    return real & (real.cumsum(1) > 1) & (norms <= SINK_FACTOR * median)


def token_norms(states: Float[Tensor, "*tokens width"]) -> Float[Tensor, " *tokens"]:
    return torch.linalg.vector_norm(states.float(), dim=-1)


def _read(
    model: Model, tokens: Sequence[Tokens], layers: Sequence[int], skip_sinks: bool
) -> Iterator[tuple[list[int], int, States, Float[Tensor, "rows time"], Mask]]:
    layers = sorted({model.layer(layer) for layer in layers})
    seen: dict[int, States] = {}

    def record(layer: int, states: States) -> States:
        seen[layer] = states.clone()  # the next block may write in place
        return states

    batches = sorted_batches([len(row) for row in tokens], model.token_budget)
    for batch in progress(batches, "Reading texts"):
        rows = [tokens[i] for i in batch]
        ids, real = pad(rows, model.device)
        with ExitStack() as stack:
            for layer in layers:
                stack.enter_context(at_layer(model, layer, partial(record, layer)))
            stack.enter_context(at_layer(model, layers[-1], stop))
            run(model, ids)
        for layer in layers:
            states = seen.pop(layer)
            norms, real = token_norms(states), real.to(states.device)
            kept = without_sinks(norms, real) if skip_sinks else real
            _check(model, rows, layer, (real & ~norms.isfinite()).any(1), ~kept.any(1))
            yield batch, layer, states, norms, kept


def _check(
    model: Model,
    rows: Sequence[Tokens],
    layer: int,
    overflowed: Bool[Tensor, " rows"],
    empty: Bool[Tensor, " rows"],
) -> None:
    bad = overflowed | empty
    if not bad.any():
        return
    row = int(bad.int().argmax())
    text = quote(model.tokenizer.decode(rows[row]))
    if overflowed[row]:
        raise ValueError(
            f"Layer {layer} is inf or NaN on the text {text}: use bfloat16 or float32."
        )
    raise ValueError(f"The text {text} has only attention sinks at layer {layer}: lengthen it.")
