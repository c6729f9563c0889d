"""A task: prompts with their twins, answers, labels and marks. Audit, locate and lens share it."""

from sheaflens.circuits.task.classes import FEWEST_PROMPTS, FEWEST_SYMMETRY, MOST_PROMPTS
from sheaflens.circuits.task.prompt import Prompt
from sheaflens.circuits.task.reading import read_task
from sheaflens.circuits.task.whole import Task

__all__ = ["FEWEST_PROMPTS", "FEWEST_SYMMETRY", "MOST_PROMPTS", "Prompt", "Task", "read_task"]
