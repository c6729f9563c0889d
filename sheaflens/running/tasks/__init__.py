"""A task on one model: its tokens, its positions, and its metric under any edits."""

from sheaflens.running.tasks.binding import METRICS, BoundTask, TaskMetric, bind
from sheaflens.running.tasks.encoding import Position

__all__ = ["METRICS", "BoundTask", "Position", "TaskMetric", "bind"]
