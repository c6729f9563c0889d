"""The overlaps of fits on disjoint sets of pairs."""

from dataclasses import dataclass, field

from sheaflens.results.figure import Figure

ENDS = {"h0": "H⁰", "h1": "H¹"}
STABLE = 0.5  # below this overlap, a subspace is mostly its sample's own


@dataclass(frozen=True)
class SizeCell:
    pairs: int
    k: int
    m: int
    gap: float | None
    h0: Figure
    h1: Figure


@dataclass(frozen=True)
class StabilityDetails:
    """`pairs` is the size of each set. `overlaps` has a row for H⁰ and one for H¹."""

    pairs: int
    k: int
    m: int
    overlaps: list[list[float | None]]
    grid: list[SizeCell] = field(default_factory=list)
    scrambled: bool = False  # whether the figures' null is scrambled pairs, or only m/d
