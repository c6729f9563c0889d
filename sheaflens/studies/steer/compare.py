"""The steering study: what each method gains in the trait and costs in facts, against noise."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Literal

import jax

from core_jax.subspaces.directions import style_axis
from frontend_torch import Decoding, Model
from sheaflens.data import Fact, Styles, read_prompts
from sheaflens.data.prompts import SteeringPrompt, distinct_prompts
from sheaflens.data.traits import Text, Trait
from sheaflens.errors import InputError
from sheaflens.measures.assembly import assemble
from sheaflens.measures.continuations import texts_part
from sheaflens.measures.facts import completion_texts
from sheaflens.measures.scorers import Judge
from sheaflens.measures.splits import Pair
from sheaflens.measures.steering_scores import compare_facts, score_texts
from sheaflens.measures.strength import random_pushes
from sheaflens.measures.trait_gain import (
    Confirmation,
    Gains,
    Tryout,
    shuffled_tests,
    too_few_examples,
)
from sheaflens.objects.comparison import Comparison
from sheaflens.objects.subspace import Subspace
from sheaflens.objects.vectors import Vector
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.settings import Settings
from sheaflens.studies.steer.inputs import (
    Folder,
    TraitInputs,
    count_prompts,
    given_vector,
    memory_in,
)
from sheaflens.studies.steer.variants import ComparisonPlan, Prepared, prepare

DEFAULT_PROMPTS = 100
MOST_CALIBRATION_PROMPTS = 32
MOST_COMPLETIONS = 1000
MOST_PUSHED_PROMPTS = 32
PUSH_TOLERANCE = 0.05

StyleSource = Styles | Trait | Literal["completions"] | None


def steering_study(
    model: Model,
    facts: Sequence[Fact | SteeringPrompt | Text] | None = None,
    settings: Settings | None = None,
    comparison: Comparison | None = None,
    decoding: Decoding | None = None,
    *,
    pairs: Sequence[Pair] | None = None,
    styles: StyleSource = None,
    n_prompts: int | None = None,
    vector: Vector | Subspace | None = None,
    scorer: Judge | None = None,
    resume: Folder = None,
) -> Result:
    """Continue prompts under every variant of `comparison`, and score them.

    Args:
        model: What `load_model` returns.
        facts: The prompts: facts, or texts, chats or A/B questions, for which no facts are scored.
            By default, the built-in facts.
        settings: The layer, the protocol, the fit and the seed.
        comparison: The methods and their strengths.
        decoding: How the prompts are continued.
        pairs: Paraphrases, for the methods that need a decomposition.
        styles: What `read_styles` or `read_trait` returns. "completions" steers from the facts'
            true completions toward their counterfactual ones, as the paper does.
        n_prompts: How many prompts to test: by default up to 100.
        vector: Your own vector, which adds the row "imported" at its own layers and strength.
        scorer: A function from a text to how much of the trait it has, or a `Classifier`.
        resume: A folder that keeps finished batches, from which an interrupted call goes on.

    Returns:
        Figures named `steering.VARIANT.SCORE`, and an answer `steering.METHOD` for each method.

    Example:
        >>> steering_study(model, comparison=Comparison(["caa"], kl=0.1)).answers["steering.caa"]
    """
    plan = ComparisonPlan.of(settings, comparison, decoding, pairs)
    vector, imported = given_vector(model, vector, plan.settings.protocol)
    if facts is None and not getattr(styles, "choices", False):
        facts = read_prompts(None)
    inputs = _inputs(styles, facts, plan)
    total = len(inputs.prompts)
    spare = min(MOST_CALIBRATION_PROMPTS, max(2, total // 5)) if plan.comparison.kl else 0
    prompts = inputs.prompts[: count_prompts(n_prompts, total - spare, DEFAULT_PROMPTS)]
    memory, unkept = memory_in(resume, model)
    read, whole = inputs.replied(model, plan.settings, plan.decoding.chat, memory)
    judged = inputs.scorer(whole, scorer)
    made = prepare(model, plan, read, prompts, inputs.prompts[total - spare :], vector)

    tryout = Tryout(model, made.origin, plan.decoding, judged, memory)
    names, steerings = list(made.steerings), list(made.steerings.values())
    rows = tryout.generate(prompts, steerings, style_axis(made.style.delta))
    named, seed = dict(zip(names, rows, strict=True)), plan.settings.seed
    answers = [p.answer or "" for p in prompts] if all(p.answer for p in prompts) else []
    scores = score_texts(model, named, answers, jax.random.key(seed))
    judgements = dict(zip(names, tryout.run(prompts, steerings, rows)[0], strict=True))
    gains = Gains(judgements, tryout.scorer_name, tryout.span, seed)
    extras = {variant.name for variant in made.variants if variant.part != "main"}
    notes = [f"Of {total:,} prompts, {len(prompts):,} were tested."]
    if not answers and any(prompt.answer for prompt in prompts):
        notes.append("Some prompts have no answer, so facts were not scored.")
    return assemble(
        "steer",
        model,
        Part(settings=asdict(plan.settings)),
        *(inputs.part, imported, unkept, Part(notes=notes), made.part),
        *(scores.part(), compare_facts(scores.kept, made.variants).part(), gains.part()),
        *_answers(tryout, plan, made, read, prompts[:MOST_PUSHED_PROMPTS], gains),
        texts_part(
            [p.text for p in prompts], named, answers, [n for n in names if n not in extras]
        ),
    )


def quick_look(
    model: Model,
    prompts: Sequence[Text],
    settings: Settings | None = None,
    comparison: Comparison | None = None,
    decoding: Decoding | None = None,
    *,
    pairs: Sequence[Pair] | None = None,
    styles: StyleSource = None,
    facts: Sequence[Fact] | None = None,
    vector: Vector | Subspace | None = None,
) -> Result:
    """Continue your own prompts under every variant, unscored.

    Args:
        prompts: The texts or chats to continue.
        facts: The prompts on which a KL budget is met: by default, the built-in facts.
        model, settings, comparison, decoding, pairs, styles, vector: As for `steering_study`.

    Returns:
        A result whose details hold the texts.
    """
    plan = ComparisonPlan.of(settings, comparison, decoding, pairs)
    vector, imported = given_vector(model, vector, plan.settings.protocol)
    shown = distinct_prompts(prompts)[0]
    needed = plan.comparison.kl is not None or isinstance(styles, str)
    inputs = _inputs(
        styles, (read_prompts(None) if facts is None else facts) if needed else [], plan
    )
    trait = inputs.replied(model, plan.settings, plan.decoding.chat, None)[0]
    made = prepare(model, plan, trait, shown, inputs.prompts[-MOST_CALIBRATION_PROMPTS:], vector)
    rows = Tryout(model, made.origin, plan.decoding).generate(shown, list(made.steerings.values()))
    texts = texts_part([p.text for p in shown], dict(zip(made.steerings, rows, strict=True)))
    own = Part(settings=asdict(plan.settings))
    return assemble("steer", model, own, inputs.part, imported, made.part, texts)


def _inputs(
    styles: StyleSource, facts: Sequence[Fact | SteeringPrompt | Text] | None, plan: ComparisonPlan
) -> TraitInputs:
    if not isinstance(styles, str):
        return TraitInputs.of(styles, facts, plan.settings, plan.decoding)
    ordered = plan.settings.ordered(facts or ())[:MOST_COMPLETIONS]
    known = [fact for fact in ordered if isinstance(fact, Fact) and fact.counterfactual]
    if styles != "completions" or not known or len(known) < len(ordered):
        raise InputError(
            "Steering by completions needs CounterFact's records: give those as facts."
        )
    names = {"source_name": "true completions", "target_name": "counterfactual ones"}
    trait = replace(Trait.between(*completion_texts(known)), **names)  # type: ignore[arg-type]
    inputs = TraitInputs.of(trait, facts, plan.settings, plan.decoding)
    note = f"The direction comes from the completions of {len(known):,} facts."
    return replace(inputs, part=Part.join(inputs.part, Part(notes=[note])))


def _answers(
    tryout: Tryout,
    plan: ComparisonPlan,
    made: Prepared,
    trait: Trait,
    prompts: list[SteeringPrompt],
    gains: Gains,
) -> list[Part]:
    """Rank each main variant's gain among random pushes. An imported vector gets its own."""
    comparison, seed, count = plan.comparison, plan.settings.seed, len(prompts)
    main = [v.name for v in made.variants if v.part == "main" and v.method != "random"]
    groups = {"random": [name for name in main if name != "imported"], "imported": ["imported"]}
    parts, unsteered = [], gains.scores["none"][:count].mean()
    for like, names in groups.items():
        if not (comparison.pushes and names and like in made.vectors):
            continue
        pushes, ours = random_pushes(made.vectors[like], comparison.pushes, seed), like == "random"
        equal, doubt = "length", too_few_examples(made.style) if ours else None
        if ours and comparison.kl:
            matched = made.meter.match(pushes, comparison.kl, PUSH_TOLERANCE, near=True)
            pushes, equal, doubt = matched.vectors, "KL", doubt or matched.doubt
        confirmation = Confirmation(
            {name: float(gains.scores[name][:count].mean() - unsteered) for name in names},
            tryout.run(prompts, pushes)[0].mean(1) - unsteered,
            *(equal, count, gains.scorer, gains.span),
            shuffled_tests([made.style], trait.paired, seed)[0] if ours else None,
            doubt,
        )
        parts.append(confirmation.part(trait.toward))
    return parts
