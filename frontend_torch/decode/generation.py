"""Batched decoding, in which every row has its own edit."""

from __future__ import annotations

import inspect
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from frontend_torch.capture import pool, token_norms, without_sinks
from frontend_torch.decode.steering import Positions, Reach
from frontend_torch.edits import Edits, Intervention
from frontend_torch.hooks import (
    States,
    at_layer,
    cache_inputs,
    inference,
    recorder,
    run,
    starting_at,
    stop,
)
from frontend_torch.metrics import log_likelihood
from frontend_torch.model import Model
from frontend_torch.progress import progress
from frontend_torch.routes import can_start_at
from frontend_torch.runner import Runner
from frontend_torch.sites import Site
from frontend_torch.tokens import Tokens, pad, sorted_batches
from frontend_torch.trimming import head_at

# A decoding step computes one token a row, so the cache limits a batch, not the activations.
CPU_CACHE_BYTES = 2 << 30
GPU_CACHE_SHARE = 0.25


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


@dataclass(frozen=True)
class Continuation:
    """New tokens, with the end token if one came.

    If scored, `style` and `log_likelihood` are how the unedited model reads them after the
    prompt: the mean state's product with a given direction, and the mean log-probability a token.
    """

    tokens: Tokens
    text: str
    style: float | None = None
    log_likelihood: float | None = None


