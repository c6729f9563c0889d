"""Where the geometry and the causal tests agree."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, log_scale, percent_scale
from sheaflens.report.section import Plot, Section, number, shown
from sheaflens.results.details.causal import CausalTests
from sheaflens.results.details.lens import Sensitivity
from sheaflens.results.result import Result

LABELLED = 14
# By whether the geometry stands out, and whether a causal test does.
READINGS = {
    (True, True): "The two agree: the circuit stands out both in geometry and under patching.",
    (False, False): "The two agree: the circuit stands out neither in geometry nor under patching.",
    (False, True): "They differ: the circuit stands out under patching, but its geometry does not. "
    "It may do the task through a feature other than the one that was measured.",
    (True, False): "They differ: the geometry stands out, but under patching the circuit does not. "
    "It may hold the information without the model using it.",
}


def sections(result: Result) -> Iterator[Section]:
    tests, geometry = (
        result.detail("causal", CausalTests),
        result.detail("sensitivity", Sensitivity),
    )
    if tests is None or geometry is None:
        return
    shape, *causal = (
        result.answers[f"lens.{name}"].outcome for name in ("geometry", "faithfulness", "necessity")
    )
    finding = READINGS[shape == "yes", "yes" in causal]
    if shape == "inconclusive" or set(causal) == {"inconclusive"}:
        finding = "One of the two is inconclusive, so they cannot be compared as wholes."
    finding += f" The circuit's sensitivity is {shown(result['lens.sensitivity'])}."
    if (agreement := result.summary.get("lens.agreement")) and agreement.value is not None:
        finding += f" Over its members, the two rank alike to {number(agreement.value)} (Spearman)."
    rows = zip(tests.members, geometry.members, tests.drops, strict=False)
    points = [(name, x, abs(drop.value)) for name, x, drop in rows if x and drop.value is not None]

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        axes.plot([x for _, x, _ in points], [y for *_, y in points], "o", color=BLUE)
        for name, x, y in sorted(points, key=lambda point: -point[2])[:LABELLED]:
            axes.annotate(name, (x, y), (4, 3), textcoords="offset points", fontsize=8)
        log_scale(axes, "x")
        percent_scale(axes.yaxis)
        axes.set(xlabel="sensitivity (KL)", ylabel="change in faithfulness")

    plot = Plot(draw, "Each member's sensitivity against its causal effect", 3.2, "agreement")
    yield Section(
        "Do the geometry and the causal tests agree?",
        finding,
        "Sensitivity is the KL divergence that the Fisher matrix predicts if a write were replaced "
        "by its mean. It needs no patching and knows nothing of the answers. It is compared with "
        "how far faithfulness moves, either way, when that member is dropped.",
        [plot] if len(points) > 2 else [],
    )
