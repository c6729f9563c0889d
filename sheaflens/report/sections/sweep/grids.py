"""Each subject's figures over layers and choices of map, k and m."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from sheaflens.report.drawing import GREY, PALETTE, curve
from sheaflens.report.section import Plot, Section, number
from sheaflens.results.details.sweep import Row
from sheaflens.results.figure import Figure

Grid = dict[str, dict[int, list[Row]]]  # by choice and layer, one row a seed

SHOWN = {
    "discrimination.ratio": "Energy ratio",
    "discrimination.auc": "AUC against random pairs",
    "discrimination.labelled.auc": "AUC against labelled pairs",
    "phrasing_share.h0": "Phrasing share of H⁰",
    "stability.h0": "Stability of H⁰",
    "stability.h1": "Stability of H¹",
    "influence.h1.variance_matched": "H¹ ÷ variance-matched controls",
    "influence.h1.norm_matched": "H¹ ÷ norm-matched controls",
    "retrieval.h0.easy": "Retrieval accuracy in H⁰",
    "audit.recovered": "Behaviour moved by the direction",
    "audit.lost": "Behaviour lost without the direction",
}
LOWER_IS_BETTER = ("phrasing_share.h0",)


def sections(rows: Sequence[Row], *, in_terminal: bool) -> Iterator[Section]:
    grids: dict[tuple[str, str], Grid] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in rows:
        if row.figure in SHOWN and row.value is not None:
            grids[row.subject, row.figure][row.choice][row.layer or 0].append(row)
    for (subject, figure), grid in grids.items():
        yield _figure(subject, figure, grid, in_terminal)


def over_seeds(rows: Sequence[Row]) -> Figure:
    values = [row.value or 0 for row in rows]
    return Figure(fmean(values), min(values), max(values), span="range") if values else Figure(None)


def _figure(subject: str, figure: str, grid: Grid, in_terminal: bool) -> Section:
    layers = sorted({layer for line in grid.values() for layer in line})
    means = {c: [over_seeds(line.get(n, [])) for n in layers] for c, line in grid.items()}

    def heat_map(canvas: Any) -> None:
        import numpy as np

        axes = canvas.subplots()
        values = np.array([[mean.value for mean in line] for line in means.values()], float)
        canvas.colorbar(axes.pcolormesh(values, cmap="viridis", edgecolors="face"), label=figure)
        crossed = [
            (x + 0.5, y + 0.5)
            for y, line in enumerate(grid.values())
            for x, layer in enumerate(layers)
            if any(row.outcome in ("no", "inconclusive") for row in line.get(layer, []))
        ]
        axes.plot(*np.reshape(crossed, (-1, 2)).T, "X", color="white", markeredgecolor="black")
        step = -(-len(layers) // 20)
        axes.set_xticks(np.arange(0, len(layers), step) + 0.5, layers[::step])
        axes.set_yticks(np.arange(len(grid)) + 0.5, list(grid))
        axes.set(xlabel="layer", ylim=(len(grid), 0))

    def merit(choice: str) -> float:
        overall = fmean(mean.value for mean in means[choice] if mean.value is not None)
        return -overall if figure in LOWER_IS_BETTER else overall

    def profile(canvas: Any) -> None:
        axes, by_map = canvas.subplots(), defaultdict(list)
        for choice, line in grid.items():
            by_map[next(iter(line.values()))[0].restriction].append(choice)
        for i, choices in enumerate(by_map.values()):
            best = max(choices, key=merit)
            curve(axes, layers, means[best], best, (*PALETTE, GREY)[i])
        axes.set(xlabel="layer", ylabel=figure)
        axes.locator_params(axis="x", integer=True)
        axes.grid(color=GREY, alpha=0.2)
        canvas.legend(loc="outside right upper")

    cells = [(over_seeds(r).value or 0, c, n) for c, line in grid.items() for n, r in line.items()]
    (low, *_), (high, choice, layer) = min(cells), max(cells)
    height = 1.6 + 0.22 * len(grid)
    plots = [Plot(heat_map, f"Heat map of {figure}", height, f"{figure} heat map {subject}")]
    if len(layers) > 1:
        plots.append(Plot(profile, f"{figure} by layer", name=f"{figure} profile {subject}"))
    finding = (
        f"{figure} runs from {number(low)} to {number(high)}, and is highest at layer {layer} with "
        f"{choice}."
    )
    return Section(f"{SHOWN[figure]}: {subject}", finding, plots=plots, in_terminal=in_terminal)
