"""From what the user gave to the candidates that an audit runs, and the prompts for each step."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from frontend_torch import Model, Site, as_site
from sheaflens.circuits.task import Task
from sheaflens.errors import InputError
from sheaflens.measures.audit.features import MOST_TESTED
from sheaflens.measures.audit.nulls import Candidate, refit_null
from sheaflens.objects.directions import Dictionary, Directions
from sheaflens.results.answer import FEWEST_DRAWS
from sheaflens.results.part import Part
from sheaflens.running.directions import METHODS, Method
from sheaflens.running.tasks import Position, TaskMetric
from sheaflens.storage.directions import read_directions
from sheaflens.studies.audit.finding import FoundSubspace, Recipe, found
from sheaflens.studies.audit.inputs import CHOOSE_PROMPTS, FEWEST_TESTED, Parts, divided

DRAWS = 39
SCREEN_PROMPTS = 100


@dataclass(frozen=True)
class Request:
    """An audit's checked arguments. `every` says that `sites` are all the layers."""

    model: Model
    task: Task
    sites: list[Site]
    every: bool
    position: Position
    metric: TaskMetric | None
    rank: int | None
    refit: Callable[..., Any] | str | None
    n_prompts: int | None
    n_nulls: int | None
    seed: int

    def parts(self, task: Task, *, fit: bool, choose: int) -> Parts:
        return divided(task, fit=fit, choose=choose, n_prompts=self.n_prompts, seed=self.seed)

    def draws(self, costly: bool) -> int:
        return self.n_nulls or (FEWEST_DRAWS if costly else DRAWS)


@dataclass(frozen=True)
class Plan:
    """One candidate for each site, or else many features. `part` says where they came from."""

    candidates: list[Candidate] | Dictionary
    parts: Parts
    draws: int
    found_by: str = ""
    part: Part = Part()  # noqa: RUF009


def plan(asked: Request, direction: Any) -> Plan:
    named = isinstance(direction, str) and direction in METHODS
    if named or (callable(direction) and not hasattr(direction, "shape")):
        return _fitted(asked, Method(direction, asked.rank))
    if asked.rank is not None:
        raise InputError("rank (--rank) is for a direction that is fitted here: leave it out.")
    if isinstance(direction, FoundSubspace) and asked.sites in ([], [direction.site]):
        return _found_before(asked, direction)
    is_path = isinstance(direction, str | os.PathLike)
    return _brought(asked, read_directions(direction) if is_path else Directions.of(direction))


def _fitted(asked: Request, method: Method) -> Plan:
    sites = asked.sites or [as_site(asked.model, None)]
    method.check(asked.task)
    parts = asked.parts(asked.task, fit=True, choose=CHOOSE_PROMPTS * (len(sites) > 1))
    draws = asked.draws(len(sites) > 1 or method.how == "das")
    assert parts.fit is not None
    recipe = Recipe(method, parts.fit, asked.position, asked.metric, asked.seed)
    fits = dict(zip(sites, recipe.fit(asked.model, sites, draws), strict=True))
    # At the embedding of a token that all prompts share, there is nothing to fit.
    usable = [site for site in sites if np.asarray(fits[site][0]).any()] or sites
    bases = {site: found(fits[site], site, recipe).basis for site in usable}
    candidates = [
        Candidate(method.finding, site, basis, refit_null(basis, fits[site][1:]))
        for site, basis in bases.items()
    ]
    return Plan(candidates, parts, draws, method.words, _on_twins(method, parts.fit))


def _found_before(asked: Request, direction: FoundSubspace) -> Plan:
    recipe, site = direction.recipe, direction.site_in(asked.model)
    seen = {text for prompt in recipe.task.prompts for text in prompt.texts}
    if sum(seen.isdisjoint(prompt.texts) for prompt in asked.task.prompts) < FEWEST_TESTED:
        again = _fitted(replace(asked, sites=[site], position=recipe.position), recipe.method)
        note = (
            "The direction was fitted on this task's own prompts, which cannot also test it. Its "
            "method was run again on half of them, and that direction was tested on the rest."
        )
        return replace(again, part=Part.join(again.part, Part(notes=[note])))
    unseen = asked.task.without(seen, "were used to fit the direction")
    parts = asked.parts(unseen, fit=False, choose=0)._replace(fit=recipe.task)
    draws, words = asked.draws(recipe.method.how == "das"), recipe.method.words
    nulls = refit_null(direction.basis, recipe.fit(asked.model, [site], draws)[0][1:])
    candidate = Candidate(recipe.method.finding, site, direction.basis, nulls)
    return Plan([candidate], parts, draws, words, _on_twins(recipe.method, recipe.task))


def _brought(asked: Request, directions: Directions) -> Plan:
    given = directions.at(asked.model, asked.sites, every=asked.every)
    notes = ["The direction was brought in: its test holds only if these prompts did not fit it."]
    part = Part(
        notes=notes, data={"direction": {"name": directions.name, "sha256": directions.sha256}}
    )
    if isinstance(given, Dictionary):
        if asked.refit:
            raise InputError("refit is for one direction, and this is many features: leave it out.")
        notes += [f"Left out {given.zeros:,} features that are zero."] * (given.zeros > 0)
        choose = SCREEN_PROMPTS * (len(given.names) > MOST_TESTED)
        return Plan(
            given, asked.parts(asked.task, fit=False, choose=choose), asked.draws(True), part=part
        )
    if len(given) < len(asked.sites):
        notes.append(
            f"{directions.name} has a direction for {len(given)} of the {len(asked.sites)} layers."
        )
    parts = asked.parts(asked.task, fit=bool(asked.refit), choose=CHOOSE_PROMPTS * (len(given) > 1))
    draws = asked.draws(len(given) > 1)
    candidates = [Candidate(one.name, one.site, one.basis) for one in given]
    if asked.refit and parts.fit:
        method = Method(asked.refit, given[0].rank)
        recipe = Recipe(method, parts.fit, asked.position, asked.metric, asked.seed)
        fits = recipe.fit(asked.model, [one.site for one in given], draws)
        if any(fit.shape[1:] != one.basis.shape for fit, one in zip(fits, given, strict=True)):
            raise InputError(f"refit must give the direction's shape, {given[0].basis.shape}.")
        candidates = [
            replace(one, nulls=refit_null(one.basis, fit[1:]))
            for one, fit in zip(candidates, fits, strict=True)
        ]
    return Plan(candidates, parts, draws, part=part)


def _on_twins(method: Method, task: Task) -> Part:
    note = (
        f"{task.name} has no classes, so the fit told its prompts from their twins. If the twins "
        "change them in opposite ways, add a label column, or use das."
    )
    return Part(notes=[note] * (method.by_twins(task) and method.how != "das"))
