"""Whether a circuit's geometry stands out from that of random circuits of its shape.

Published circuits fail most criteria, so those outcomes cannot tell them from junk. This asks only
about a figure on which real circuits do stand out.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from core_jax import bootstrap_mean
from core_jax.lens.fisher import sensitivities
from core_jax.lens.nulls import variety
from core_jax.lens.writes import Writes
from sheaflens.measures.lens.criteria import Sample
from sheaflens.measures.lens.verdict import Criterion, Null
from sheaflens.results.answer import LARGE_RATIO, LARGE_SHARE, Answer, judge
from sheaflens.results.details.lens import Sensitivity
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

NAME = "lens.geometry"
QUESTION = "Does the circuit's geometry stand out from that of random circuits?"
TOO_ALIKE = (
    "Under 20 circuits have this shape, since only heads can be exchanged, so none could stand out."
)


@dataclass(frozen=True)
class Standing:
    """`sensitivity` is the KL that the writes' variation causes, and `members` has each one's."""

    answer: Answer
    sensitivity: Criterion
    members: Float[np.ndarray, " members"]

    def part(self) -> Part:
        figures = {f"lens.{name}": figure for name, figure in self.sensitivity.summary.items()}
        if tests := self.answer.tests:  # every null must be beaten, so the largest p decides
            figures[f"{NAME}.p"] = Figure(max(test.p for test in tests))
        details = {"sensitivity": Sensitivity(self.members.tolist())}
        return Part(figures, {NAME: self.answer}, details)


def standing(
    sample: Sample, factors: Writes, curvature: Criterion, key: PRNGKeyArray, exact: bool
) -> Standing:
    """The test is on curvature's R² or, if the task has no labels, on the sensitivity."""
    circuits, sites = map(np.asarray, sensitivities(sample.writes, factors, sample.circuits))
    heads = sample.writes.heads.shape[1]
    members = np.append(sites[:, sample.circuits[0]].mean(0), sites[:, heads:].mean(0))
    moved = Figure.of(bootstrap_mean(circuits[:, 0], key=key))
    null = sample.null("sensitivity", circuits[:, 1:].mean(0))
    sensitivity = Criterion({"sensitivity": moved}, nulls=[null])
    answer = by_sensitivity(moved, null) if curvature.skipped else by_curvature(curvature)
    if answer.outcome == "small" and not exact:
        answer = unanswered("So small a difference could be rounding: load the model in float32.")
    if variety(sample.circuits) < 20:
        answer = unanswered(TOO_ALIKE)
    return Standing(answer, sensitivity, members)


def by_curvature(curvature: Criterion) -> Answer:
    r2, nulls = curvature.figures["r2"], [null for null in curvature.nulls if null.figure == "r2"]
    value, typical = r2.value or 0, nulls[0].median or 0
    size = (
        f"The circuit predicts the label with an R² of {value:.2f} from the three directions that "
        f"move the output most, against {typical:.2f} for a typical random one."
    )
    tests = [test for null in nulls if (test := null.test(r2))]
    large = value - max(typical, 0) >= LARGE_SHARE
    return judge(QUESTION, tests, size=size, large=large)


def by_sensitivity(moved: Figure, null: Null) -> Answer:
    value, typical, test = moved.value or 0, null.median or 0, null.test(moved)
    size = (
        f"The circuit moves the output by a KL of {value:.3g} as its writes vary, against "
        f"{typical:.3g} for a typical random one."
    )
    large = value >= LARGE_RATIO * typical
    return judge(QUESTION, [test] if test else [], size=size, large=large)


def unanswered(why: str) -> Answer:
    return judge(QUESTION, [], size="", large=False, doubt=why)
