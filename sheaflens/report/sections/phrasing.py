"""How much of each subspace is phrasing."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED, forest, percent_scale
from sheaflens.report.section import Plot, Section, Table, percent, shown
from sheaflens.results.result import Result


def sections(result: Result) -> Iterator[Section]:
    if "phrasing_share.full" not in result.summary:
        return
    h0, full, h1 = (result[f"phrasing_share.{name}"] for name in ("h0", "full", "h1"))

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        forest(axes, [("H⁰", h0, BLUE), ("whole space", full, GREY), ("H¹", h1, RED)])
        axes.plot([h0.null, h1.null], [0, 2], "x", color=GREY)
        axes.set(xlim=(0, None), xlabel="phrasing share (×: fitted on scrambled pairs)")
        percent_scale(axes.xaxis)

    rows = [
        ["H⁰", shown(h0, percent), percent(h0.null)],
        ["whole space", shown(full, percent), ""],
        ["H¹", shown(h1, percent), percent(h1.null)],
    ]
    yield Section(
        "Content and phrasing",
        f"On held-out pairs, phrasing is {percent(h0.value)} of the variance in H⁰, "
        f"{percent(full.value)} in the whole space and {percent(h1.value)} in H¹.",
        "A subspace's phrasing share is the energy of held-out paraphrases there, over twice its "
        "variance. It is 0% if paraphrases agree on the subspace, and 100% if they are as far "
        "apart as unrelated texts. A fit on scrambled pairs has the same texts but the wrong "
        "partners, so it shows what the method finds without paraphrases.",
        [Plot(draw, "Phrasing share of H⁰, the whole space and H¹", 1.8, "phrasing")],
        [Table(["space", "phrasing share", "fitted on scrambled pairs"], rows)],
    )
