"""Batched decoding, in which every row has its own edits."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import torch

from frontend_torch.decode.loop import Decoding, decode
from frontend_torch.decode.reach import Steering, check_steering, count_edits, lowest_block
from frontend_torch.decode.routes import PLAIN, Route, decoding_route
from frontend_torch.decode.rows import Job
from frontend_torch.decode.scoring import Scoring, score
from frontend_torch.model import Model
from frontend_torch.passes.batching import chunks, halving
from frontend_torch.passes.hooks import inference
from frontend_torch.passes.routes import can_pad
from frontend_torch.progress import progress
from frontend_torch.texts.tokens import Tokens, sorted_batches

# A decoding step computes one token a row, so the cache limits a batch, not the activations.
CPU_CACHE_BYTES = 1 << 30
GPU_CACHE_SHARE = 0.25
CACHE_TOKENS_A_TOKEN = 20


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


Finished = Mapping[tuple[int, int], Continuation]  # by the numbers of the edit and the prompt


def generate(
    model: Model,
    prompts: Sequence[Tokens],
    steering: Steering,
    decoding: Decoding,
    scoring: Scoring | None = None,
    done: Finished | None = None,
    on_batch: Callable[[Finished], object] | None = None,
) -> list[list[Continuation]]:
    """Continue every prompt under every edit, by the fastest route that matches plain passes.

    Args:
        model: The model to run.
        prompts: The token ids of each prompt.
        steering: For each reach, the same number of edits. Edit i is made at every reach at once.
            With no reach, the prompts are continued once, unedited.
        decoding: How many tokens to add, and how to choose them.
        scoring: What to read from each continuation, if anything.
        done: What an earlier run of this call finished. The batches are the same, so that they
            round alike, and those that are wholly done are skipped.
        on_batch: Called with the new continuations of each batch as it finishes.

    Returns:
        The continuations, indexed [edit][prompt].

    Example:
        >>> steering = {Reach(Site.residual(n)): Edits.shifts(vectors[n]) for n in (6, 8)}
        >>> generate(model, tokenize(model, ["I think"]), steering, Decoding(20))[0][0].text
    """
    found, edits = dict(done or {}), range(count_edits(steering))
    with inference(model):
        check_steering(model, steering, len(prompts))
        batches = [
            (route, texts, chunk)
            for route, texts, chunk in _plan(model, prompts, steering, decoding.max_new_tokens)
            if not all(key in found for key in product(edits[chunk], texts))
        ]
        for route, planned, some in progress(batches, "Generating"):
            run = partial(_continue, model, prompts, steering, decoding, scoring, route)
            for texts, chunk, rows in halving(run, planned, some):
                keyed = zip(product(edits[chunk], texts), rows, strict=True)
                new = {key: row for key, row in keyed if key not in found}
                found |= new
                if on_batch:
                    on_batch(new)
    return [[found[edit, i] for i in range(len(prompts))] for edit in edits]


def _continue(
    model: Model,
    prompts: Sequence[Tokens],
    steering: Steering,
    decoding: Decoding,
    scoring: Scoring | None,
    route: Route,
    texts: list[int],
    edits: slice,
) -> list[Continuation]:
    """One batch, edit by edit."""
    some = {reach: e.take(edits, texts).to(model.device) for reach, e in steering.items()}
    unedited, chosen = lowest_block(model, some), [prompts[i] for i in texts]
    reusable = scoring.reusable_layer(unedited) if scoring else None
    layer = unedited if reusable is None else reusable
    rows = route.rows(
        model, Job(chosen, some, decoding.max_new_tokens, layer, reusable is not None)
    )
    pairs = list(zip(chosen * count_edits(some), decode(rows, decoding, texts), strict=True))
    width, states = rows.width, rows.stream
    del rows  # scoring may have the cache's memory
    scores: Sequence[tuple[float | None, float | None]] = [(None, None)] * len(pairs)
    if scoring:
        spans = [slice(width - len(prompt), width + len(new)) for prompt, new in pairs]
        stream = None if states is None else [states[i, span] for i, span in enumerate(spans)]
        scores = score(model, pairs, scoring, layer, stream)
    return [
        Continuation(new, model.tokenizer.decode(new, skip_special_tokens=True), *scored)
        for (_, new), scored in zip(pairs, scores, strict=True)
    ]


def _plan(
    model: Model, prompts: Sequence[Tokens], steering: Steering, steps: int
) -> Iterator[tuple[Route, list[int], slice]]:
    """Batches of prompts and edits, each with its route."""
    fastest, n_edits = decoding_route(model, steering, steps), count_edits(steering)
    groups: dict[tuple[Route, int], list[int]] = defaultdict(list)
    for i in sorted(range(len(prompts)), key=lambda i: -len(prompts[i])):
        # Past some length a model may change its rotary tables, for the whole batch and for the
        # tokens that are already in the cache.
        route = fastest if can_pad(model, len(prompts[i]) + steps) else PLAIN
        groups[route, 0 if route.padded else len(prompts[i])].append(i)
    room, token, row = _room(model), *_bytes_needed(model, steering)
    for (route, _), texts in groups.items():
        budget = min(room // token, CACHE_TOKENS_A_TOKEN * model.token_budget)
        budget = (budget if route.cached else model.token_budget) if route.batched else 0
        costs = [len(prompts[i]) + steps + row * budget // room for i in texts]
        for places in sorted_batches(costs, budget // n_edits):
            for chunk in chunks(n_edits, budget // costs[places[0]]):
                yield route, [texts[place] for place in places], chunk


def _room(model: Model) -> int:
    """The bytes that one batch may hold."""
    if model.device.type != "cuda":
        return CPU_CACHE_BYTES
    total = torch.cuda.get_device_properties(model.device).total_memory
    return int(GPU_CACHE_SHARE * (total - torch.cuda.memory_allocated(model.device)))


def _bytes_needed(model: Model, steering: Steering) -> tuple[int, int]:
    """For a token's keys and values, and for a row's logits and edits."""
    config = model.config
    heads = getattr(config, "num_attention_heads", 1)
    shared = getattr(config, "num_key_value_heads", None) or heads
    token = 2 * model.n_layers * model.width * shared // heads * model.hf.dtype.itemsize
    edits = sum(e.shift.shape[-1] + 2 * e.read[0].numel() for e in steering.values())
    return token, 4 * (3 * config.vocab_size + edits)
