"""How the map was chosen."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Candidate:
    """A map and k, with its easy accuracy on the validation facts."""

    restriction: str
    k: int
    easy: float
