"""The search study: choose a layer and a strength, then test that choice on new prompts."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from frontend_torch import Decoding, Model, Site
from sheaflens.data import Fact, Styles, read_prompts
from sheaflens.data.prompts import SteeringPrompt, sample_prompts
from sheaflens.data.traits import Text, Trait, prompt_key
from sheaflens.errors import InputError, check_kind
from sheaflens.measures.assembly import assemble
from sheaflens.measures.continuations import texts_part
from sheaflens.measures.scorers import Judge
from sheaflens.measures.search import FACT_TOKENS, KnownFacts, Ladder, choose, place_of
from sheaflens.measures.steering_scores import share
from sheaflens.measures.strength import random_pushes
from sheaflens.measures.trait_gain import (
    Confirmation,
    Gains,
    Tryout,
    shuffled_tests,
    too_few_examples,
)
from sheaflens.objects.comparison import Search, default_alpha
from sheaflens.objects.origin import Origin
from sheaflens.objects.subspace import Subspace
from sheaflens.objects.vectors import Vector
from sheaflens.results.answer import Answer, NullTest
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.extraction import read_trait_at
from sheaflens.running.generation import encode_prompts
from sheaflens.settings import Settings
from sheaflens.studies.steer.asking import Asking
from sheaflens.studies.steer.inputs import (
    FEWEST_PROMPTS,
    Folder,
    TraitInputs,
    count_prompts,
    exported,
    given_vector,
    memory_in,
    ordered_prompts,
)

NEW_TOKENS = 32
DEPTHS = (0.3, 0.4, 0.5, 0.6, 0.7, 0.8)
# The most prompts to choose on, and the default number to test on. A/B questions cost less.
OPEN_SIZES, CHOICE_SIZES = (8, 24), (32, 100)
FEWEST_CHOOSING = 4
MOST_FACTS = 160
PUSH_TOLERANCE = 0.1


def steering_search(
    model: Model,
    styles: Styles | Trait | None = None,
    prompts: Sequence[SteeringPrompt | Text] | None = None,
    search: Search | None = None,
    decoding: Decoding | None = None,
    settings: Settings | None = None,
    *,
    facts: Sequence[Fact] | None = None,
    scorer: Judge | None = None,
    ask: str | None = None,
    n_prompts: int | None = None,
    vector: Vector | Subspace | None = None,
    resume: Folder = None,
) -> Result:
    """Find the layer and strength that gain most of a trait within a damage budget, and test them.

    Args:
        model: What `load_model` returns.
        styles: The trait, from `read_trait`, `read_styles` or `Trait.between`.
        prompts: Texts, chats or A/B questions. Some choose the point, and the others test it. By
            default they are a built-in sample, or half of the trait's own A/B questions.
        search: The layers, the strengths and the budget.
        decoding: By default 32 greedy tokens, in the chat template if the model has one.
        settings: The protocol, the pooling and the seed. Its layer, if set, is the only one tried.
        facts: Prompts with answers, on which damage is measured: by default, the built-in facts.
        scorer: A function from a text, or from a prompt and a text, to how much of the trait the
            text has; or a `Classifier`. By default, the spelling of the trait's own texts.
        ask: An instruction to compare steering with. By default it is the target's system prompt,
            or a request for the style that the target's column names, or that its texts show.
        n_prompts: How many prompts to test on: by default up to 24, or 100 A/B questions.
        vector: Your own vector or direction, of which only the strength is searched.
        resume: A folder that keeps finished batches, from which an interrupted call goes on.

    Returns:
        The answer `steering.chosen`, figures named `steering.chosen.SCORE` and
        `steering.asked.SCORE`, and the vector as `artifacts["vectors/chosen.safetensors"]`.

    Example:
        >>> result = steering_search(model, read_trait("cheerful"))
        >>> result.answers["steering.chosen"].outcome, result["steering.chosen.layer"].value
    """
    check_kind("search", search, Search | None, "Search(...)")
    check_kind("decoding", decoding, Decoding | None, "Decoding(...)")
    settings, search = settings or Settings(), search or Search()
    vector, imported = given_vector(model, vector, settings.protocol)
    templated = bool(getattr(model.tokenizer, "chat_template", None))
    decoding = decoding or Decoding(NEW_TOKENS, seed=settings.seed, chat=templated)
    sites = _sites(model, search, settings)
    inputs = TraitInputs.of(styles, prompts, settings, decoding)
    choosing, tested = _split(inputs.prompts, n_prompts, decoding.chat)
    facts = read_prompts(None) if facts is None else facts
    stated, known_part = ordered_prompts("facts", facts, settings)
    if not all(fact.answer for fact in stated):
        raise InputError("Every fact needs a prompt and an answer: read them with read_prompts.")
    origin = Origin(0, model.width, protocol=settings.protocol)
    encode_prompts(model, [p.text for p in (*choosing, *tested)], origin.rules.add_bos, decoding)

    memory, unkept = memory_in(resume, model)
    read, whole = inputs.replied(model, settings, decoding.chat, memory)
    tryout = Tryout(model, origin, decoding, inputs.scorer(whole, scorer), memory)
    asking = Asking.of(model, whole, ask, decoding.chat)
    encode_prompts(model, [p.text for p in asking.put(tested)], origin.rules.add_bos, decoding)
    candidates: list[Vector] = [vector] if vector else []
    shuffled, doubt = {}, None
    if vector is None:
        reading = (settings.protocol, settings.pooling, decoding.chat)
        sides = list(read_trait_at(model, read, sites, *reading).values())
        alpha = default_alpha("default")
        candidates = [style.vector(None, "caa", alpha, settings.seed) for style in sides]
        tests = shuffled_tests(sides, read.paired, settings.seed)
        shuffled = dict(zip(map(place_of, candidates), tests, strict=True))
        doubt = too_few_examples(sides[0])
    budgeted, held_out = KnownFacts.among(tryout, stated[:MOST_FACTS]).split()
    choice = choose(tryout, candidates, whole, choosing, budgeted, search)

    notes = [
        f"Of {len(inputs.prompts):,} prompts, {len(tested):,} tested the choice. It was made on "
        f"{len(choosing)} {'others' if choosing[0] in inputs.prompts else 'built-in ones'}.",
        f"The unsteered model states {len(budgeted.facts) + len(held_out.facts)} of "
        f"{len(stated[:MOST_FACTS])} facts within {FACT_TOKENS} tokens. "
        + (
            f"The budget was met on {len(budgeted.facts)} of them, and the others were held out."
            if budgeted.facts
            else "That is too few for a budget of facts, so only the KL budget held."
        ),
    ]
    own = {"seed": settings.seed, "protocol": settings.protocol, "pooling": settings.pooling}
    plan = {"search": asdict(search), "decoding": asdict(decoding), "ask": asking.instruction}
    sizes = Part(notes=notes, settings={**own, **plan, "prompts": len(tested)})
    test = _Test(tryout, tested, held_out, asking, whole.toward, search.pushes, settings.seed)
    found = test.parts(choice, shuffled, doubt)
    parts = (inputs.part, known_part, imported, unkept, sizes, choice.part())
    return assemble("steer", model, *parts, *found)


@dataclass(frozen=True)
class _Test:
    """The prompts and facts that played no part in the choice."""

    tryout: Tryout
    prompts: Sequence[SteeringPrompt]
    facts: KnownFacts
    asking: Asking
    toward: str
    pushes: int
    seed: int

    def parts(self, choice: Ladder, shuffled: dict[str, NullTest], doubt: str | None) -> list[Part]:
        if choice.chosen is None:
            question = f"Does any vector steer new prompts toward {self.toward}?"
            because = "No strength that was tried stays within the damage budget: widen it."
            return [Part(answers={"steering.chosen": Answer(question, "inconclusive", because)})]
        tryout, point = self.tryout, choice.points[choice.chosen]
        vector = choice.vectors[choice.chosen]
        pushes = random_pushes(vector, self.pushes, self.seed)
        if pushes:
            matched = choice.meter.match(pushes, max(point.kl, 1e-9), PUSH_TOLERANCE, near=True)
            pushes, doubt = matched.vectors, doubt or matched.doubt
        names = ["none", "chosen", *(f"push_{i + 1}" for i in range(len(pushes)))]
        values, rows = tryout.run(self.prompts, [None, vector, *pushes])
        scores, texts = (
            dict(zip(names[:2], values, strict=False)),
            dict(zip(names, rows, strict=False)),
        )
        kept = {"chosen": self.facts.kept([vector])[0]}
        if self.asking.instruction:
            (scores["asked"],), said = tryout.run(self.asking.put(self.prompts), [None])
            texts |= {"asked": said[0]} if said else {}
            kept["asked"] = replace(self.facts, facts=self.asking.put(self.facts.facts)).kept(
                [None]
            )[0]

        gains, judged = (values - values[0]).mean(1), (tryout.scorer_name, tryout.span)
        confirmation = Confirmation(
            *({"chosen": float(gains[1])}, gains[2:], "KL", len(self.prompts), *judged),
            *(shuffled.get(point.place), doubt),
        )
        layer = vector.layers[0] if len(vector.layers) == 1 else None
        where = {"layer": layer, "alpha": point.alpha, "kl": point.kl}
        figures = {f"steering.chosen.{name}": Figure.of(value) for name, value in where.items()}
        figures |= {f"steering.{name}.known_kept": share(hits) for name, hits in kept.items()}
        if pushes:
            mean, least, most = (float(f(gains[2:])) for f in (np.mean, np.min, np.max))
            figures["steering.pushes.trait_gained"] = Figure(mean, least, most, 0, "range")
        shown = [name for name in ("none", "chosen", "asked", "push_1") if name in texts]
        return [
            Part(figures, settings={"layer": layer, "alpha": point.alpha}),
            Gains(scores, *judged, self.seed).part(),
            confirmation.part(self.toward),
            texts_part([p.text for p in self.prompts], texts, shown=shown) if texts else Part(),
            exported("chosen", vector),
        ]


def _sites(model: Model, search: Search, settings: Settings) -> list[Site]:
    if search.layers is not None and settings.layer is not None:
        raise InputError("Give either one layer (--layer) or several (--layers), not both.")
    spread = [max(1, round(depth * model.n_layers)) for depth in DEPTHS]
    layers = search.layers if settings.layer is None else [settings.layer]
    if layers is not None and not len(layers):
        raise InputError("Give at least one layer to search.")
    return [
        Site.residual(n)
        for n in sorted(set(map(model.layer, spread if layers is None else layers)))
    ]


def _split(
    prompts: list[SteeringPrompt], asked: int | None, chat: bool
) -> tuple[list[SteeringPrompt], list[SteeringPrompt]]:
    """The prompts to choose on, and those to test on. A short list is all kept for the test."""
    choices = bool(prompts and prompts[0].choices)
    most, default = CHOICE_SIZES if choices else OPEN_SIZES
    spare = min(most, len(prompts) // 3)
    if choices:
        spare = max(spare, 2)
    elif spare < FEWEST_CHOOSING or (asked or FEWEST_PROMPTS) > len(prompts) - spare:
        own = {prompt_key(prompt.text) for prompt in prompts}
        if others := [p for p in sample_prompts(chat=chat) if prompt_key(p.text) not in own]:
            return others[:most], prompts[: count_prompts(asked, len(prompts), default)]
    return prompts[:spare], prompts[spare:][: count_prompts(asked, len(prompts) - spare, default)]
