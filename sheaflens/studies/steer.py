"""The steering study: what each method gains in style and costs in facts, against a random push."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal, NamedTuple

import jax

import core_jax
from core_jax.subspaces.directions import style_axis
from frontend_torch import Decoding, Model
from sheaflens.data import Fact, Styles, read_prompts, read_styles
from sheaflens.errors import InputError
from sheaflens.measures.facts import completion_texts
from sheaflens.measures.findings import Findings
from sheaflens.measures.pairs import Pair, read_split, split_pairs
from sheaflens.measures.steering_scores import score_variants
from sheaflens.measures.strength import match_kl
from sheaflens.objects.comparison import Comparison, Variant
from sheaflens.objects.origin import Origin
from sheaflens.objects.vectors import Ablation, SteeringVector, Style, read_style
from sheaflens.protocols import get_protocol
from sheaflens.results.result import Result
from sheaflens.running.generation import Steering, continuations, encode_prompts
from sheaflens.settings import Settings

DEFAULT_PROMPTS = 100
MOST_CALIBRATION_PROMPTS = 32
MOST_COMPLETIONS = 1000
FEWEST_PROMPTS = 5

StyleSource = Styles | Literal["completions"] | None


class Prepared(NamedTuple):
    steerings: dict[str, Steering | None]
    variants: list[Variant]
    style: Style
    origin: Origin


def steering_study(
    model: Model,
    facts: Sequence[Fact] | None = None,
    settings: Settings | None = None,
    comparison: Comparison | None = None,
    decoding: Decoding | None = None,
    *,
    pairs: Sequence[Pair] | None = None,
    styles: StyleSource = None,
    n_prompts: int | None = None,
    vector: SteeringVector | None = None,
) -> Result:
    """Continue the facts' prompts under every variant of `comparison`, and score them.

    `styles="completions"` steers from the facts' true completions toward their counterfactual
    ones, as the paper does. `vector` adds a row, "imported", at its own layer and strength.
    """
    settings, comparison = settings or Settings(), comparison or Comparison()
    decoding = decoding or Decoding(seed=settings.seed)
    findings = Findings("steer", model, **asdict(settings))
    ordered = _ordered_facts(findings, facts, settings)
    spare = min(MOST_CALIBRATION_PROMPTS, max(2, len(ordered) // 5)) if comparison.kl else 0
    available = len(ordered) - spare
    count = min(DEFAULT_PROMPTS, available) if n_prompts is None else n_prompts
    if not FEWEST_PROMPTS <= count <= available:
        raise InputError(
            f"Cannot test {count} prompts: the study needs at least {FEWEST_PROMPTS}, and "
            f"{available} are available."
        )
    findings.notes.append(f"Of {len(ordered):,} prompts, {count:,} were tested.")
    facts = ordered[:count] + ordered[available:]
    prompts = [fact.prompt or "" for fact in facts[:count]]
    texts = _style_texts(findings, styles, ordered)
    calibration = [fact.prompt or "" for fact in facts[count:]]
    prepared = _prepare(
        findings, settings, comparison, decoding, pairs, texts, (prompts, calibration), vector
    )

    names, axis = list(prepared.steerings), style_axis(prepared.style.delta)
    steerings = list(prepared.steerings.values())
    rows = continuations(model, prompts, steerings, prepared.origin, decoding, score_along=axis)
    answers = [fact.answer or "" for fact in facts[:count]]
    named = dict(zip(names, rows, strict=True))
    score_variants(findings, prepared.variants, named, answers, settings.seed)
    findings.keep_continuations(prompts, names, rows)
    extras = {v.name for v in prepared.variants if v.part != "main"}
    findings.details["continuations"].update(
        answers=answers, shown=[n for n in names if n not in extras]
    )
    return findings.result()


def quick_look(
    model: Model,
    prompts: Sequence[str],
    settings: Settings | None = None,
    comparison: Comparison | None = None,
    decoding: Decoding | None = None,
    *,
    pairs: Sequence[Pair] | None = None,
    styles: StyleSource = None,
    facts: Sequence[Fact] | None = None,
    vector: SteeringVector | None = None,
) -> Result:
    """Continue your own prompts under every variant, unscored. `facts` serve a KL budget."""
    settings, comparison = settings or Settings(), comparison or Comparison()
    decoding = decoding or Decoding(seed=settings.seed)
    findings = Findings("steer", model, **asdict(settings))
    needed = comparison.kl is not None or styles == "completions"
    ordered = _ordered_facts(findings, facts, settings) if needed else []
    calibration = [fact.prompt or "" for fact in ordered[-MOST_CALIBRATION_PROMPTS:]]
    texts = _style_texts(findings, styles, ordered)
    prepared = _prepare(
        findings, settings, comparison, decoding, pairs, texts, (prompts, calibration), vector
    )
    steerings = list(prepared.steerings.values())
    rows = continuations(model, prompts, steerings, prepared.origin, decoding)
    findings.keep_continuations(prompts, list(prepared.steerings), rows)
    return findings.result()


def _ordered_facts(
    findings: Findings, facts: Sequence[Fact] | None, settings: Settings
) -> list[Fact]:
    facts = read_prompts(None) if facts is None else facts
    if not all(fact.prompt and fact.answer for fact in facts):
        raise InputError("Every fact needs a prompt and an answer: read them with read_prompts.")
    findings.used("prompts", facts)
    return settings.ordered(facts)


def _style_texts(
    findings: Findings, styles: StyleSource, facts: Sequence[Fact]
) -> tuple[Sequence[str], Sequence[str]]:
    """The target texts and the source texts."""
    if not isinstance(styles, str):
        styles = styles or read_styles()
        findings.used("styles", styles)
        findings.settings["style"] = [styles.source_name, styles.target_name]
        return styles.target, styles.source_texts
    facts = facts[:MOST_COMPLETIONS]
    if styles != "completions" or not all(fact.counterfactual for fact in facts):
        raise InputError(
            "Steering by completions needs CounterFact's records: give those as facts."
        )
    findings.settings["style"] = ["true completions", "counterfactual ones"]
    findings.notes.append(f"The direction comes from the completions of {len(facts):,} facts.")
    return completion_texts(facts)


def _prepare(
    findings: Findings,
    settings: Settings,
    comparison: Comparison,
    decoding: Decoding,
    pairs: Sequence[Pair] | None,
    texts: tuple[Sequence[str], Sequence[str]],
    prompt_sets: tuple[Sequence[str], Sequence[str]],
    vector: SteeringVector | None,
) -> Prepared:
    """Check the inputs, fit each map on one reading of the pairs, and build every variant."""
    model, (prompts, calibration) = findings.model, prompt_sets
    layer = model.layer(vector.layer if vector and settings.layer is None else settings.layer)
    if vector:
        _check_imported(model, vector, layer, settings.protocol)
    if comparison.kl and decoding.positions == "continuation":
        raise InputError("A KL budget is measured on steered prompts: steer both, or give alpha.")
    encode_prompts(model, prompts, get_protocol(settings.protocol).add_bos, decoding)
    split = split_pairs(findings, pairs, settings, contrastive="contrastive" in comparison.maps)
    restriction = settings.restriction or "pca"
    variants = comparison.variants(restriction)
    findings.settings.update(asdict(comparison), layer=layer, restriction=restriction)
    findings.settings.update(alpha=None if comparison.kl else comparison.strength)
    findings.settings.update(prompts=len(prompts), decoding=asdict(decoding))

    read = read_split(model, split, [layer], settings, held_out=False)[layer]
    maps = dict.fromkeys(variant.restriction for variant in variants)
    decs = {name: read.fit(split.k, split.m, name, settings.seed) for name in maps}
    style = read_style(model, read.origin, *texts, prompts)
    findings.add("steering.scale", style.scale)
    vectors = {
        v.name: style.vector(decs[v.restriction], v.method, v.alpha, settings.seed)
        for v in variants
    }
    if comparison.kl:
        names = [variant.name for variant in variants if variant.part != "sweep"]
        scaled, kl = match_kl(
            model, [vectors[n] for n in names], calibration, comparison.kl, decoding
        )
        vectors.update(zip(names, scaled, strict=True))
        variants = [variant._replace(alpha=vectors[variant.name].alpha) for variant in variants]
        reached = core_jax.bootstrap_mean(kl, key=jax.random.key(settings.seed))
        for i, name in enumerate(names):
            findings.add(f"steering.{name}.kl", reached[i])
            findings.add(f"steering.{name}.alpha", vectors[name].alpha)
        findings.notes.append(
            f"Strengths give a KL of {comparison.kl:g} on {len(calibration)} held-out prompts."
        )

    findings.artifacts["decomposition"] = decs[restriction]
    for variant in variants:
        if variant.part == "main" and variant.method != "random" and variant.alpha:
            for suffix in ("safetensors", "gguf")[: 2 if layer > 1 else 1]:
                findings.artifacts[f"vectors/{variant.name}.{suffix}"] = vectors[variant.name]
    steerings: dict[str, Steering | None] = {"none": None, **vectors}
    if vector:
        steerings["imported"] = vector
        variants.append(Variant("imported", "imported", restriction, vector.alpha, "main"))
    if comparison.ablations:
        steerings["ablate_h1"] = Ablation(decs[restriction], "h1")
        steerings["ablate_h0"] = Ablation(decs[restriction], "h0")
    return Prepared(steerings, variants, style, read.origin)


def _check_imported(model: Model, vector: SteeringVector, layer: int, protocol: str) -> None:
    vector.origin.check(model, "vector")
    if vector.layer != layer:
        raise InputError(f"The vector is for layer {vector.layer}, not layer {layer}.")
    if vector.origin.model is not None and vector.origin.protocol != protocol:
        raise InputError(
            f"The vector was made under the {vector.origin.protocol} protocol: use it."
        )
