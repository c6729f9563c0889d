"""What the criteria, their figures and their nulls are called."""

from collections import Counter
from typing import Any

from sheaflens.results.result import Result

CRITERIA = {
    "c10": "C10 curvature",
    "m10": "M10 transport",
    "c11": "C11 angles",
    "m11": "M11 stability",
    "m12": "M12 across models",
    "c13": "C13 symmetry",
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


def null_name(null: dict[str, Any]) -> str:
    return NULLS.get(null["against"], null["against"].replace("_", " "))


def site_names(result: Result) -> list[str]:
    """A position is added only to tell two sites apart."""
    sites = result.details["circuit"]["sites"]
    uses = Counter(site["name"] for site in sites)
    return [s["name"] + f"@{s['position']}" * (uses[s["name"]] > 1) for s in sites]
