"""The Laplacian's eigenvalues."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED, log_scale
from sheaflens.report.section import Plot, Section, Table, number, percent, shown
from sheaflens.results.details.spectrum import SpectrumDetails
from sheaflens.results.result import Result

DOMINANT = 0.5


def sections(result: Result) -> Iterator[Section]:
    spectrum, m = result.detail("spectrum", SpectrumDetails), result.settings["m"]
    if spectrum is None:
        return
    ridge = result.settings.get("restriction") == "ridge"
    gap, top = result["spectrum.gap"], result["spectrum.top_share"]

    def draw(canvas: Any) -> None:
        import numpy as np

        axes, values = canvas.subplots(), np.array(spectrum.eigenvalues, float)
        ranks = range(1, len(values) + 1)
        if spectrum.low:
            axes.fill_between(
                ranks, *np.array([spectrum.low, spectrum.high], float), color=GREY, alpha=0.2, lw=0
            )
        axes.plot(ranks, values, color=GREY)
        if not ridge:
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
    weak = ", leaving aside those that barely vary at all" if ridge else ""
    yield Section(
        "Spectrum",
        finding,
        f"H⁰ is the {m} directions along which paraphrases agree most{weak}, and H¹ the {m} along "
        "which they differ most. The band shows how far each eigenvalue would move with another "
        "sample of as many pairs. Fewer pairs widen the gap, so compare gaps only at equal sample "
        "sizes.",
        [Plot(draw, "Eigenvalues of the sheaf Laplacian in ascending order", name="spectrum")],
        [Table(["gap λmax/λmin", "top eigenvalue's share", "variance kept by P"], [row])],
    )
