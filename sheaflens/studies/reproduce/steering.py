"""Generate each steered variant once, and score the stored text for each table that uses it."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import jax
import msgspec
import numpy as np

from core_jax.subspaces.directions import style_axis
from frontend_torch import Continuation
from sheaflens.measures.steering_scores import FEWEST_KNOWN, TextScores, compare_facts, score_texts
from sheaflens.objects.comparison import Comparison
from sheaflens.objects.vectors import Ablation
from sheaflens.results.details.steering import Variant
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.generation import Steering, continuations
from sheaflens.studies.reproduce.claims import Claim, judged
from sheaflens.studies.reproduce.shared import Shared

ALPHAS = (0.05, 0.1, 0.2)  # beside the main 0.3

# Table 8 changes the map of the H¹ dimensions alone, and A.7 names only these methods. A
# variant that names no map takes the protocol's.
COMPARED = [
    variant
    for variant in Comparison(maps=("cca", "contrastive")).variants("")
    if variant.part == "main" or variant.method == "h1_dims"
]
SWEPT = Comparison(("h0_removed", "h1_dims"), alphas=ALPHAS).variants("")
ABLATED: dict[str, Literal["h0", "h1"]] = {"ablate_h1": "h1", "ablate_h0": "h0"}
KEPT = "facts kept"
CLAIMS = {
    "random_loses": Claim("Does steering at random lose facts?", "none", "random", KEPT),
    "h1_dims": Claim(
        "Does H¹ steering keep more facts than a random push?", "h1_dims", "random", KEPT
    ),
    "contrastive": Claim(
        "Does contrastive H¹ steering keep more facts than a random push?",
        "h1_dims/contrastive",
        "random",
        KEPT,
    ),
    "h0_removed": Claim(
        "At α = 0.1, does steering without H⁰ keep more facts than a random push?",
        "h0_removed@0.1",
        "random@0.1",
        KEPT,
    ),
    "ablate_h1": Claim(
        "Does text repeat itself more without H¹?", "ablate_h1", "none", "repetition"
    ),
}


def generate(shared: Shared, names: Sequence[str], count: int) -> Part:
    """Continue the first `count` prompts under the named variants."""
    steerings, axis = [_steering(shared, name) for name in names], style_axis(shared.style.delta)
    prompts, origin = shared.prompts[:count], shared.fit().origin
    rows = continuations(
        shared.model, prompts, steerings, origin, shared.decoding, score_along=axis
    )
    return Part(details={"scale": shared.style.scale, "rows": dict(zip(names, rows, strict=True))})


def _steering(shared: Shared, name: str) -> Steering | None:
    if name == "none":
        return None
    if name in ABLATED:
        return Ablation(shared.fit(), ABLATED[name])
    variant = next(variant for variant in COMPARED + SWEPT if variant.name == name)
    dec = shared.fit(variant.restriction or None)
    return shared.style.vector(dec, variant.method, variant.alpha, shared.seed)


def score(
    shared: Shared, *generated: Part, variants: Sequence[Variant], claims: Sequence[str], count: int
) -> Part:
    """Score the first `count` prompts. Ablations have no variants, and no random rival."""
    rows = {
        name: msgspec.convert(row[:count], list[Continuation])
        for part in generated
        for name, row in part.details["rows"].items()
    }
    expected = [fact.answer or "" for fact in shared.prompted[:count]]
    scores = score_texts(shared.model, rows, expected, jax.random.key(shared.seed))
    prompts = np.unique(shared.prompts[:count], return_inverse=True)[1]
    own = Part(
        {"steering.scale": Figure.of(generated[0].details["scale"])}, settings={"prompts": count}
    )
    parts = [own, scores.part(), *(_claim(name, scores, prompts, shared.seed) for name in claims)]
    named = [replace(v, restriction=v.restriction or shared.settings.map) for v in variants]
    return Part.join(*parts, *([compare_facts(scores.kept, named).part()] if variants else []))


def _claim(name: str, scores: TextScores, prompts: Any, seed: int) -> Part:
    """`prompts` numbers the prompts, so that equal ones are swapped together."""
    claim, known, doubt = CLAIMS[name], scores.kept["none"].sum(), None
    if claim.score == KEPT and known < FEWEST_KNOWN:
        doubt = (
            f"With no edit the model states {known} of the facts, which is too few to show a loss."
        )
    repetition = dict(zip(scores.changed, scores.values[..., 1].T, strict=True))
    by_name = scores.kept if claim.score == KEPT else repetition
    return judged(f"steering.{name}", claim, by_name, prompts, seed, doubt)
