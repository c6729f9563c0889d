"""Whether other pairs would give the same subspaces."""

from collections.abc import Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, PALETTE, RED, curve, forest, log_scale
from sheaflens.report.section import Plot, Section, Table, number, shown
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

NAMES = {"h0": "H⁰", "h1": "H¹"}
STABLE, UNSTABLE = 0.8, 0.5


def sections(result: Result) -> Iterator[Section]:
    details = result.details["stability"]
    h0, h1, energy = (result[f"stability.{name}"] for name in ("h0", "h1", "held_out_energy"))

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        forest(axes, [("H⁰", h0, BLUE), ("H¹", h1, RED)], h0.null)
        axes.set(xlim=(0, 1), xlabel="overlap of two disjoint fits (dashed: chance)")

    finding = (
        f"H⁰ is {_verdict(h0)} and H¹ is {_verdict(h1)}: two fits on separate sets of "
        f"{details['pairs']:,} pairs share {number(h0.value)} of H⁰ and {number(h1.value)} of H¹, "
        f"where chance is {number(h0.null)}."
    )
    if min(h0.value or 0, h1.value or 0) < UNSTABLE:
        finding += " Do not read meaning into single directions of an unstable subspace."
    yield Section(
        "Stability",
        finding,
        f"Overlap is 1 for the same subspace; its brackets are the range over five splits, fitted "
        f"with k = {details['k']} and m = {details['m']}. Below {UNSTABLE} is called unstable, and "
        f"above {STABLE} stable. Held-out H⁰ energy far above the fitted energy means that H⁰ has "
        "been fitted to these particular pairs. More pairs or a smaller k help both.",
        [Plot(draw, "Split-half overlap of H⁰ and H¹", 1.5, "stability")],
        [
            Table(
                ["H⁰ overlap", "H¹ overlap", "H⁰ energy, held out ÷ fitted"],
                [[shown(h0), shown(h1), shown(energy)]],
            )
        ],
    )
    if details.get("grid"):
        yield _grid(details["grid"], details["m"])


def _verdict(figure: Figure) -> str:
    value = figure.value or 0
    return "unstable" if value < UNSTABLE else "partly stable" if value < STABLE else "stable"


def _grid(cells: Sequence[dict[str, Any]], wanted_m: int) -> Section:
    ks = sorted({cell["k"] for cell in cells})
    m = min((c["m"] for c in cells if c["k"] == ks[0]), key=lambda m: abs(m - wanted_m))

    def draw(canvas: Any) -> None:
        for axes, (name, title) in zip(
            canvas.subplots(1, 2, sharey=True), NAMES.items(), strict=True
        ):
            for k, color in zip(ks, PALETTE, strict=False):
                line = [cell for cell in cells if cell["k"] == k and cell["m"] == m]
                figures = [Figure(**cell[name]) for cell in line]
                curve(axes, [cell["pairs"] for cell in line], figures, f"k = {k}", color)
            axes.axhline(figures[0].null, color=GREY, linestyle="--", linewidth=1)
            axes.set(title=f"{title}, m = {m}", xlabel="pairs in each fit", ylim=(0, 1))
            log_scale(axes, "x")
            axes.set_xticks(sorted({cell["pairs"] for cell in cells}))
        canvas.axes[0].set_ylabel("overlap")
        canvas.axes[0].legend()

    findings = []
    for name, title in NAMES.items():
        reached = [cell for cell in cells if cell[name]["value"] >= UNSTABLE]
        best = reached[0] if reached else max(cells, key=lambda cell: cell[name]["value"])
        where = f"{best['pairs']:,} pairs (k = {best['k']}, m = {best['m']})"
        findings.append(
            f"{title} first reaches an overlap of {UNSTABLE} at {where}."
            if reached
            else f"{title} needs more pairs: its best overlap is {number(best[name]['value'])}, "
            f"at {where}."
        )
    rows = [
        [str(cell[name]) for name in ("pairs", "k", "m")]
        + [shown(Figure(**cell[name])) for name in NAMES]
        + [number(cell["h0"]["null"]), number(cell["gap"])]
        for cell in cells
    ]
    return Section(
        "How many pairs are needed",
        " ".join(findings),
        "Brackets and bands are the range over the splits, and the dashed line is chance.",
        plots=[Plot(draw, "Split-half overlap against the number of pairs", name="stability-grid")],
        tables=[Table(["pairs", "k", "m", "H⁰ overlap", "H¹ overlap", "chance", "gap"], rows)],
    )
