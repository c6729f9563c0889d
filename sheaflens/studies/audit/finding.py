"""Fit a direction to a task."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from frontend_torch import Model, Site, as_site
from sheaflens.circuits.documents import Named
from sheaflens.circuits.task import Task
from sheaflens.errors import InputError
from sheaflens.objects.subspace import Subspace
from sheaflens.running.directions import Method
from sheaflens.running.tasks import Position, TaskMetric, bind
from sheaflens.running.tasks.placing import Bases, place
from sheaflens.settings import Settings
from sheaflens.studies.audit.inputs import as_sites, as_task

MOST_FITTED = 1000


class Recipe(NamedTuple):
    """All that it takes to fit a direction again."""

    method: Method
    task: Task
    position: Position
    metric: TaskMetric | None
    seed: int

    def fit(self, model: Model, sites: list[Site], refits: int) -> list[Bases]:
        """At each site, the direction and then its refits on shuffled labels."""
        self.method.check(self.task)
        bound = bind(model, self.task, self.metric)
        cells = place(
            bound, sites, [self.position], twins=self.method.by_twins(self.task), edits=False
        )
        return [self.method.fit(cell, refits, self.seed) for cell in cells]


class FoundSubspace(Subspace):
    """A Subspace that knows its recipe, so that an audit can refit it and avoid its prompts."""

    recipe: Recipe


def found(bases: Bases, site: Site, recipe: Recipe) -> FoundSubspace:
    if not np.isfinite(basis := np.asarray(bases[0])).all() or not basis.any():
        raise InputError(
            f"At {site.words} and position {recipe.position}, the prompts' activations do not "
            "differ, so there is no direction: choose a later position or layer."
        )
    subspace = FoundSubspace(basis, site, recipe.method.name)
    vars(subspace)["recipe"] = recipe
    return subspace


def find_direction(
    model: Model,
    task: Task | Named | None = None,
    site: Site | int | str | None = None,
    *,
    method: str | Callable[..., Any] = "mean_difference",
    position: Position = "end",
    rank: int | None = None,
    metric: TaskMetric | None = None,
    n_prompts: int | None = None,
    seed: int = 0,
) -> Subspace:
    """Fit a direction, or a subspace, that carries what a task's prompts differ in.

    Args:
        model: what `load_model` returns.
        task: a Task, its file, or the name of a built-in one. The default is "agreement".
        site: a `Site`, or a layer of the residual stream. The default is two thirds of the way up.
        method: "mean_difference" or "probe" tell the task's classes apart or, if it has none, its
            prompts from their twins. With two classes, the direction points to the one whose
            label sorts last. "das" trains the interchange itself. A function gets the activations
            (n, d) and the labels (n,), and returns (d,) or (d, m).
        position: a mark, "changed", "end", "all" or a token's index.
        rank: how many directions. The default is 1 for DAS, and else one less than the classes.
        metric: what DAS moves; see `audit`.
        n_prompts: the most prompts to fit on. The default is 1,000.
        seed: seeds the choice of prompts.

    Returns:
        A Subspace. `audit` never tests it on the prompts that fitted it.

    Example:
        >>> u = find_direction(model, "agreement", Site.residual(4), position="subject")
    """
    Settings(seed=seed)  # checks the seed's range
    (where,) = as_sites(model, site) or [as_site(model, None)]
    sample = as_task(model, task, n_prompts, seed).sample(n_prompts or MOST_FITTED, seed)
    recipe = Recipe(Method(method, rank), sample, position, metric, seed)
    return found(recipe.fit(model, [where], 0)[0], where, recipe)
