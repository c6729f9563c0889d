"""Run a task on a model, clean or under edits, and give its metric for each prompt."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from jaxtyping import Float
from torch import Tensor

from frontend_torch import Job, Metric, Model, Runner, Tokens
from frontend_torch.answers import Answers, Scorer, on_logits, toward
from frontend_torch.places import ReadingRunner
from sheaflens.circuits.task import Task
from sheaflens.errors import InputError, check_choice, check_kind
from sheaflens.running.tasks.encoding import Position, Row, encode

T = TypeVar("T")
# A name, or a function from logits (rows, vocab), and each row's Prompt if it takes a second
# argument, to one number a row. More of the behaviour is a larger number.
TaskMetric = str | Callable[..., Any]

METRICS = ("logit_difference", "probability_difference", "kl", "kl_difference")


def bind(model: Model, task: Task, metric: TaskMetric | None = None) -> BoundTask:
    """Find a task's tokens in a model. No prompt is run.

    The default metric is the task's own, or the logit difference. Without wrong answers it is the
    right answers' probability, and without any answers, `kl_difference`.
    """
    check_kind("model", model, Model, "what load_model returns")
    first = task.prompts[0]
    if metric is None:
        answered = "logit_difference" if first.wrong else "probability_difference"
        unanswered = "kl_difference" if task.has_twins else "kl"
        metric = task.metric or (answered if first.answers else unanswered)
    if not callable(metric):
        check_choice("metric", metric, METRICS)
        needs = dict(zip(METRICS, ("wrong", "answers", "text", "corrupt"), strict=True))[metric]
        if not getattr(first, needs):
            raise task.error(f"the metric {metric} needs the column {needs}; add it.")
    rows = encode(model, task)
    told = [
        i
        for i, row in enumerate(rows)
        if (bool(row.right), bool(row.wrong)) == (bool(first.answers), bool(first.wrong))
    ]
    why = f"whose right and wrong answers are the same tokens in {model.name}"
    if not told:
        raise task.error(f"it has only prompts {why}; give other answers.")
    note = f"Left out {len(rows) - len(told):,} prompts {why}." if len(told) < len(rows) else None
    return BoundTask(model, task.take(told, note), [rows[i] for i in told], metric)


@dataclass(frozen=True, eq=False)
class BoundTask:
    """A task in a model's tokens.

    The model runs *rows*. A prompt has one row, or several if its answers part before their last
    token. Tokens, columns and interventions are by row, and values of the metric by prompt.
    """

    model: Model
    task: Task
    encoded: Sequence[Row]
    metric: TaskMetric

    def __len__(self) -> int:
        return len(self.task)

    @property
    def metric_name(self) -> str:
        name = getattr(self.metric, "__name__", "a function")
        return self.metric if isinstance(self.metric, str) else name

    @cached_property
    def answers(self) -> Answers:
        return Answers([row.right for row in self.encoded], [row.wrong for row in self.encoded])

    @cached_property
    def owners(self) -> list[int]:
        """Each row's prompt."""
        return [prompt for prompt, _ in self.answers.rows]

    @cached_property
    def tokens(self) -> list[Tokens]:
        return [self.encoded[i].prompt.tokens + tail for i, tail in self.answers.rows]

    @cached_property
    def ends(self) -> list[int]:
        """The prompt's last column in each row."""
        return [len(self.encoded[i].prompt.tokens) - 1 for i in self.owners]

    @cached_property
    def twins(self) -> BoundTask:
        """The twins in the prompts' places, row for row, scored on the prompts' answers."""
        if not self.task.has_twins:
            raise self.task.error("it has no twins; add a corrupt column.")
        swapped = [row._replace(prompt=row.twin, twin=row.prompt) for row in self.encoded]  # type: ignore[arg-type]
        twins = replace(self, encoded=swapped)
        if self.metric in ("kl", "kl_difference"):  # they too are measured from the prompts
            vars(twins)["_references"] = self._references
        return twins

    @cached_property
    def aligned(self) -> list[list[int]]:
        """For each token of each row, the column that stands for it in the twin's row."""
        heads = [row.aligned for row in self.encoded]
        return [
            [*heads[i], *range(heads[i][-1] + 1, heads[i][-1] + 1 + len(tail))]
            for i, tail in self.answers.rows
        ]

    def columns(self, position: Position) -> list[list[int]]:
        """Each row's columns at a mark, "changed", "end", "all" or an index (the BOS is 0)."""
        if isinstance(position, str) and position == "all":
            return [list(range(len(row))) for row in self.tokens]
        return self.by_row([[row.column(position)[0]] for row in self.encoded])

    def twin_columns(self, position: Position) -> list[list[int]]:
        """The twin's column for each of those."""
        if isinstance(position, str) and position == "all":
            return self.aligned
        return self.by_row([[row.column(position)[1]] for row in self.encoded])

    def by_row(self, values: Sequence[T]) -> list[T]:
        """From one value a prompt to one a row."""
        return [values[i] for i in self.owners]

    def take(self, prompts: Sequence[int]) -> BoundTask:
        encoded = [self.encoded[i] for i in prompts]
        return replace(self, task=self.task.take(prompts), encoded=encoded)

    @cached_property
    def scorer(self) -> Scorer:
        """The metric of the rows, and how those make the prompts'. Both are differentiable."""
        answers, metric = self.answers, self.metric
        if callable(metric):
            return answers.next_token(self.ends, on_logits(self._own(metric)))
        if metric == "logit_difference":
            return answers.logit_difference(self.ends)
        if metric == "probability_difference":
            return answers.probability_difference(self.ends)
        return answers.next_token(self.ends, toward(*self._references))

    @cached_property
    def runner(self) -> ReadingRunner:
        return ReadingRunner(self.model, self.tokens)

    def measure(
        self, jobs: Sequence[Job], *, runner: Runner | None = None, **options: Any
    ) -> list[Float[Tensor, "prompts edits"]]:
        """The metric under each job's edits. The options are those of `Runner.measure`."""
        found = (runner or self.runner).measure(jobs, self.scorer.metric, **options)
        return list(map(self.scorer.combine, found))

    @cached_property
    def clean(self) -> Float[np.ndarray, " prompts"]:
        """The metric with no edit."""
        return self.measure([[]], title="Running the task")[0][:, 0].cpu().numpy()

    @property
    def corrupt(self) -> Float[np.ndarray, " prompts"]:
        """The metric on the twins."""
        return self.twins.clean

    @cached_property
    def _references(self) -> list[Float[Tensor, "prompts vocab"]]:
        """The next token's log-probabilities, which the KL metrics measure from."""
        sides = [[row.prompt.tokens for row in self.encoded]]
        if self.metric == "kl_difference":
            sides.append([(row.twin or row.prompt).tokens for row in self.encoded])
        found = []
        for rows in sides:
            whole = Metric(lambda out: out.logits.log_softmax(-1), [[len(r) - 1] for r in rows])
            found.append(Runner(self.model, rows).measure([[]], whole)[0][:, 0])
        return found

    def _own(self, function: Callable[..., Any]) -> Callable[[Tensor, list[int]], Any]:
        try:
            inspect.signature(function).bind(None)
        except TypeError:
            return lambda logits, rows: function(logits, [self.task.prompts[i] for i in rows])
        except ValueError as error:
            raise InputError("Give the metric as a Python function of the logits.") from error
        return lambda logits, rows: function(logits)
