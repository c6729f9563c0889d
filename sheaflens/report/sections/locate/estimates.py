"""How well attribution predicts exact patching."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, ORANGE, percent_scale
from sheaflens.report.section import Plot, Section, Table, number, percent
from sheaflens.results.details.causal import Estimates
from sheaflens.results.result import Result

METHODS = {"integrated": BLUE, "plain": ORANGE}


def sections(result: Result) -> Iterator[Section]:
    if (found := result.detail("estimates", Estimates)) is None:
        return
    kinds = {"nodes": found.nodes, "edges": found.edges}

    def agreement(method: str, kind: str) -> str:
        return number(result[f"attribution.{method}.agreement.{kind}"].value)

    def draw(canvas: Any) -> None:
        for axes, (kind, rows) in zip(canvas.subplots(1, 2), kinds.items(), strict=True):
            axes.axline((0, 0), slope=1, color=GREY, linewidth=1, linestyle="--")
            for method, color in METHODS.items():
                estimates = [getattr(row, method) for row in rows]
                axes.plot(
                    [row.exact for row in rows], estimates, "o", color=color, label=method, ms=4
                )
            axes.set(title=f"the leading {kind}", xlabel="exact patching", ylabel="estimate")
            percent_scale(axes.xaxis)
            percent_scale(axes.yaxis)
            axes.locator_params(nbins=5)
        axes.legend()

    rows = [[e.name, *map(percent, (e.exact, e.integrated, e.plain))] for e in found.edges]
    yield Section(
        "Can the estimates be trusted?",
        f"All {found.n_edges:,} edges were scored on {found.prompts} prompts, and the leading ones "
        f"then patched exactly. With integrated gradients the two correlate at "
        f"{agreement('integrated', 'nodes')} for nodes and {agreement('integrated', 'edges')} for "
        f"edges, and with plain ones at {agreement('plain', 'nodes')} and "
        f"{agreement('plain', 'edges')}.",
        "Attribution multiplies the change in a write by a gradient, so it only screens. In an "
        "edge's name, a5.h5 is head 5.5, m8 is MLP 8, and q, k or v says which input it feeds.",
        [Plot(draw, "Attribution against exact patching", 3.2, "attribution")],
        [Table(["edge", "exact", "integrated", "plain"], rows)],
        in_terminal=False,
        folded=True,
    )
