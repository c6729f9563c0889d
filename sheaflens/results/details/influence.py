"""Which targets were ablated where, and against which controls."""

from dataclasses import dataclass

TARGETS = {"h0": "H⁰", "h1": "H¹", "coordinates": "the top coordinates"}
REFITS = "scrambled"
NULLS = {
    "variance_matched": "subspaces that hold as much variance",
    "norm_matched": "random pushes of the same size",
    "random": "random subspaces",
    "next_coordinates": "the next coordinates",
    REFITS: "refits on scrambled pairs",
}


@dataclass(frozen=True)
class Ablated:
    """One site's tests. A figure's name is `prefix`, then a target and a family of controls."""

    prefix: str
    layer: int
    controls: dict[str, list[str]]  # the families, by target
