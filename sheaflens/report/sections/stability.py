"""Whether other pairs would give the same subspaces."""

from collections.abc import Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, PALETTE, RED, curve, forest, log_scale
from sheaflens.report.section import Plot, Section, Table, number, shown
from sheaflens.results.details.stability import ENDS, STABLE, SizeCell, StabilityDetails
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result


def sections(result: Result) -> Iterator[Section]:
    if (details := result.detail("stability", StabilityDetails)) is None:
        return
    h0, h1, energy = (result[f"stability.{name}"] for name in ("h0", "h1", "held_out_energy"))
    null = "scrambled pairs" if details.scrambled else "random subspaces"

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        forest(axes, [("H⁰", h0, BLUE), ("H¹", h1, RED)])
        axes.plot([h0.null, h1.null], [0, 1], "x", color=GREY)
        axes.set(xlim=(0, 1), xlabel=f"overlap of two disjoint fits (×: {null})")

    finding = (
        f"Two fits on separate sets of {details.pairs:,} pairs share {number(h0.value)} of H⁰ and "
        f"{number(h1.value)} of H¹, where {null} share {number(h0.null)} and {number(h1.null)}."
    )
    if weak := [name for name, f in zip(ENDS.values(), (h0, h1), strict=True) if not _stable(f)]:
        finding += (
            f" {' and '.join(weak)} {'is' if len(weak) == 1 else 'are'} unstable at this size: do "
            "not read meaning into single directions."
        )
    rows = [
        ["H⁰ overlap", shown(h0), number(h0.null)],
        ["H¹ overlap", shown(h1), number(h1.null)],
        ["H⁰ energy, held out ÷ fitted", shown(energy), ""],
    ]
    yield Section(
        "Stability",
        finding,
        f"Overlap is 1 for the same subspace; its brackets are the range over five splits, fitted "
        f"with k = {details.k} and m = {details.m}. Below {STABLE} is called unstable. Held-out H⁰ "
        "energy far above the fitted energy means that H⁰ has been fitted to these particular "
        "pairs. More pairs or a smaller k help both.",
        [Plot(draw, "Split-half overlap of H⁰ and H¹", 1.5, "stability")],
        [Table(["", "these pairs", null], rows)],
    )
    if details.grid:
        yield _by_size(details.grid, details.m)


def _stable(figure: Figure) -> bool:
    return (figure.value or 0) >= STABLE


def _by_size(cells: Sequence[SizeCell], wanted_m: int) -> Section:
    ks = sorted({cell.k for cell in cells})
    m = min((c.m for c in cells if c.k == ks[0]), key=lambda m: abs(m - wanted_m))

    def draw(canvas: Any) -> None:
        panels = canvas.subplots(1, 2, sharey=True)
        for axes, (name, title) in zip(panels, ENDS.items(), strict=True):
            for k, color in zip(ks, PALETTE, strict=False):
                line = [cell for cell in cells if cell.k == k and cell.m == m]
                figures = [getattr(cell, name) for cell in line]
                curve(axes, [cell.pairs for cell in line], figures, f"k = {k}", color)
            axes.axhline(figures[0].null, color=GREY, linestyle="--", linewidth=1)
            axes.set(title=f"{title}, m = {m}", xlabel="pairs in each fit", ylim=(0, 1))
            log_scale(axes, "x")
            axes.set_xticks(sorted({cell.pairs for cell in cells}))
        panels[0].set_ylabel("overlap")
        panels[0].legend()

    findings = []
    for name, title in ENDS.items():
        reached = [cell for cell in cells if _stable(getattr(cell, name))]
        best = reached[0] if reached else max(cells, key=lambda c: getattr(c, name).value or 0)
        where = f"{best.pairs:,} pairs (k = {best.k}, m = {best.m})"
        findings.append(
            f"{title} first reaches an overlap of {STABLE} at {where}."
            if reached
            else f"{title} needs more pairs: its best overlap is "
            f"{number(getattr(best, name).value)}, at {where}."
        )
    rows = [
        [*map(str, (c.pairs, c.k, c.m)), shown(c.h0), shown(c.h1), *map(number, (c.h0.null, c.gap))]
        for c in cells
    ]
    return Section(
        "How many pairs are needed",
        " ".join(findings),
        "Brackets and bands are the range over the splits, and the dashed line is the overlap of "
        "random subspaces.",
        plots=[Plot(draw, "Split-half overlap against the number of pairs", name="stability-grid")],
        tables=[Table(["pairs", "k", "m", "H⁰ overlap", "H¹ overlap", "random", "gap"], rows)],
    )
