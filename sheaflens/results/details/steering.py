"""What the steering reports draw, beside the named figures."""

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Variant:
    """One row of a comparison. `part` is "main", "sweep" or "grid"."""

    name: str
    method: str
    restriction: str
    alpha: float
    part: str


@dataclass(frozen=True)
class Fragility:
    """Which variants lose the `known` facts, and which do better than the random push."""

    verdict: Literal["undecided", "robust", "fragile", "collapsed"]
    known: int
    collapsed: tuple[str, ...]
    spared: tuple[str, ...]


@dataclass(frozen=True)
class Compared:
    """The topic "steering". Prompts without answers give no fragility."""

    variants: tuple[Variant, ...]
    fragility: Fragility | None = None


@dataclass(frozen=True)
class Continuations:
    """The topic "continuations": each variant's texts, of which the report shows `shown`."""

    prompts: tuple[str, ...]
    texts: dict[str, tuple[str, ...]]
    answers: tuple[str, ...] = ()
    shown: tuple[str, ...] = ()


@dataclass(frozen=True)
class TraitScores:
    """The topic "trait": each variant's score on each prompt, and what gave the scores."""

    scorer: str
    scores: dict[str, tuple[float, ...]] = field(default_factory=dict)


@dataclass(frozen=True)
class Screened:
    """A layer, and how much likelier its vector makes the target texts at a common KL."""

    place: str
    alpha: float
    preference: float | None
    kept: bool


@dataclass(frozen=True)
class Point:
    """One strength at one layer, on the choosing prompts. Past the KL budget it is not tried."""

    place: str
    alpha: float
    kl: float
    gain: float | None
    known_kept: float | None
    within: bool


@dataclass(frozen=True)
class SearchedPoints:
    """The topic "search". `chosen` is an index of `points`, if any lay within the budget."""

    screened: tuple[Screened, ...]
    points: tuple[Point, ...]
    chosen: int | None
