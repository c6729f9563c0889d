"""Generate text under steering vectors and ablations."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from jaxtyping import Array, Float

import bridge
import frontend_torch as ft
from sheaflens.errors import InputError, check_kind
from sheaflens.objects.origin import Origin
from sheaflens.objects.vectors import Ablation, SteeringVector

Steering = SteeringVector | Ablation


def generate(
    model: ft.Model,
    prompts: Sequence[str],
    steering: Steering | None = None,
    max_new_tokens: int = 50,
    *,
    temperature: float = 0.0,
    seed: int = 0,
    positions: ft.Positions = "both",
    chat: bool = False,
    protocol: str | None = None,
) -> list[str]:
    """Continue each prompt, greedily unless `temperature` is above 0.

    `positions` says whether the prompt, the continuation or both are steered. With `chat` each
    prompt is a user's turn in the model's template. `protocol` defaults to that of `steering`.
    """
    _check_arguments(model, steering)
    origin = steering.origin if steering else Origin(0, model.width, protocol=protocol or "default")
    if protocol not in (None, origin.protocol):
        raise InputError(f"This steering was made under the {origin.protocol} protocol: use that.")
    decoding = ft.Decoding(max_new_tokens, temperature, seed, positions, chat)
    return [row.text for row in continuations(model, prompts, [steering], origin, decoding)[0]]


def steer(
    model: ft.Model, steering: Steering, *, positions: ft.Positions = "both"
) -> AbstractContextManager[None]:
    """A context in which every pass of `model.hf`, and its `generate`, is steered."""
    _check_arguments(model, steering)
    edits = joined_edits(model, [steering], steering.origin, 1)
    return ft.steer(model, edits.to(model.device), _site(steering.origin, positions))


def continuations(
    model: ft.Model,
    prompts: Sequence[str],
    steerings: Sequence[Steering | None],
    origin: Origin,
    decoding: ft.Decoding,
    *,
    score_along: Float[Array, " d"] | None = None,
) -> list[list[ft.Continuation]]:
    """Every prompt under every steering, in shared batches. None is the unsteered model."""
    tokens = encode_prompts(model, prompts, origin.rules.add_bos, decoding)
    edits = joined_edits(model, steerings, origin, len(prompts))
    axis = None if score_along is None else bridge.to_torch(score_along)
    site = _site(origin, decoding.positions)
    return ft.generate(model, tokens, edits, site, decoding, score_along=axis)


def encode_prompts(
    model: ft.Model, prompts: Sequence[str], add_bos: bool, decoding: ft.Decoding
) -> list[ft.Tokens]:
    reserve = decoding.max_new_tokens
    return ft.tokenize(model, prompts, add_bos=add_bos, chat=decoding.chat, reserve=reserve)


def joined_edits(
    model: ft.Model, steerings: Sequence[Steering | None], origin: Origin, n_prompts: int
) -> ft.Edits:
    for steering in filter(None, steerings):
        steering.origin.check(model, "vector")
        if steering.origin.layer != origin.layer:
            raise InputError(
                f"This vector is for layer {steering.origin.layer}, not layer {origin.layer}: "
                "use its own layer."
            )
    nothing = ft.Edits.nothing(model.width).to(model.device)
    return ft.Edits.join([s.edits(n_prompts) if s else nothing for s in steerings])


def _check_arguments(model: ft.Model, steering: Steering | None) -> None:
    check_kind("model", model, ft.Model, "what load_model returns, or Model(hf_model, tokenizer)")
    check_kind("steering", steering, Steering | None, "a vector or an Ablation; load reads a file")


def _site(origin: Origin, positions: ft.Positions) -> ft.Reach:
    return ft.Reach(origin.layer, positions, origin.rules.skip_sinks, origin.token_norm)
