"""From figures to outcomes, and from outcomes to what may be said."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from jaxtyping import ArrayLike, Float

from sheaflens.measures.nulls import rank_test
from sheaflens.results.answer import FEWEST_DRAWS, NullTest
from sheaflens.results.details.lens import (
    CODES,
    Decision,
    Evidence,
    NullDetail,
    Pattern,
    State,
    ThresholdDetail,
    Verdict,
)
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.results.plain import plain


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

    @property
    def median(self) -> float | None:
        return Figure.of(np.median(self.draws)).value

    def test(self, figure: Figure) -> NullTest | None:
        if figure.value is None or self.variety <= FEWEST_DRAWS:
            return None
        sign = 1 if self.above else -1
        name = self.against.replace("_", " ")
        return rank_test(name, sign * figure.value, sign * np.asarray(self.draws))

    def state(self, figure: Figure) -> State:
        test = self.test(figure)
        return "open" if test is None else "met" if test.passed else "missed"


@dataclass(frozen=True)
class Criterion:
    """`doubt` is a reason why the data cannot decide, and `skipped` why there are no figures."""

    figures: Mapping[str, Figure] = field(default_factory=dict)
    thresholds: Sequence[Threshold] = ()
    nulls: Sequence[Null] = ()
    evidence: Evidence | None = None
    doubt: str = ""
    skipped: str = ""

    @classmethod
    def of(
        cls, thresholds: list[Threshold], nulls: list[Null], evidence: Evidence, **values: Any
    ) -> "Criterion":
        figures = {n: x if isinstance(x, Figure) else Figure.of(x) for n, x in values.items()}
        return cls(figures, thresholds, nulls, evidence)

    @property
    def outcome(self) -> Verdict:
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

    @property
    def summary(self) -> dict[str, Figure]:
        """The figures with the median of their first null, and each null's p."""
        figures = dict(self.figures)
        for null in self.nulls:
            figure = figures[null.figure]
            if null.gates and figure.null is None:
                figures[null.figure] = replace(figure, null=null.median)
            test = null.test(figure)
            figures[f"{null.figure}.p_{null.against}"] = Figure(test.p if test else None)
        return figures

    @property
    def decision(self) -> Decision:
        thresholds = [
            ThresholdDetail(t.figure, t.relation, t.bound, t.state(self.figures[t.figure]))
            for t in self.thresholds
        ]
        nulls = [
            NullDetail(
                n.figure,
                n.against,
                n.gates,
                n.state(self.figures[n.figure]),
                n.median,
                plain(n.draws),
            )
            for n in self.nulls
        ]
        return Decision(self.outcome, self.skipped or self.doubt, thresholds, nulls)


@dataclass(frozen=True)
class Criteria:
    """All six, by name."""

    each: Mapping[str, Criterion]

    @property
    def patterns(self) -> list[Pattern]:
        outcomes = {name: criterion.outcome for name, criterion in self.each.items()}
        return [
            Pattern({CODES[name]: outcome for name, outcome in needs.items()}, supports, unknown)
            for needs, supports, unknown in PATTERNS
            if needs.items() <= outcomes.items()
        ]

    def part(self) -> Part:
        coded = {code: self.each[name] for name, code in CODES.items()}
        figures = {f"{code}.{n}": f for code, c in coded.items() for n, f in c.summary.items()}
        stored = {code: plain(c.decision) | plain(c.evidence or {}) for code, c in coded.items()}
        return Part(figures, details={"criteria": stored, "patterns": self.patterns})


# The outcomes that a pattern needs, what it supports, and what it leaves open.
PATTERNS: list[tuple[dict[str, str], str, str]] = [
    (
        {"curvature": "pass", "angles": "pass"},
        "The output is most sensitive along directions that carry the label, and the classes point "
        "different ways.",
        "Whether any later component reads those directions.",
    ),
    (
        {"curvature": "pass", "angles": "fail"},
        "The output is sensitive to the label's directions, but the classes are not far apart in "
        "angle.",
        "Whether a linear readout works: classes with a large shared mean can be close in angle "
        "and still easy to separate.",
    ),
    (
        {"agreement": "pass"},
        "Connected sites carry the same information, more so than unconnected ones.",
        "Whether it flows along these edges. That takes an intervention, such as path patching.",
    ),
    (
        {"stability": "pass", "curvature": "pass"},
        "The geometry that aligns with the label comes from writes that hold across samples.",
        "Whether it holds on prompts of another kind.",
    ),
    (
        {"symmetry": "pass", "angles": "pass"},
        "The copying heads treat the listed tokens alike, and the classes point different ways.",
        "Whether the model relies on that symmetry.",
    ),
    (
        {"across_models": "pass"},
        "Both models' circuits arrange the prompts alike.",
        "Whether they compute the same function, or whether a third model agrees.",
    ),
    (
        {"curvature": "fail", "agreement": "fail"},
        "No claim of task-aligned geometry: neither the curvature nor the edges pass.",
        "Whether the circuit is wrong: it may work through a feature other than the label.",
    ),
    (
        dict.fromkeys(CODES, "pass"),
        "Every geometric prediction of the claim holds, and none by chance.",
        "Whether the circuit is necessary or sufficient for the task.",
    ),
]