def generate(
    model: Model,
    prompts: Sequence[Tokens],
    edits: Edits,
    site: Reach,
    decoding: Decoding,
    *,
    score_along: Float[Tensor, " width"] | None = None,
) -> list[list[Continuation]]:
    """Continue every prompt under every edit. The result is indexed [edit][prompt]."""
    costs = [len(prompt) + decoding.max_new_tokens for prompt in prompts]
    budget = _cache_tokens(model)
    steps = [
        (batch, chunk)
        for batch in sorted_batches(costs, budget // len(edits))
        for chunk in edits.chunks(budget // costs[batch[0]])
    ]
    done: dict[tuple[int, int], Continuation] = {}
    with inference(model):
        if not can_start_at(model, site.layer):
            raise ValueError(f"The blocks of {model.name} share more than the residual stream.")
        for batch, chunk in progress(steps, "Generating"):
            some = edits.take(chunk, batch).to(model.device)
            rows = [prompts[i] for i in batch]
            new, states = _decode(model, rows, some, site, decoding, _draws(decoding, batch))
            scores: Sequence[Sequence[float]] = [()] * len(new)
            if score_along is not None:
                scores = _score(model, rows * len(some), new, states, site, score_along)
            keys = [(edit, i) for edit in range(len(edits))[chunk] for i in batch]
            for key, tokens, score in zip(keys, new, scores, strict=True):
                text = model.tokenizer.decode(tokens, skip_special_tokens=True)
                done[key] = Continuation(tokens, text, *score)
    return [[done[edit, i] for i in range(len(prompts))] for edit in range(len(edits))]


def _decode(
    model: Model,
    prompts: Sequence[Tokens],
    edits: Edits,
    site: Reach,
    decoding: Decoding,
    draws: Float[Tensor, "prompts steps"],
) -> tuple[list[Tokens], States]:
    """New tokens for each row, and the unedited states at the site, padded on the left."""
    from frontend_torch.decode.cache import new_cache

    ids, real = pad(prompts, model.device, left=True)
    width, steps = ids.shape[1], decoding.max_new_tokens
    mask = torch.cat([real, real.new_ones(len(ids), steps)], 1).long()
    position = mask.cumsum(1) - 1
    in_prompt = torch.arange(width + steps, device=ids.device) < width
    takes_positions = "position_ids" in inspect.signature(model.hf.forward).parameters
    seen: list[States] = []

    def forward(ids: Tensor, cache: Any, now: slice) -> Any:
        inputs = {**cache_inputs(model, cache), "attention_mask": mask[:, : now.stop]}
        if takes_positions:
            inputs["position_ids"] = position[:, now].clamp(min=0)
        return run(model, ids, **inputs)

    def edit(states: States) -> States:
        return site.edit(edits, states, position[:, now], in_prompt[now])

    # Below the site a prompt is the same under every edit, so it runs once.
    now, lower = slice(0, width), new_cache(model, width + steps)
    with at_layer(model, site.layer, recorder(seen)), at_layer(model, site.layer, stop):
        forward(ids, lower, now)
    source = torch.arange(len(ids), device=ids.device).repeat(len(edits))
    ids, mask, position, draws = ids[source], mask[source], position[source], draws.to(ids.device)
    seen[0] = seen[0][source.to(seen[0].device)]
    cache, last = new_cache(model, width + steps), torch.full((len(ids), 1), width - 1)
    with starting_at(model, site.layer, edit(seen[0])), head_at(model, last):
        logits = forward(ids, cache, now)
    for index, layer in enumerate(lower.layers[: site.layer]):
        layer.reorder_cache(source)
        cache.layers[index] = layer

    ends = _end_tokens(model)
    end_ids = torch.tensor(ends, dtype=torch.long, device=ids.device)
    finished = torch.zeros_like(source, dtype=torch.bool)
    new: list[Tensor] = []
    with at_layer(model, site.layer, recorder(seen)), at_layer(model, site.layer, edit):
        while True:
            step = len(new)
            new.append(_choose(logits[:, -1].to(ids.device), draws[source, step], decoding))
            finished |= torch.isin(new[-1], end_ids)
            now = slice(width + step, width + step + 1)
            if step + 1 == steps or finished.all():
                break
            logits = forward(new[-1][:, None], cache, now)
        with at_layer(model, site.layer, stop):
            forward(new[-1][:, None], cache, now)
    rows = torch.stack(new, 1).tolist()
    lengths = [next((i + 1 for i, t in enumerate(row) if t in ends), len(row)) for row in rows]
    return [tuple(row[:n]) for row, n in zip(rows, lengths, strict=True)], torch.cat(seen, 1)


def _choose(
    logits: Float[Tensor, "rows vocab"], draws: Float[Tensor, " rows"], decoding: Decoding
) -> Int[Tensor, " rows"]:
    best, tokens = logits.max(-1)
    if not best.isfinite().all():
        raise ValueError("The logits are inf or NaN: steer less, or use bfloat16 or float32.")
    if decoding.temperature == 0:
        return tokens
    cumulative = (logits.float() / decoding.temperature).softmax(-1).cumsum(-1)
    return torch.searchsorted(cumulative, draws[:, None] * cumulative[:, -1:])[:, 0]


def _draws(decoding: Decoding, prompts: Sequence[int]) -> Float[Tensor, "prompts steps"]:
    """Uniform numbers that every edit shares, so that edits differ by their effect alone."""
    streams = [random.Random(f"{decoding.seed} {index}") for index in prompts]
    steps = range(decoding.max_new_tokens)
    return torch.tensor([[s.random() for _ in steps] for s in streams], dtype=torch.float32)


def _score(
    model: Model,
    prompts: Sequence[Tokens],
    new: Sequence[Tokens],
    states: States,
    site: Reach,
    direction: Float[Tensor, " width"],
) -> list[list[float]]:
    """Below the site the edited model is the unedited one, so only the upper layers run again."""
    width = max(map(len, prompts))
    spans = [(width - len(p), width + len(n)) for p, n in zip(prompts, new, strict=True)]
    first, end = torch.tensor(spans, device=states.device).T[..., None]
    columns = torch.arange(states.shape[1], device=states.device)
    real = (first <= columns) & (columns < end)
    fresh = real & (columns >= width)
    kept = fresh & without_sinks(token_norms(states), real) if site.skip_sinks else fresh
    kept = torch.where(kept.any(1, keepdim=True), kept, fresh)
    style = (pool(states, kept) * direction.to(states.device)).sum(-1).tolist()

    # Edits often agree on a continuation: read it once, which also gives it one score.
    texts = list(zip(prompts, new, strict=True))
    distinct = {text: row for row, text in enumerate(texts)}
    whole = [prompt + more for prompt, more in distinct]
    streams = {site.layer: [states[row, slice(*spans[row])] for row in distinct.values()]}
    metric = log_likelihood(whole, [len(prompt) for prompt, _ in distinct])
    unedited = [
        Intervention(Site.residual(site.layer), Edits.nothing(model.width), [[0]] * len(whole))
    ]
    means = Runner(model, whole, streams=streams).measure([unedited], metric)[0][:, 0].tolist()
    likelihood = dict(zip(distinct, means, strict=True))
    return [[style[distinct[text]], likelihood[text]] for text in texts]


def _end_tokens(model: Model) -> list[int]:
    ends = model.hf.generation_config.eos_token_id
    return [] if ends is None else [ends] if isinstance(ends, int) else list(ends)


def _cache_tokens(model: Model) -> int:
    """How many tokens' keys and values one batch may hold."""
    config = model.config
    heads = getattr(config, "num_attention_heads", 1)
    shared = getattr(config, "num_key_value_heads", None) or heads
    per_token = 2 * model.n_layers * model.width * shared // heads * model.hf.dtype.itemsize
    room = CPU_CACHE_BYTES
    if model.device.type == "cuda":
        total = torch.cuda.get_device_properties(model.device).total_memory
        room = int(GPU_CACHE_SHARE * (total - torch.cuda.memory_allocated(model.device)))
    return min(room // per_token, 20 * model.token_budget)
