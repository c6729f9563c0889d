"""What the spectrum's plot needs."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class SpectrumDetails:
    """Eigenvalues in ascending order, with the ends of their intervals if there are any."""

    eigenvalues: list[float | None]
    low: list[float | None] = field(default_factory=list)
    high: list[float | None] = field(default_factory=list)
