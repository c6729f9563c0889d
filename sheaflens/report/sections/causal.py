"""Whether the model does the task, and whether a circuit does. The lens and locate share these."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, RED, forest, percent_scale
from sheaflens.report.section import Plot, Section, Table, number, percent, shown
from sheaflens.results.details.causal import CausalTests
from sheaflens.results.result import Result

DRAWN = 40
PERFORMANCE = {
    "accuracy": ("right beats wrong", percent),
    "top1": ("likeliest answer is right", percent),
    "probability": ("probability of right", percent),
    "logit_difference": ("logit difference", number),
    "clean": ("metric", number),
    "corrupt": ("metric on the twins", number),
}


def sections(result: Result) -> Iterator[Section]:
    yield from performance(result)
    yield from circuit_tests(result)


def performance(result: Result) -> Iterator[Section]:
    models = {"task": result.provenance["model"], "compared_task": result.settings.get("compare")}
    models = {p: n for p, n in models.items() if {f"{p}.top1", f"{p}.clean"} & {*result.summary}}
    rows = [
        [label, *(shown(result[f"{prefix}.{key}"], style) for prefix in models)]
        for key, (label, style) in PERFORMANCE.items()
        if all(f"{prefix}.{key}" in result.summary for prefix in models)
    ]
    if not models:
        return
    if result.settings.get("metric") == "logit_difference":
        rows = [row for row in rows if row[0] != "metric"]
    findings = [
        f"{name} prefers the right answer on {percent(accuracy.value)} of prompts."
        for prefix, name in models.items()
        if (accuracy := result.summary.get(f"{prefix}.accuracy"))
    ]
    if metric := result.settings.get("metric"):
        findings.append(f"The metric is the {metric.replace('_', ' ')}.")
    yield Section(
        "Does the model do the task?",
        " ".join(findings),
        "Several answers are judged by their summed probability. The behaviour is the metric on "
        "the prompts less the metric with everything corrupt, and effects are shares of it.",
        tables=[Table(["figure", *models.values()], rows)],
    )


def circuit_tests(result: Result) -> Iterator[Section]:
    if (tests := result.detail("causal", CausalTests)) is None:
        return
    figures = {name: result[f"{tests.prefix}.{name}"] for name in ("faithfulness", "necessity")}
    rows = [[name, shown(f, percent), percent(f.null)] for name, f in figures.items()]
    finding = (
        f"On {tests.prompts} prompts that did not choose it. A corrupt site takes {tests.ablation}."
    )
    if minimality := result.summary.get(f"{tests.prefix}.minimality"):
        rows.append(["minimality", percent(minimality.value), "–"])
    drops = sorted(
        zip(tests.members, tests.drops, strict=False), key=lambda d: -abs(d[1].value or 0)
    )
    marks = [(name, drop, RED if (drop.value or 0) < 0 else BLUE) for name, drop in drops[:DRAWN]]

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        forest(axes, marks, 0)
        percent_scale(axes.xaxis)
        some = f", for the {DRAWN} that matter most" * (len(drops) > DRAWN)
        axes.set(xlabel=f"faithfulness lost without the member{some}")
        axes.tick_params(axis="y", labelsize=8)

    plot = Plot(
        draw, "What the circuit loses without each member", 0.9 + 0.16 * len(marks), "minimality"
    )
    yield Section(
        "The circuit under patching",
        finding,
        "Faithfulness is the share of the behaviour that remains when all outside the circuit is "
        "corrupt. Necessity is the share that is lost when the circuit is corrupt instead. "
        "Minimality is the share of members that each move faithfulness by a point or more. "
        "Random circuits have other heads of the same layers, at the same positions, and the same "
        f"MLPs. They and the single members were run on {tests.compared_prompts} of the prompts.",
        [plot] if marks else [],
        [Table(["test", "this circuit", "median random circuit"], rows)],
    )
