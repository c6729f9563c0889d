"""The options that say how to read and score a task, which `lens` and `locate` share."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from sheaflens.cli.options import RENAMES, Encoding, option
from sheaflens.errors import InputError

if TYPE_CHECKING:
    from sheaflens.circuits import Task

NAMED = "NAME|FILE"
MetricName = Literal["logit_difference", "probability_difference", "kl", "kl_difference"]


@dataclass(frozen=True)
class TaskOptions:
    task_columns: Annotated[
        str | None, option("Task", "The file's columns, as in prompt=sentence.", metavar=RENAMES)
    ] = None
    encoding: Encoding = None
    chat: Annotated[bool, option("Task", "Each prompt is a user's turn in a chat.", "--chat")] = (
        False
    )
    metric: Annotated[
        MetricName | None, option("Task", "What patching measures. Default: the task's own.")
    ] = None

    def read(self, task: str | None, named: bool) -> Task | str | None:
        """The task in a file, or else the name as it is."""
        from sheaflens.circuits import read_task

        if task and not named:
            return read_task(
                task, columns=self.task_columns, chat=self.chat, encoding=self.encoding
            )
        if self.task_columns or self.chat or self.encoding:
            raise InputError(
                "--task-columns, --encoding and --chat are for a file: give one with --task."
            )
        return task
