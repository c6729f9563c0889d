"""Whether the model uses a direction at a cell's layer for a task."""

from typing import Any

from frontend_torch import Model
from sheaflens.circuits.documents import built_in
from sheaflens.circuits.task import agreement, read_task
from sheaflens.errors import check_choice
from sheaflens.results.part import Part
from sheaflens.running.directions import METHODS
from sheaflens.studies.audit import audit
from sheaflens.studies.sweep.config import SweepConfig
from sheaflens.studies.sweep.measures import Fitted


def read(config: SweepConfig) -> Any:
    check_choice("direction", config.direction, (*METHODS, "h0", "h1"))
    if agreement.is_named(config.task) or built_in(config.task):
        return config.task
    return read_task(str(config.task), encoding=config.encoding)


def measure(model: Model, cell: Fitted, config: SweepConfig, task: Any) -> Part:
    """A method finds its direction anew in each cell. "h0" and "h1" are the cell's own."""
    own = config.direction in ("h0", "h1")
    found = audit(
        model,
        cell.dec.subspace(config.direction) if own else config.direction,
        task,
        site=None if own else cell.dec.layer,
        position=config.position,
        n_prompts=config.texts,
        n_nulls=config.controls,
        evidence=False,
        seed=cell.settings.seed,
    )
    return Part(found.summary, found.answers)
