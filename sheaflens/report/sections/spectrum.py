"""The Laplacian's eigenvalues."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED, log_scale
from sheaflens.report.section import Plot, Section, Table, number, percent, shown
from sheaflens.results.result import Result

DOMINANT = 0.5


def sections(result: Result) -> Iterator[Section]:
    spectrum, m = result.details["spectrum"], result.settings["m"]
    gap, top = result["spectrum.gap"], result["spectrum.top_share"]

    def draw(canvas: Any) -> None:
        axes, values = canvas.subplots(), spectrum["eigenvalues"]
        ranks = range(1, len(values) + 1)
        if "low" in spectrum:
            axes.fill_between(ranks, spectrum["low"], spectrum["high"], color=GREY, alpha=0.2, lw=0)
        axes.plot(ranks, values, color=GREY)
        axes.plot(ranks[:m], values[:m], ".", color=BLUE, label="H⁰: content")
        axes.plot(ranks[-m:], values[-m:], ".", color=RED, label="H¹: phrasing")
        axes.set(xlabel="eigenvector", ylabel="eigenvalue")
        log_scale(axes, "y")
        axes.legend()

    finding = (
        f"Rephrasing moves the least stable direction {number(gap.value)} times as much, in "
        f"energy, as the most stable, and it holds {percent(top.value)} of all the movement."
    )
    if (top.value or 0) > DOMINANT:
        finding += (
            " One direction dominates. When attention sinks are pooled, that direction mostly "
            "tracks text length."
        )
    row = [shown(gap), shown(top, percent), shown(result["spectrum.variance_kept"], percent)]
    yield Section(
        "Spectrum",
        finding,
        f"H⁰ is the {m} directions along which paraphrases agree most, and H¹ the {m} along which "
        "they differ most. The band shows how far each eigenvalue would move with another sample "
        "of as many pairs. Fewer pairs widen the gap, so compare gaps only at equal sample sizes.",
        [Plot(draw, "Eigenvalues of the sheaf Laplacian in ascending order", name="spectrum")],
        [Table(["gap λmax/λmin", "top eigenvalue's share", "variance kept by P"], [row])],
    )
