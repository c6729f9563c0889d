"""What a reproduction stores beside its figures: the paper's own, and each step's details."""

from dataclasses import dataclass
from typing import Any

# A value; a value with its 95% interval; or words, for a bound or a range.
Cited = float | list[float] | str


@dataclass(frozen=True)
class Published:
    """The paper's figures by place and key: `every` for all its models, `figures` for `model`."""

    citation: str
    model: str | None
    conflicts: list[list[str]]
    sizes: dict[str, str]
    every: dict[str, dict[str, Cited]]
    figures: dict[str, dict[str, Cited]]


@dataclass(frozen=True)
class StepDetails:
    """`topic` starts the step's figures' names in its own study, whose report reads the rest."""

    topic: str
    settings: dict[str, Any]
    details: dict[str, Any]
