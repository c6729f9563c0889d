"""What the criteria, their figures and their nulls are called, and where a result has them."""

from collections import Counter
from typing import TypeVar

import msgspec

from sheaflens.results.details.lens import CircuitDetail, Decision, NullDetail
from sheaflens.results.result import Result

T = TypeVar("T")

CRITERIA = {
    "c10": "curvature",
    "m10": "edge agreement",
    "c11": "class angles",
    "m11": "stability",
    "m12": "across models",
    "c13": "symmetry",
}
FIGURES = {
    "c10.r2": "R² of the label",
    "c10.anisotropy": "anisotropy",
    "m10.mean": "mean consistency",
    "m10.weakest": "weakest edge",
    "c11.angle": "mean angle (°)",
    "c11.ratio": "angle ÷ spread",
    "m11.ratio": "W₁ ratio",
    "m11.centred": "centred W₁ ratio",
    "m12.ratio": "GH ÷ diameter",
    "m12.distortion": "RMS distortion",
    "c13.worst": "worst generator",
    "c13.group": "group RMS error",
}
NULLS = {"non_edges": "graphs of non-edges", "compared_circuits": "second model's random circuits"}


def figure_name(code: str, figure: str) -> str:
    return FIGURES.get(f"{code}.{figure}", figure.replace("condition", "W₁ to condition "))


def null_name(null: NullDetail) -> str:
    return NULLS.get(null.against, null.against.replace("_", " "))


def decisions(result: Result) -> dict[str, Decision]:
    return result.detail("criteria", dict[str, Decision]) or {}


def evidence(result: Result, code: str, kind: type[T]) -> T:
    return msgspec.convert(result.details["criteria"][code], kind)


def circuit(result: Result, role: str = "circuit") -> CircuitDetail:
    return msgspec.convert(result.details[role], CircuitDetail)


def site_names(result: Result) -> list[str]:
    """A position is added only to tell two sites apart."""
    sites = circuit(result).sites
    uses = Counter(site.name for site in sites)
    return [site.name + f"@{site.position}" * (uses[site.name] > 1) for site in sites]
