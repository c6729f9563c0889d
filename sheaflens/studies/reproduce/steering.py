"""Generate each steered variant once, and score the stored text for each table that uses it."""

from collections.abc import Sequence
from dataclasses import astuple
from typing import Literal

import jax

from core_jax.subspaces.directions import style_axis
from frontend_torch import Continuation
from sheaflens.measures.findings import Findings
from sheaflens.measures.steering_scores import score_continuations, score_variants
from sheaflens.objects.comparison import Comparison, Variant
from sheaflens.objects.vectors import Ablation
from sheaflens.running.generation import Steering, continuations
from sheaflens.storage.records import Outcome
from sheaflens.studies.reproduce.readings import Readings

ALPHAS = (0.05, 0.1, 0.2)  # beside the main 0.3

# Table 8 changes the map of the H¹ dimensions alone, and A.7 names only these methods.
COMPARED = [
    variant
    for variant in Comparison(maps=("cca", "contrastive")).variants("pca")
    if variant.part == "main" or variant.method == "h1_dims"
]
SWEPT = Comparison(("h0_removed", "h1_dims"), alphas=ALPHAS).variants("pca")
ABLATED: dict[str, Literal["h0", "h1"]] = {"ablate_h1": "h1", "ablate_h0": "h0"}


def generate(findings: Findings, read: Readings, names: Sequence[str], count: int) -> None:
    """Continue the first `count` prompts under the named variants."""
    steerings, axis = [_steering(read, name) for name in names], style_axis(read.style.delta)
    prompts, origin = read.prompts[:count], read.fit().origin
    rows = continuations(read.model, prompts, steerings, origin, read.decoding, score_along=axis)
    stored = ([astuple(continuation) for continuation in row] for row in rows)
    findings.details.update(scale=read.style.scale, rows=dict(zip(names, stored, strict=True)))


def _steering(read: Readings, name: str) -> Steering | None:
    if name == "none":
        return None
    if name in ABLATED:
        return Ablation(read.fit(), ABLATED[name])
    variant = next(variant for variant in COMPARED + SWEPT if variant.name == name)
    return read.style.vector(
        read.fit(variant.restriction), variant.method, variant.alpha, read.seed
    )


def score(
    findings: Findings,
    read: Readings,
    *generated: Outcome,
    variants: Sequence[Variant],
    count: int,
) -> None:
    """Score the first `count` prompts. Ablations have no variants, and no random rival."""
    rows = {
        name: [Continuation(tuple(tokens), *rest) for tokens, *rest in row[:count]]
        for outcome in generated
        for name, row in outcome["details"]["rows"].items()
    }
    answers = [fact.answer or "" for fact in read.all_facts[:count]]
    findings.settings["prompts"] = count
    findings.add("steering.scale", generated[0]["details"]["scale"])
    if variants:
        score_variants(findings, variants, rows, answers, read.seed)
    else:
        score_continuations(findings, rows, answers, jax.random.key(read.seed))
