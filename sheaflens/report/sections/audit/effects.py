"""What the edits do at the audited place."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, curve
from sheaflens.report.section import Plot, Section, Table, number, percent, shown
from sheaflens.results.details.audit import Doses, Effects, Setup
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

METRICS = {
    "logit_difference": "logit difference",
    "probability_difference": "difference in probability",
    "kl": "negative KL divergence",
    "kl_difference": "difference in KL divergence",
}
SHARES = {
    "recovered": "interchange of the direction: the twin's effect recovered",
    "whole_site": "the same edit of the whole site",
    "outside_null_space": "the same edit of the part that the output weights can see",
    "flipped": "prompts whose answer the interchange flips",
    "lost": "ablation of the direction: the behaviour lost",
    "decoded": "prompts whose class can be read from the direction",
}
OVERSHOOT = 0.05


def metric_words(setup: Setup) -> str:
    return METRICS.get(setup.metric, f"metric ({setup.metric})")


def own_share(setup: Setup) -> str:
    return "audit.recovered" if setup.edit == "interchange" else "audit.lost"


def shares(result: Result, setup: Setup) -> Iterator[Section]:
    own, whole = (result[name].value or 0 for name in (own_share(setup), "audit.whole_site"))
    finding = (
        f"The {setup.edit} of the direction moves {percent(own)} of the behaviour, and that of "
        f"the whole site {percent(whole)}."
    )
    if own > max(whole, 0) + OVERSHOOT:
        finding += (
            " The direction does more than the site that holds it, so the edit may work through a "
            "path that the model does not normally use."
        )
    rows = [
        [words, shown(result[f"audit.{name}"], percent)]
        for name, words in sorted(
            SHARES.items(), key=lambda row: f"audit.{row[0]}" != own_share(setup)
        )
        if f"audit.{name}" in result.summary
    ]
    if "audit.side_effects" in result.summary:
        rows.append(
            ["ablation on unrelated text: KL, in nats", shown(result["audit.side_effects"])]
        )
    yield Section(
        "Effects",
        finding,
        "An interchange gives the direction the value that it has on the prompt's twin, and an "
        "ablation gives it its mean on other prompts. A class that can be read from a direction "
        "need not be used by the model. An edit can also work through a path that the model leaves "
        "idle (Makelov et al., arXiv:2311.17030), so compare it with the whole site and, for "
        "neurons, with the part that the output weights can see. That check is disputed, and fails "
        "nothing by itself.",
        tables=[Table(["figure", "value"], rows)],
    )


def doses(result: Result, setup: Setup) -> Iterator[Section]:
    if (found := result.detail("audit_doses", Doses)) is None:
        return

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        axes.axhline(0, color=GREY, linestyle="--", linewidth=1)
        points = dict(zip(found.doses, found.changes, strict=True)) | {0: Figure(0, 0, 0)}
        curve(axes, sorted(points), [points[dose] for dose in sorted(points)], "", BLUE)
        axes.set(xlabel=f"dose, {found.toward}", ylabel=f"change in the {metric_words(setup)}")

    yield Section(
        "Dose",
        f"Adding the direction {found.toward} changes the {metric_words(setup)} by "
        f"{shown(result['audit.addition.slope'])} a dose, and "
        f"{shown(result['audit.addition.wrong_way'], percent)} of the prompts move the wrong way.",
        "A dose of 1 is the standard deviation of the test prompts along the direction.",
        [Plot(draw, "The change in the metric at each dose of the direction", name="dose")],
    )


def prompts(result: Result, setup: Setup) -> Iterator[Section]:
    found = result.detail("audit_effects", Effects)
    assert found is not None

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        axes.axline((found.clean[0],) * 2, slope=1, color=GREY, linestyle="--", linewidth=1)
        axes.plot(found.clean, found.edited, ".", color=BLUE, alpha=0.7)
        axes.set(xlabel=f"{metric_words(setup)}, unedited", ylabel=f"after the {setup.edit}")

    rows = [
        [one.text[-300:], one.twin[-300:], number(one.clean), number(one.edited)]
        for one in found.wrong_way
    ]
    yield Section(
        "Prompts that go the wrong way",
        f"The {setup.edit} strengthens the behaviour, where it should weaken it, on "
        f"{shown(result['audit.wrong_way'], percent)} of the {setup.n_test} test prompts.",
        "Each point is a prompt, and one on the dashed line is unchanged by the edit.",
        [Plot(draw, "Each prompt's metric before and after the edit", name="prompts")],
        [Table(["prompt", "twin", "unedited", "edited"], rows, prose=True)] if rows else [],
        in_terminal=False,
    )


def task(result: Result, setup: Setup) -> Iterator[Section]:
    finding = f"The {metric_words(setup)} is {shown(result['task.clean'])} on the test prompts"
    if "task.corrupt" in result.summary:
        finding += f", and {shown(result['task.corrupt'])} on their twins"
    finding += "."
    if "task.accuracy" in result.summary:
        finding += (
            f" The model prefers the right answer on {shown(result['task.accuracy'], percent)}."
        )
    elif "task.top1" in result.summary:
        finding += f" The model gives a right answer on {shown(result['task.top1'], percent)}."
    yield Section("Does the model do the task?", finding)
