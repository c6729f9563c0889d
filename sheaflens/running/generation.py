"""Generate text under steering vectors and ablations."""

import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any, Protocol

from jaxtyping import Array, Float

import bridge
import frontend_torch as ft
from frontend_torch.decode.scoring import Scoring
from frontend_torch.texts.chats import Text
from sheaflens.errors import check_kind
from sheaflens.objects.origin import Origin
from sheaflens.objects.subspace import Subspace
from sheaflens.objects.vectors import Ablation, Vector, shared_protocol
from sheaflens.protocols import get_protocol
from sheaflens.running.lengths import along_subspace

Steering = Vector | Ablation
Placed = list[tuple[Origin, ft.Edits]]
Done = Mapping[tuple[int, int], ft.Continuation]


class Memory(Protocol):
    """Where a long run keeps its finished batches."""

    def open(self, request: Iterable[Any]) -> tuple[Done, Callable[[Done], None]]:
        """What is finished of this request, and a function that keeps one more batch."""


def generate(
    model: ft.Model,
    prompts: Sequence[Text],
    steering: Steering | Subspace | None = None,
    max_new_tokens: int = 50,
    *,
    temperature: float = 0.0,
    seed: int = 0,
    positions: ft.Positions = "both",
    chat: bool = False,
    protocol: str | None = None,
) -> list[str]:
    """Continue each prompt, steered or not.

    Args:
        model: What `load_model` returns. On a fine-tune of the vector's model, a warning says so.
        prompts: Texts, or chats: lists of messages with a role and content.
        steering: A vector, a sum of vectors or an `Ablation`. A `Subspace` of one direction is
            added at the default strength.
        max_new_tokens: The most tokens to add. Decoding also stops at the model's end token.
        temperature: 0 is greedy. Above it, tokens are sampled.
        seed: Seeds the sampling.
        positions: Whether the "prompt", the "continuation" or "both" are steered.
        chat: Make each text a user's turn in the model's template.
        protocol: "default" or "paper". By default it is that of `steering`.

    Returns:
        The new text for each prompt.

    Example:
        >>> generate(model, ["Describe the sea."], cheerful + 0.5 * brief, chat=True)
    """
    steering, protocol = _checked(model, steering, protocol)
    counts = operator.index(max_new_tokens), operator.index(seed)
    decoding = ft.Decoding(counts[0], float(temperature), counts[1], positions, chat)
    origin = Origin(0, model.width, protocol=protocol)
    return [row.text for row in continuations(model, prompts, [steering], origin, decoding)[0]]


def steer(
    model: ft.Model, steering: Steering | Subspace | None, *, positions: ft.Positions = "both"
) -> AbstractContextManager[None]:
    """Steer your own calls of `model.hf` and of its `generate`, on this thread.

    Args:
        model: What `load_model` returns.
        steering: As for `generate`. None steers nothing.
        positions: Whether the "prompt", the "continuation" or "both" are steered.

    Returns:
        A context manager. The model is as it was once the block ends.

    Example:
        >>> with steer(model, v):
        ...     model.hf.generate(**inputs, max_new_tokens=20)
    """
    steering, protocol = _checked(model, steering, None)
    origin = Origin(0, model.width, protocol=protocol)
    return ft.steer(model, joined_edits(model, [steering], origin, 1, positions))


def continuations(
    model: ft.Model,
    prompts: Sequence[Text],
    steerings: Sequence[Steering | None],
    origin: Origin,
    decoding: ft.Decoding,
    *,
    score_along: Float[Array, " d"] | None = None,
    memory: Memory | None = None,
) -> list[list[ft.Continuation]]:
    """Every prompt under every steering, in shared batches. None is the unsteered model.

    `origin` gives the protocol, and the site at which texts are read along `score_along`.
    """
    tokens = encode_prompts(model, prompts, origin.rules.add_bos, decoding)
    edits = joined_edits(model, steerings, origin, len(prompts), decoding.positions)
    scoring = None
    if score_along is not None:
        scoring = Scoring(origin.site, bridge.to_torch(score_along), origin.rules.skip_sinks)
    done, keep = (
        memory.open([tokens, *edits.items(), decoding, scoring]) if memory else (None, None)
    )
    rows = ft.generate(model, tokens, edits, decoding, scoring=scoring, done=done, on_batch=keep)
    return rows if edits else rows * len(steerings)


def encode_prompts(
    model: ft.Model, prompts: Sequence[Text], add_bos: bool, decoding: ft.Decoding
) -> list[ft.Tokens]:
    prompts = prompts if isinstance(prompts, str) else list(prompts)
    reserve = decoding.max_new_tokens
    return ft.tokenize(model, prompts, add_bos=add_bos, chat=decoding.chat, reserve=reserve)


def joined_edits(
    model: ft.Model,
    steerings: Sequence[Steering | None],
    origin: Origin,
    n_prompts: int,
    positions: ft.Positions,
) -> dict[ft.Reach, ft.Edits]:
    """For each place that is edited, one edit for each steering. `origin` gives the protocol."""
    found: dict[ft.Reach, dict[int, ft.Edits]] = {}
    for number, steering in enumerate(steerings):
        for own, edits in placed(model, steering, n_prompts):
            shared = origin.token_norm if own.site == origin.site else None
            norm = shared or own.token_norm
            reach = ft.Reach(own.site, positions, origin.rules.skip_sinks, norm)
            found.setdefault(reach, {})[number] = edits
    joined = {}
    for reach, given in found.items():
        nothing = ft.Edits.nothing(ft.site_width(model, reach.site))
        rows = [given.get(number, nothing) for number in range(len(steerings))]
        joined[reach] = ft.Edits.join(rows).to(model.device)
    return joined


def placed(model: ft.Model, steering: Steering | None, n_prompts: int = 1) -> Placed:
    if isinstance(steering, Ablation):
        return [steering.placed(model)]
    return [(part.origin, part.edits(n_prompts)) for part in (steering.parts if steering else ())]


def check_steering(
    model: ft.Model, steering: Steering | None, protocol: str | None
) -> tuple[str, tuple[str, ...]]:
    """Refuse steering for another model or protocol. Returns the protocol, and any notes."""
    origins = [origin for origin, _ in placed(model, steering)]
    what = "subspace" if isinstance(steering, Ablation) else "vector"
    # A vector over many layers has one model, whose weights need comparing only once.
    models = {(origin.model, origin.weights): origin for origin in origins}
    notes = tuple(note for origin in models.values() for note in origin.check(model, what))
    for origin in origins:
        replace(origin, fingerprint=None, weights=None).check(model, what)
    get_protocol(protocol := shared_protocol(origins, protocol))
    return protocol, notes


def _checked(
    model: ft.Model, steering: Steering | Subspace | None, protocol: str | None
) -> tuple[Steering | None, str]:
    check_kind("model", model, ft.Model, "what load_model returns, or Model(hf_model, tokenizer)")
    fix = "a vector, a Subspace or an Ablation; load reads a file"
    check_kind("steering", steering, Steering | Subspace | None, fix)
    if isinstance(steering, Subspace):
        steering = along_subspace(model, steering, protocol=protocol)
    protocol, notes = check_steering(model, steering, protocol)
    for note in notes:
        warnings.warn(note, stacklevel=3)
    return steering, protocol
