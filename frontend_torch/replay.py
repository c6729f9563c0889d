"""Send stored states, edited or not, through the upper layers only."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Literal, get_args
from weakref import WeakKeyDictionary

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from frontend_torch.capture import Stream
from frontend_torch.edits import Edits
from frontend_torch.hooks import States, at_layer, before, inference, recorder, run, starting_at
from frontend_torch.model import Model
from frontend_torch.progress import progress
from frontend_torch.tokens import pad, sorted_batches
from frontend_torch.trimming import Columns, find_trimmable, pick, trimmed

Effect = Literal["kl", "mean_kl", "l2"]
Logits = Float[Tensor, "rows reads vocab"]

_checked: WeakKeyDictionary[Model, set[int]] = WeakKeyDictionary()


def edit_effects(
    model: Model, stream: Stream, edits: Edits, *, effect: Effect = "kl"
) -> Float[Tensor, "texts edits"]:
    """How far each edit moves the output on each text.

    "kl" is KL(clean ‖ edited) of the next token after the text, "mean_kl" its mean over the edited
    positions, and "l2" the distance between the last logits. The clean row rides in every batch,
    because 16-bit and quantised results move with a batch's shape.
    """
    if effect not in get_args(Effect):
        raise ValueError(f"Unknown effect {effect!r}: use {', '.join(get_args(Effect))}.")
    lengths = [len(row) for row in stream.tokens]
    costs = [_cost(model, n, n if effect == "mean_kl" else 1) for n in lengths]
    steps = [
        (batch, chunk)
        for batch in sorted_batches(costs, model.token_budget // (len(edits) + 1))
        for chunk in edits.chunks(model.token_budget // costs[batch[0]] - 1)
    ]
    effects = torch.empty(len(lengths), len(edits), dtype=torch.float32, device=model.device)
    with inference(model):
        for batch, chunk in progress(steps, f"Editing layer {stream.layer}"):
            ids, states = _padded(model, stream, batch)
            kept = pad_sequence([stream.kept[i] for i in batch], batch_first=True)
            rows = Edits.join([Edits.nothing(model.width), edits.take(chunk, batch)])
            states = rows.apply(states[None], kept[None]).flatten(0, 1)
            if effect == "mean_kl":
                columns = torch.arange(ids.shape[1]).expand(len(batch), -1)
            else:
                columns = torch.tensor([[lengths[i] - 1] for i in batch])
            ids, columns = ids.repeat(len(rows), 1), columns.repeat(len(rows), 1)
            logits = replay(model, stream.layer, ids, states, columns).unflatten(0, (len(rows), -1))
            moved = _distance(logits[:1], logits[1:], effect).to(kept.device)
            moved = (moved * kept).sum(-1) / kept.sum(-1) if effect == "mean_kl" else moved[..., 0]
            effects[batch, chunk] = moved.T.to(effects.device)
    if not effects.isfinite().all():
        raise ValueError(
            f"An edit at layer {stream.layer} gave inf or NaN logits: "
            "load the model in bfloat16 or float32."
        )
    return effects


def log_likelihoods(model: Model, stream: Stream, starts: Sequence[int]) -> Float[Tensor, " texts"]:
    """Each text's mean log-probability a token, from its position `starts[i]` on."""
    lengths = [len(row) for row in stream.tokens]
    costs = [_cost(model, n, n - start) for n, start in zip(lengths, starts, strict=True)]
    means = torch.empty(len(lengths), dtype=torch.float32, device=model.device)
    for batch in sorted_batches(costs, model.token_budget):
        ids, states = _padded(model, stream, batch)
        first, end = torch.tensor([(starts[i], lengths[i]) for i in batch]).to(ids).T[..., None]
        columns = first + torch.arange(int((end - first).max()), device=ids.device)
        counted, columns = columns < end, columns.minimum(end - 1)
        logits = replay(model, stream.layer, ids, states, columns - 1).to(ids.device)
        chosen = logits.log_softmax(-1).gather(2, ids.gather(1, columns)[..., None])[..., 0]
        means[batch] = (chosen * counted).sum(1) / counted.sum(1)
    return means


def replay(
    model: Model, layer: int, ids: Int[Tensor, "rows time"], states: States, columns: Columns
) -> Logits:
    """Float32 logits at `columns`, given the stream at `layer`. Call it under `inference`."""
    check_replay(model, layer)
    with starting_at(model, layer, states), reading(model, columns, layer):
        return run(model, ids).float()


@contextmanager
def reading(model: Model, columns: Columns, layer: int) -> Iterator[None]:
    """Compute logits only at `columns`. Hooks at `layer` still see every position."""
    trim = columns.shape[1] == 1 and layer < model.n_layers
    with (
        before(model.hf.get_output_embeddings(), partial(pick, columns=columns)),
        trimmed(model, columns) if trim else nullcontext(),
    ):
        yield


def check_replay(model: Model, layer: int) -> None:
    """Refuse a model whose upper blocks need more than the residual stream, once a layer."""
    if layer in _checked.setdefault(model, set()):
        return
    seen: list[States] = []
    ids, columns = torch.arange(3, 7, device=model.device)[None], torch.tensor([[2]])
    with at_layer(model, layer, recorder(seen)):
        full = run(model, ids)[:, 2:3].float()
    refusal = ValueError(
        f"Replaying {model.name} from layer {layer} does not match its own forward pass: "
        "its blocks share more than the residual stream, which is not supported."
    )
    try:
        if layer < model.n_layers:
            find_trimmable(model, layer)
        with starting_at(model, layer, seen[0]), reading(model, columns, layer):
            replayed = run(model, ids).float()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # a block that needs a skipped one can fail in any way
        raise refusal from error
    if (replayed - full).norm() > (1e-3 if model.is_exact else 0.1) * (full - full.mean()).norm():
        raise refusal
    _checked[model].add(layer)


def _cost(model: Model, length: int, reads: int) -> int:
    """A row's memory in tokens, taking a token's activations as 16 widths."""
    return length + reads * model.config.vocab_size // (16 * model.width)


def _padded(
    model: Model, stream: Stream, batch: Sequence[int]
) -> tuple[Int[Tensor, "rows time"], States]:
    ids, _ = pad([stream.tokens[i] for i in batch], model.device)
    return ids, pad_sequence([stream.states[i] for i in batch], batch_first=True)


def _distance(
    clean: Float[Tensor, "1 texts reads vocab"],
    edited: Float[Tensor, "edits texts reads vocab"],
    effect: Effect,
) -> Float[Tensor, "edits texts reads"]:
    if effect == "l2":
        return torch.linalg.vector_norm(edited - clean, dim=-1)
    log_clean = clean.log_softmax(-1)
    # Rounding can take a tiny divergence below zero.
    return (log_clean - edited.log_softmax(-1)).mul_(log_clean.exp()).sum(-1).clamp(min=0)
