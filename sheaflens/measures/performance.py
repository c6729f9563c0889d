"""Does the model do the task, and does the twin change what it does?"""

from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from core_jax import bootstrap_mean, bootstrap_ratio, proportion
from frontend_torch import Site
from sheaflens.circuits.task import Task
from sheaflens.results.answer import LARGE_SHARE
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.tasks import BoundTask

LEAST_ACCURACY = 0.6
LEAST_PROBABILITY = 0.1  # of the right answer, in a task with no wrong ones


@dataclass(frozen=True)
class Performance:
    """`clean` and `corrupt` are each prompt's metric. `doubt` is a sentence on why no edit can be
    judged on this task, if none can."""

    figures: dict[str, Figure]
    clean: Float[np.ndarray, " prompts"]
    corrupt: Float[np.ndarray, " prompts"] | None
    doubt: str | None

    def part(self, prefix: str = "task") -> Part:
        return Part({f"{prefix}.{name}": figure for name, figure in self.figures.items()})


def performance(bound: BoundTask, key: PRNGKeyArray) -> Performance:
    """The metric on the prompts and the twins, and how often the answers are right."""
    if bound.task.has_answers and not bound.runner.streams:  # one pass then serves both metrics
        bound.runner.read(
            [Site.residual(bound.model.n_layers)], [[]] * len(bound.tokens), keep=False
        )
    task, clean = bound.task, bound.clean
    figures = _answers(bound, key) if task.has_answers else {}
    figures["clean"] = mean_over(task, clean, key)
    corrupt = bound.corrupt if task.has_twins else None
    if corrupt is not None:
        figures["corrupt"] = mean_over(task, corrupt, key)
        figures["gap"] = mean_over(task, clean - corrupt, key, null=0)
    return Performance(figures, clean, corrupt, _doubt(bound, figures))


def mean_over(
    task: Task, values: ArrayLike, key: PRNGKeyArray, null: float | None = None
) -> Figure:
    """A mean over the prompts, with an interval that resamples the task's units."""
    values, units = np.asarray(values), task.units
    if len(set(units)) < 2:
        return Figure.of(values.mean(), null)
    alone = len(set(units)) == len(units)
    # Where all agree, resampling would give an interval of no width.
    if values.dtype == bool and (alone or values.min() == values.max()):
        return Figure.of(proportion(values[: len(set(units))]), null)
    values = values.astype(np.float32)
    if alone:
        return Figure.of(bootstrap_mean(values, key=key), null)
    return replace(share_over(task, values, np.ones_like(values), key), null=null)


def share_over(task: Task, part: ArrayLike, whole: ArrayLike, key: PRNGKeyArray) -> Figure:
    """A ratio of means over the prompts, with such an interval."""
    part, whole, units = np.asarray(part), np.asarray(whole), np.array(task.units)
    if not whole.mean():
        return Figure(None)
    if len(set(units)) < 2:
        return Figure.of(part.mean() / whole.mean())
    return Figure.of(bootstrap_ratio(part, whole, key=key, clusters=units))


def _answers(bound: BoundTask, key: PRNGKeyArray) -> dict[str, Figure]:
    task, (metric, combine) = bound.task, bound.answers.accuracy(bound.ends)
    values = combine(bound.runner.measure([[]], metric, title="Scoring answers")[0])
    right, wrong, greedy = values[:, 0].cpu().numpy().T
    figures = {
        "top1": mean_over(task, greedy > 0, key),
        "probability": mean_over(task, np.exp(right), key),
    }
    if task.prompts[0].wrong:
        figures["accuracy"] = mean_over(task, right > wrong, key, null=0.5)
        figures["logit_difference"] = mean_over(task, right - wrong, key, null=0)
    return figures


def _doubt(bound: BoundTask, figures: dict[str, Figure]) -> str | None:
    value = {name: figure.value or 0.0 for name, figure in figures.items()}
    fails = "The model does not do the task:"
    # A user's metric says what the behaviour is, whatever the answers are.
    if not callable(bound.metric):
        if "accuracy" in value:
            if value["accuracy"] < LEAST_ACCURACY or (figures["logit_difference"].low or 0) <= 0:
                return f"{fails} it prefers the right answer on {value['accuracy']:.0%} of prompts."
        elif "top1" in value and max(value["top1"], value["probability"]) < LEAST_PROBABILITY:
            return f"{fails} it gives the right answer a probability of {value['probability']:.1%}."
    if (gap := figures.get("gap")) is None:
        return None
    low, high = gap.low or 0, gap.high or 0
    clear = low > 0 or (high < 0 and callable(bound.metric))
    if not clear or (
        abs(value["gap"]) < LARGE_SHARE * abs(value["clean"]) and not callable(bound.metric)
    ):
        return (
            f"The twins do not change the behaviour: the metric is {value['clean']:.3g} on the "
            f"prompts and {value['corrupt']:.3g} on their twins."
        )
    return None
