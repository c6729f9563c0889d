"""The audit: choose if there is a choice, test, and gather the evidence."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from frontend_torch import Model, Site, Tokens, tokenize
from sheaflens.circuits.documents import Named
from sheaflens.circuits.task import Task
from sheaflens.data import read_pairs
from sheaflens.errors import check_kind
from sheaflens.measures.assembly import assemble, used
from sheaflens.measures.audit.evidence import side_effects
from sheaflens.measures.audit.examine import examine
from sheaflens.measures.audit.features import rank_features
from sheaflens.measures.audit.layer_map import layer_map
from sheaflens.measures.audit.nulls import Candidate, matched_nulls, spectrum_of
from sheaflens.measures.audit.search import search
from sheaflens.measures.nulls import study_keys
from sheaflens.objects.directions import Dictionary
from sheaflens.objects.subspace import Subspace
from sheaflens.results.answer import FEWEST_DRAWS
from sheaflens.results.details.audit import Setup
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.tasks import Position, TaskMetric, bind
from sheaflens.running.tasks.placing import Placed, place
from sheaflens.settings import Settings
from sheaflens.studies.audit.finding import FoundSubspace
from sheaflens.studies.audit.inputs import Layers, as_sites, as_task, check_count
from sheaflens.studies.audit.plan import Plan, Request, plan

UNRELATED_TEXTS = 16
NO_TWINS = (
    "The task has no twins, so the direction was ablated. If its file holds twins, name their "
    "column with --task-columns corrupt=COLUMN."
)


def audit(
    model: Model,
    direction: Any = "mean_difference",
    task: Task | Named | None = None,
    *,
    site: Site | int | str | None = None,
    layers: Layers = None,
    position: Position | None = None,
    metric: TaskMetric | None = None,
    rank: int | None = None,
    refit: Callable[..., Any] | str | None = None,
    n_prompts: int | None = None,
    n_nulls: int | None = None,
    evidence: bool = True,
    unrelated: Sequence[str] | None = None,
    seed: int = 0,
) -> Result:
    """Test whether a model uses a direction for a task.

    The direction's part of each prompt's activation is swapped for the twin's or, in a task without
    twins, for the mean. The share of the behaviour that this moves is ranked among those of
    matched directions, and of refits on shuffled labels.

    Args:
        model: what `load_model` returns.
        direction: a Subspace, a steering vector, an array, a file, or what `read_directions`
            returns. A method of `find_direction` is fitted here, on other prompts than test it.
        task: a Task, its file, or the name of a built-in one. The default is "agreement".
        site: a `Site` or a layer, for a direction that has none of its own.
        layers: "all", or a list of layers to choose from. The test allows for the choice. A
            `site` then gives the kind of site, as in `Site.mlp(0)`.
        position: a mark, "changed", "end", "all" or a token's index. The default is where the
            direction was found, or else "end".
        metric: "logit_difference", "probability_difference", "kl", "kl_difference", or a function
            from the next token's logits (rows, vocab) to one number a row. A function of two
            arguments also gets each row's `Prompt`.
        rank: how many directions a method fits.
        refit: the method that fitted a direction of your own, to add refits to its nulls.
        n_prompts: the most prompts to test on. The default is 200.
        n_nulls: the draws of each null. The default is 39, or 19 for DAS, layers and features.
        evidence: whether to add the ablation, the dose curve, side effects and the map of layers.
        unrelated: the texts on which side effects are measured. The default is a built-in sample.
        seed: seeds the split and every random draw.

    Returns:
        A Result with `answers["audit"]`, and figures such as "audit.recovered".

    Example:
        >>> result = audit(model, "probe", "agreement", site=4, position="subject")
        >>> result.answers["audit"].outcome
        'yes'
    """
    check_kind("model", model, Model, "what load_model returns")
    Settings(seed=seed)  # checks the seed's range
    if n_nulls is not None:
        check_count("n_nulls (--nulls)", n_nulls, FEWEST_DRAWS, 9999)
    if position is None:
        position = direction.recipe.position if isinstance(direction, FoundSubspace) else "end"
    whole, sites = as_task(model, task, n_prompts, seed), as_sites(model, site, layers)
    others = _unrelated(model, unrelated) if evidence else []
    every = isinstance(layers, str)
    asked = Request(
        model, whole, sites, every, position, metric, rank, refit, n_prompts, n_nulls, seed
    )
    planned, keys = plan(asked, direction), study_keys(seed)
    run = _features if isinstance(planned.candidates, Dictionary) else _candidates
    placed, chosen, tested = run(asked, planned, keys, evidence)
    parts = [_setup(asked, planned, placed, chosen), used("task", whole), planned.part, tested]
    if evidence:
        parts.append(Part(details={"audit_map": layer_map(placed, chosen.basis)}))
    if others:
        parts.append(side_effects(model, chosen.site, chosen.basis, others, keys[1]).part())
    return assemble("audit", model, *parts)


Keys = tuple[PRNGKeyArray, PRNGKeyArray]


def _placed(asked: Request, task: Task, sites: list[Site]) -> list[Placed]:
    return place(bind(asked.model, task, asked.metric), sites, [asked.position])


def _candidates(
    asked: Request, planned: Plan, keys: Keys, evidence: bool
) -> tuple[Placed, Candidate, Part]:
    def matched(one: Candidate, placed: Placed) -> Candidate:
        drawn = matched_nulls(one.basis, spectrum_of(placed), planned.draws, keys[0])
        return replace(one, nulls={**one.nulls, **drawn})

    candidates, parts = planned.candidates, planned.parts
    assert isinstance(candidates, list)
    sites = [one.site for one in candidates]
    testing, best, settled, choice = _placed(asked, parts.test, sites), 0, None, Part()
    if parts.choose and len(candidates) > 1:
        choosing = _placed(asked, parts.choose, sites)
        # One null must go through the whole search. Refits do, where there are any.
        if not candidates[0].nulls:
            candidates = list(map(matched, candidates, choosing))
        searched = search(candidates, choosing, testing)
        best, settled, choice = searched.best, searched.tests, searched.part()
    chosen, placed = candidates[best], testing[best]
    if "norm_matched" not in chosen.nulls:
        chosen = matched(chosen, placed)
    examined = examine(placed, chosen, keys[1], settled=settled, with_evidence=evidence)
    return placed, chosen, Part.join(examined.part(), choice)


def _features(
    asked: Request, planned: Plan, keys: Keys, evidence: bool
) -> tuple[Placed, Candidate, Part]:
    many, parts = planned.candidates, planned.parts
    assert isinstance(many, Dictionary)
    (placed,) = _placed(asked, parts.test, [many.site])
    choosing = _placed(asked, parts.choose, [many.site])[0] if parts.choose else None
    directions = jnp.asarray(many.directions)
    ranked = rank_features(directions, many.names, placed, choosing, planned.draws, keys)
    best, tests = ranked.candidates[ranked.best], ranked.tests[ranked.best]
    examined = examine(placed, best, keys[1], settled=tests, with_evidence=evidence)
    return placed, best, Part.join(examined.part(), ranked.part(examined.doubt))


def _unrelated(model: Model, texts: Sequence[str] | None) -> list[Tokens]:
    if texts is not None:
        return tokenize(model, texts)
    sample = read_pairs()
    try:
        return tokenize(model, [a for a, _ in sample[:: len(sample) // UNRELATED_TEXTS]])
    except ValueError:  # a toy model that cannot read them has no unrelated text
        return []


def _setup(asked: Request, planned: Plan, placed: Placed, chosen: Candidate) -> Part:
    task, (fit, choose, _) = placed.bound.task, planned.parts
    grouped = len({prompt.group for prompt in task.prompts}) > 1
    setup = Setup(
        direction=chosen.name,
        found_by=planned.found_by,
        rank=chosen.basis.shape[1],
        site=chosen.site.words,
        position=str(asked.position),
        edit="interchange" if task.has_twins else "ablation",
        metric=placed.bound.metric_name,
        units=f"{len(set(task.units))} "
        + ("groups" if grouped else "sets of prompts that share no text"),
        n_fit=len(fit or ()),
        n_choose=len(choose or ()),
        n_test=len(task),
    )
    settings = {
        "task": task.name,
        "site": str(chosen.site),
        "layer": chosen.site.block if chosen.site.kind == "residual" else None,
        "position": asked.position,
        "metric": setup.metric,
        "prompts": len(task),
        "nulls": planned.draws,
        "seed": asked.seed,
    }
    direction = Subspace(chosen.basis, chosen.site, chosen.name)
    return Part(
        details={"audit": setup},
        notes=[*task.notes, *[NO_TWINS] * (not task.has_twins)],
        settings=settings,
        artifacts={"direction": direction},
    )
