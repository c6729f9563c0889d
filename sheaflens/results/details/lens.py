"""What the lens stores: the circuit, and each criterion's outcome and evidence."""

from dataclasses import dataclass
from typing import Literal

State = Literal["met", "missed", "open"]
Verdict = Literal["pass", "fail", "inconclusive", "skipped"]
Numbers = list[float | None]  # None stands for inf or NaN

# Summaries and details file each criterion under the number that the source gives it.
CODES = {
    "curvature": "c10",
    "agreement": "m10",
    "angles": "c11",
    "stability": "m11",
    "across_models": "m12",
    "symmetry": "c13",
}


@dataclass(frozen=True)
class MemberDetail:
    """`head` is None for an MLP."""

    layer: int
    head: int | None
    mark: str
    offset: int
    role: str
    copies: bool
    name: str
    position: str
    everywhere: bool = False


@dataclass(frozen=True)
class CircuitDetail:
    name: str
    sites: list[MemberDetail]
    edges: list[tuple[int, int]]
    wires: tuple[str, ...] = ()


@dataclass(frozen=True)
class ThresholdDetail:
    figure: str
    relation: str
    bound: float
    state: State


@dataclass(frozen=True)
class NullDetail:
    figure: str
    against: str
    gates: bool
    state: State
    median: float | None
    draws: Numbers


@dataclass(frozen=True)
class Decision:
    """What every criterion stores. The fields of its evidence, below, lie beside these."""

    outcome: Verdict
    reason: str
    thresholds: list[ThresholdDetail]
    nulls: list[NullDetail]


@dataclass(frozen=True)
class Curvature:
    eigenvalues: Numbers
    axis_r2: Numbers
    axis_shares: list[Numbers]
    eccentricities: Numbers


@dataclass(frozen=True)
class Agreement:
    edges: list[Numbers]  # each edge's value, low and high


@dataclass(frozen=True)
class Angles:
    pairs: list[tuple[str, str]]
    angles: list[list[float]]
    spreads: dict[str, float]


@dataclass(frozen=True)
class Stability:
    conditions: list[str]


@dataclass(frozen=True)
class AcrossModels:
    correspondence: list[tuple[int, int]]
    unit_correspondence: list[tuple[int, int]]


@dataclass(frozen=True)
class HeadSymmetry:
    name: str
    tested: bool
    swap: float | None
    cycle: float | None
    group: float | None
    trace: float | None


@dataclass(frozen=True)
class Symmetry:
    heads: list[HeadSymmetry]
    words: list[str]


Evidence = Curvature | Agreement | Angles | Stability | AcrossModels | Symmetry


@dataclass(frozen=True)
class Pattern:
    """The outcomes that a conclusion needs, by code."""

    needs: dict[str, str]
    supports: str
    leaves_open: str


@dataclass(frozen=True)
class Sensitivity:
    """Each member's own sensitivity, in the circuit's order."""

    members: Numbers
