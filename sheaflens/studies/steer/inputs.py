"""What both steering studies do with their inputs, and with the vectors that they make."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import frontend_torch as ft
from sheaflens.data import Styles, read_styles
from sheaflens.data.prompts import SteeringPrompt, distinct_prompts, sample_prompts
from sheaflens.data.traits import Trait, prompt_key
from sheaflens.errors import InputError, check_kind
from sheaflens.measures.assembly import used
from sheaflens.measures.scorers import Judge, TraitScorer, trait_scorer
from sheaflens.objects.subspace import Subspace
from sheaflens.objects.vectors import Vector
from sheaflens.outputs import check_free
from sheaflens.results.part import Part
from sheaflens.running.exchanges import with_replies
from sheaflens.running.generation import Memory, check_steering
from sheaflens.running.lengths import along_subspace
from sheaflens.settings import Settings
from sheaflens.storage.batches import FinishedBatches
from sheaflens.storage.exchange import llama_cpp_takes

FEWEST_PROMPTS = 5

Folder = str | os.PathLike[str] | None


@dataclass(frozen=True)
class TraitInputs:
    """A trait, and prompts in the study's order. No prompt is one of the trait's questions."""

    trait: Trait
    prompts: list[SteeringPrompt]
    part: Part

    @classmethod
    def of(
        cls,
        styles: Styles | Trait | None,
        prompts: Sequence[Any] | None,
        settings: Settings,
        decoding: ft.Decoding,
    ) -> "TraitInputs":
        """By default, A/B questions are tested on half of their own, and others on a sample."""
        styles = styles or read_styles()
        trait, repeats = Trait.of(styles).distinct()
        if prompts is None and trait.choices:
            rows = zip(*trait.sides, strict=True)
            prompts = [
                SteeringPrompt(a.prompt or "", None, (a.reply or "", b.reply or ""))
                for a, b in rows
            ]
        ordered, part = ordered_prompts(
            "prompts", sample_prompts(chat=decoding.chat) if prompts is None else prompts, settings
        )
        if ordered and ordered[0].choices and decoding.positions == "continuation":
            raise InputError("An A/B answer is one token, which only a steered prompt can move.")
        notes = _left_out("the styles", repeats)
        taught = {prompt_key(one.question or "") for side in trait.sides for one in side}
        if shared := [key for p in ordered if (key := prompt_key(p.text)) in taught]:
            trait, fitted = trait.without(set(shared[1::2])), set(shared[0::2])
            ordered = [prompt for prompt in ordered if prompt_key(prompt.text) not in fitted]
            notes.append(
                f"{len(shared):,} prompts are also questions of the styles: {len(fitted):,} of "
                "them only made the vector, and the others only tested it."
            )
        style = {"style": [trait.source_name, trait.target_name]}
        own = Part(notes=notes, settings=style)
        return cls(trait, ordered, Part.join(part, used("styles", styles), own))

    def replied(
        self, model: ft.Model, settings: Settings, chat: bool, memory: Memory | None
    ) -> tuple[Trait, Trait]:
        """The trait to read activations from, and the same with every reply written."""
        whole = with_replies(model, self.trait, settings.protocol, chat, memory)
        return self.trait if settings.pooling == "last" else whole, whole

    def scorer(self, trait: Trait, judge: Judge | None) -> TraitScorer | None:
        if not self.prompts[0].choices:
            return trait_scorer(trait, judge)
        if judge is not None:
            raise InputError("A/B questions are scored by their answers: leave out the scorer.")
        return None


def ordered_prompts(role: str, given: Any, settings: Settings) -> tuple[list[SteeringPrompt], Part]:
    """Each prompt once, in the study's order, and the record of where they came from."""
    prompts, repeats = distinct_prompts(given)
    source = used(role, given if hasattr(given, "source") else prompts)
    return settings.ordered(prompts), Part.join(
        source, Part(notes=_left_out(f"the {role}", repeats))
    )


def count_prompts(asked: int | None, available: int, default: int) -> int:
    count = min(default, available) if asked is None else asked
    if not (hasattr(count, "__index__") and FEWEST_PROMPTS <= count <= available):
        raise InputError(
            f"Cannot test {count} prompts: the study needs at least {FEWEST_PROMPTS} different "
            f"ones, and {max(available, 0)} are available."
        )
    return int(count)


def given_vector(
    model: ft.Model, vector: Vector | Subspace | None, protocol: str
) -> tuple[Vector | None, Part]:
    """The user's own vector, checked against the model, with any note on a fine-tune."""
    check_kind("model", model, ft.Model, "what load_model returns, or Model(hf_model, tokenizer)")
    check_kind("vector", vector, Vector | Subspace | None, "what steering_vector or load returns")
    if isinstance(vector, Subspace):
        vector = along_subspace(model, vector, protocol=protocol)
    if vector is None:
        return None, Part()
    notes = check_steering(model, vector, protocol)[1]
    arrays = {str(part.site): part.vector for part in vector.parts}
    return vector, Part.join(used("vector", arrays), Part(notes=notes))


def memory_in(folder: Folder, model: ft.Model) -> tuple[Memory | None, Part]:
    """Where finished batches go. A model with hooks has no identity that they could be kept by."""
    if folder is None:
        return None, Part()
    check_free(Path(folder), folder_ok=True)
    try:
        return FinishedBatches(Path(folder), model), Part()
    except InputError:
        return None, Part(notes=["The model has hooks or offloaded weights, so no batch was kept."])


def exported(name: str, vector: Vector) -> Part:
    suffixes = ("safetensors", "gguf")[: 1 + llama_cpp_takes(vector)] if vector.alpha else ()
    return Part(artifacts={f"vectors/{name}.{suffix}": vector for suffix in suffixes})


def _left_out(what: str, repeats: Counter[str]) -> list[str]:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in repeats.items())
    return [f"Left out of {what}: {causes}."] if causes else []
