"""A sweep's heat maps, layer profiles and failures."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

from sheaflens.report.drawing import GREY, PALETTE, curve
from sheaflens.report.section import Plot, Section, Table, number
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

Row = dict[str, Any]
Grid = dict[tuple[str, int, int], dict[int, list[Row]]]  # (map, k, m), layer, one row a seed

SHOWN = {
    "discrimination.ratio": "Energy ratio",
    "discrimination.auc": "AUC against random pairs",
    "discrimination.labelled.auc": "AUC against labelled pairs",
    "stability.h0": "Stability of H⁰",
    "stability.h1": "Stability of H¹",
    "influence.h1.variance_matched": "H¹ ÷ variance-matched controls",
    "influence.h1.norm_matched": "H¹ ÷ norm-matched controls",
    "retrieval.h0.easy": "Retrieval accuracy in H⁰",
}
SIGNIFICANCE = 0.05


def sections(result: Result) -> Iterator[Section]:
    columns = result.details["table"]
    rows = [dict(zip(columns, line, strict=True)) for line in zip(*columns.values(), strict=True)]
    finished, failed, tested = (
        int(result[f"sweep.{name}"].value or 0) for name in ("finished", "failed", "comparisons")
    )
    passing = sum(map(_significant, rows))
    errors = Counter(row["error"] for row in rows if row["error"])
    yield Section(
        "Cells",
        f"{finished:,} cells finished and {failed:,} failed. Of {tested:,} comparisons with a "
        f"null, {passing:,} are significant after Holm's correction over all of them.",
        "Each p-value comes from the figure's interval by a normal approximation. A heat map shows "
        "the mean over seeds, with a cross where any seed is not significant after correction. A "
        "profile shows each map at its best k and m, with the range over seeds as a band. The best "
        "of many cells is partly luck.",
        tables=[Table(["cells", "cause"], [[str(n), e] for e, n in errors.items()], True)]
        * bool(errors),
    )
    grids: dict[tuple[str, str], Grid] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for row in rows:
        if row["figure"] in SHOWN and row["value"] is not None:
            source = ", ".join(row[name] for name in ("model", "data", "protocol") if row[name])
            grids[source, row["figure"]][row["restriction"], row["k"], row["m"]][
                row["layer"]
            ].append(row)
    for (source, figure), grid in grids.items():
        yield _figure(source, figure, grid)


def _significant(row: Row) -> bool:
    return row["p_holm"] is not None and row["p_holm"] < SIGNIFICANCE


def _over_seeds(rows: Sequence[Row]) -> Figure:
    values = [row["value"] for row in rows]
    return Figure(fmean(values), min(values), max(values)) if values else Figure(None)


def _figure(source: str, figure: str, grid: Grid) -> Section:
    layers = sorted({layer for line in grid.values() for layer in line})
    means = {c: [_over_seeds(line.get(n, [])) for n in layers] for c, line in grid.items()}
    labels = {choice: "{}, k {}, m {}".format(*choice) for choice in grid}

    def heat_map(canvas: Any) -> None:
        import numpy as np

        axes = canvas.subplots()
        values = np.array([[mean.value for mean in line] for line in means.values()], float)
        canvas.colorbar(axes.pcolormesh(values, cmap="viridis", edgecolors="face"), label=figure)
        for y, line in enumerate(grid.values()):
            for x, layer in enumerate(layers):
                if any(r["p"] is not None and not _significant(r) for r in line.get(layer, [])):
                    axes.plot(x + 0.5, y + 0.5, "X", color="white", markeredgecolor="black")
        step = -(-len(layers) // 20)
        axes.set_xticks(np.arange(0, len(layers), step) + 0.5, layers[::step])
        axes.set_yticks(np.arange(len(grid)) + 0.5, labels.values())
        axes.set(xlabel="layer", ylim=(len(grid), 0))

    def overall(choice: tuple[str, int, int]) -> float:
        return fmean(mean.value for mean in means[choice] if mean.value is not None)

    def profile(canvas: Any) -> None:
        axes = canvas.subplots()
        for name, color in zip(dict.fromkeys(c[0] for c in grid), PALETTE, strict=False):
            best = max((choice for choice in grid if choice[0] == name), key=overall)
            curve(axes, layers, means[best], labels[best], color)
        axes.set(xlabel="layer", ylabel=figure)
        axes.locator_params(axis="x", integer=True)
        axes.grid(color=GREY, alpha=0.2)
        canvas.legend(loc="outside right upper")

    cells = [(_over_seeds(r).value or 0, c, n) for c, line in grid.items() for n, r in line.items()]
    (low, *_), (high, choice, layer) = min(cells), max(cells)
    plots = [
        Plot(
            heat_map, f"Heat map of {figure}", 1.2 + 0.22 * len(grid), f"{figure} heat map {source}"
        )
    ]
    plots += [Plot(profile, f"{figure} by layer", name=f"{figure} profile {source}")] * (
        len(layers) > 1
    )
    finding = (
        f"{figure} runs from {number(low)} to {number(high)}, and is highest at layer {layer} with "
        f"{labels[choice]}."
    )
    return Section(f"{SHOWN[figure]}: {source}", finding, plots=plots)
