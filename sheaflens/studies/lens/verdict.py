"""From figures to outcomes, and from outcomes to what may be said."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from jaxtyping import ArrayLike, Float

from core_jax.lens.nulls import p_value
from sheaflens.measures.findings import Findings
from sheaflens.results.figure import Figure

State = Literal["met", "missed", "open"]

ALPHA = 0.05
FEWEST_DRAWS = 19  # fewer cannot give p ≤ 0.05


@dataclass(frozen=True)
class Threshold:
    """A published bound on a figure. It is met or missed only by the figure's whole interval."""

    figure: str
    relation: Literal["≥", "≤", "<"]
    bound: float

    def state(self, figure: Figure) -> State:
        if figure.low is None or figure.high is None:
            return "open"
        ends = (figure.low, figure.high)
        sign = 1 if self.relation == "≥" else -1
        met = [
            sign * (end - self.bound) > 0 or (end == self.bound and self.relation != "<")
            for end in ends
        ]
        return "met" if all(met) else "open" if any(met) else "missed"


@dataclass(frozen=True)
class Null:
    """What a figure is under chance. `variety` is how many different draws there can be."""

    figure: str
    against: str
    draws: Float[ArrayLike, " draws"]
    above: bool = True
    variety: float = math.inf
    gates: bool = True

    def p(self, figure: Figure) -> float | None:
        if figure.value is None or self.variety <= FEWEST_DRAWS:
            return None
        return p_value(figure.value, self.draws, above=self.above)

    def state(self, figure: Figure) -> State:
        p = self.p(figure)
        return "open" if p is None else "met" if round(p, 9) <= ALPHA else "missed"


@dataclass
class Criterion:
    """`doubt` is a reason why the data cannot decide, and `skipped` why there are no figures."""

    figures: dict[str, Figure] = field(default_factory=dict)
    thresholds: list[Threshold] = field(default_factory=list)
    nulls: list[Null] = field(default_factory=list)
    details: dict[str, Any] = field(default_factory=dict)
    doubt: str = ""
    skipped: str = ""

    @classmethod
    def of(
        cls, thresholds: list[Threshold], nulls: list[Null], details: dict[str, Any], **figures: Any
    ) -> "Criterion":
        return cls({name: Figure.of(x) for name, x in figures.items()}, thresholds, nulls, details)

    @property
    def outcome(self) -> str:
        """Passing takes every threshold and every null."""
        if self.skipped:
            return "skipped"
        tests: list[Threshold | Null] = [
            *self.thresholds,
            *(null for null in self.nulls if null.gates),
        ]
        states = {test.state(self.figures[test.figure]) for test in tests}
        if self.doubt or ("open" in states and "missed" not in states):
            return "inconclusive"
        return "fail" if "missed" in states else "pass"

    def report(self, findings: Findings, code: str) -> None:
        figures, nulls = dict(self.figures), []
        for null in self.nulls:
            figure, draws = figures[null.figure], np.asarray(null.draws)
            typical = Figure.of(np.median(draws)).value
            if null.gates and figure.null is None:
                figures[null.figure] = Figure(figure.value, figure.low, figure.high, typical)
            figures[f"{null.figure}.p_{null.against}"] = Figure(null.p(figure))
            fields = {"figure": null.figure, "against": null.against, "gates": null.gates}
            nulls.append({**fields, "state": null.state(figure), "median": typical, "draws": draws})
        findings.summary.update({f"{code}.{name}": figure for name, figure in figures.items()})
        findings.details.setdefault("criteria", {})[code] = {
            "outcome": self.outcome,
            "reason": self.skipped or self.doubt,
            "thresholds": [
                {**vars(t), "state": t.state(figures[t.figure])} for t in self.thresholds
            ],
            "nulls": nulls,
            **self.details,
        }


# The outcomes that a pattern needs, what it supports, and what it leaves open.
PATTERNS: list[tuple[dict[str, str], str, str]] = [
    (
        {"c10": "pass", "c11": "pass"},
        "The output is most sensitive along directions that carry the label, and the classes point "
        "different ways.",
        "Whether any later component reads those directions.",
    ),
    (
        {"c10": "pass", "c11": "fail"},
        "The output is sensitive to the label's directions, but the classes are not far apart in "
        "angle.",
        "Whether a linear readout works: classes with a large shared mean can be close in angle "
        "and still easy to separate.",
    ),
    (
        {"m10": "pass"},
        "Connected sites carry the same information, more so than unconnected ones.",
        "Whether it flows along these edges. That takes an intervention, such as path patching.",
    ),
    (
        {"m11": "pass", "c10": "pass"},
        "The geometry that aligns with the label comes from writes that hold across samples.",
        "Whether it holds on prompts of another kind.",
    ),
    (
        {"c13": "pass", "c11": "pass"},
        "The copying heads treat the listed tokens alike, and the classes point different ways.",
        "Whether the model relies on that symmetry.",
    ),
    (
        {"m12": "pass"},
        "Both models' circuits arrange the prompts alike.",
        "Whether they compute the same function, or whether a third model agrees.",
    ),
    (
        {"c10": "fail", "m10": "fail"},
        "No claim of task-aligned geometry: neither the curvature nor the edges pass.",
        "Whether the circuit is wrong: it may work through a feature other than the label.",
    ),
    (
        dict.fromkeys(("c10", "m10", "c11", "m11", "m12", "c13"), "pass"),
        "Every geometric prediction of the claim holds, and none by chance.",
        "Whether the circuit is necessary or sufficient for the task.",
    ),
]


def patterns(outcomes: Mapping[str, str]) -> list[dict[str, Any]]:
    return [
        {"needs": needs, "supports": supports, "leaves_open": leaves_open}
        for needs, supports, leaves_open in PATTERNS
        if needs.items() <= outcomes.items()
    ]
