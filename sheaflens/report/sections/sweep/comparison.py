"""Several models on one plot by relative depth, with their differences from the first."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from sheaflens.report.drawing import GREY, PALETTE, curve
from sheaflens.report.section import Plot, Section, Table, number, shown
from sheaflens.report.sections.sweep.grids import SHOWN, over_seeds
from sheaflens.results.details.sweep import Difference, Row
from sheaflens.results.figure import Figure

OVERLAPS = {"overlap.h0": "H⁰", "overlap.h1": "H¹"}
MOST_COLUMNS = 3
DEPTH = "relative depth (layer ÷ layers)"
METHOD = (
    "Relative depth is a layer's number over the model's layer count. Each model is set against "
    "the first, at the layers that lie nearest in depth. For the energy ratio and the AUC, a "
    "difference is taken on each held-out pair, and has a 95% interval that counts a pair once "
    "however many seeds held it out. Every other band is the range over the seeds. An overlap is 1 "
    "for the same subspace, and means something only for models that share their coordinates, as "
    f"checkpoints and precisions do. Plots show the first {MOST_COLUMNS} choices of map, k and m; "
    "comparisons.parquet has them all."
)


def sections(rows: Sequence[Row], differences: Sequence[Difference]) -> Iterator[Section]:
    models = list(dict.fromkeys(row.model for row in rows if row.model and row.figure))
    for data, protocol in dict.fromkeys((d.data, d.protocol) for d in differences):
        here = [row for row in rows if (row.data, row.protocol) == (data, protocol)]
        found = [d for d in differences if (d.data, d.protocol) == (data, protocol)]
        yield _section(f"{data}, {protocol}", _colors(models), here, found)


def _section(
    where: str, colors: dict[str, Any], rows: Sequence[Row], differences: Sequence[Difference]
) -> Section:
    by_figure: dict[str, list[Difference]] = defaultdict(list)
    for difference in differences:
        by_figure[difference.figure].append(difference)
    plots, lines = [], []
    for figure in (figure for figure in SHOWN if figure in by_figure):
        own = [row for row in rows if row.figure == figure and row.value is not None]
        draw = partial(_draw_figure, SHOWN[figure], colors, own, by_figure[figure])
        plots.append(Plot(draw, f"{figure} of every model", 5, f"{figure} comparison {where}"))
        lines += _extremes(SHOWN[figure], by_figure[figure], most=True)
    if overlaps := {name: by_figure[n] for n, name in OVERLAPS.items() if n in by_figure}:
        draw = partial(_draw_overlaps, colors, overlaps)
        plots.append(Plot(draw, "Overlap with the first model", 5, f"overlap comparison {where}"))
        for name, found in overlaps.items():
            lines += _extremes(f"overlap of {name}", found, most=False)
    finding = (
        f"Each model minus {differences[0].baseline}, in the cell where the two differ most. "
        "That cell is picked from many, so its difference leans large."
    )
    table = Table(["model", "figure", "mean", "where they differ most", "there"], sorted(lines))
    return Section(f"Models compared: {where}", finding, METHOD, plots, [table])


def _extremes(title: str, differences: Sequence[Difference], *, most: bool) -> list[list[str]]:
    lines = []
    for model in dict.fromkeys(d.model for d in differences):
        own = [d for d in differences if d.model == model]
        far = (max if most else min)(own, key=lambda d: abs(d.value or 0))
        mean = number(sum(d.value or 0 for d in own) / len(own))
        layers = f"layer {far.layer}" + f" vs {far.baseline_layer}" * (
            far.layer != far.baseline_layer
        )
        there = shown(_figure(far)) + " (range)" * (far.span == "range")
        lines.append([model, title, mean, f"{layers}; {far.choice}", there])
    return lines


def _figure(difference: Difference) -> Figure:
    return Figure(difference.value, difference.low, difference.high)


def _colors(models: Sequence[str]) -> dict[str, Any]:
    """More models than the palette has colours are most likely checkpoints, in order."""
    if len(models) <= len(PALETTE):
        return dict(zip(models, PALETTE, strict=False))
    return {model: i / len(models) for i, model in enumerate(models)}


def _color(color: Any) -> Any:
    import matplotlib

    return color if isinstance(color, str) else matplotlib.colormaps["viridis"](color)


def _columns(items: Sequence[Row] | Sequence[Difference], column: int) -> dict[str, list[Any]]:
    """Each model's items for its `column`-th choice. Widths can give models other default k's."""
    by_model: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))
    for item in items:
        by_model[item.model or ""][item.choice].append(item)
    return {m: list(own.values())[column] for m, own in by_model.items() if column < len(own)}


def _panels(canvas: Any, differences: Sequence[Difference], labels: Sequence[str]) -> Any:
    first = differences[0].model
    choices = list(dict.fromkeys(d.choice for d in differences if d.model == first))[:MOST_COLUMNS]
    panels = canvas.subplots(2, len(choices), sharex=True, sharey="row", squeeze=False)
    for (top, bottom), choice in zip(panels.T, choices, strict=True):
        top.set_title(choice)
        bottom.set_xlabel(DEPTH)
    for axes, label in zip(panels[:, 0], labels, strict=True):
        axes.set_ylabel(label)
    return panels


def _draw_differences(
    axes: Any, colors: dict[str, Any], differences: Sequence[Difference], column: int
) -> None:
    for model, own in _columns(differences, column).items():
        own.sort(key=lambda d: d.depth)
        _line(axes, [d.depth for d in own], list(map(_figure, own)), model, colors[model])
        axes.axhline(own[0].null, color=GREY, linestyle="--", linewidth=1)


def _line(axes: Any, depths: list[float], figures: list[Figure], model: str, color: Any) -> None:
    curve(axes, depths, figures, model, _color(color))
    if len(depths) == 1 and figures[0].low is not None:  # a band needs two points
        axes.vlines(depths, figures[0].low, figures[0].high, color=_color(color))


def _legend(canvas: Any, axes: Any) -> None:
    # matplotlib would leave out a name that starts with an underscore.
    lines = [line for line in axes.get_lines() if line.get_marker() == "o"]
    canvas.legend(lines, [line.get_label() for line in lines], loc="outside lower center", ncols=2)


def _draw_figure(
    title: str,
    colors: dict[str, Any],
    rows: Sequence[Row],
    differences: Sequence[Difference],
    canvas: Any,
) -> None:
    panels = _panels(canvas, differences, ["", "minus the first model's"])
    canvas.suptitle(title, fontsize=10.5, fontweight="bold")
    for column, (top, bottom) in enumerate(panels.T):
        for model, own in _columns(rows, column).items():
            depths = sorted({row.depth for row in own})
            means = [over_seeds([row for row in own if row.depth == depth]) for depth in depths]
            _line(top, depths, means, model, colors[model])
        _draw_differences(bottom, colors, differences, column)
    _legend(canvas, panels[0, 0])


def _draw_overlaps(
    colors: dict[str, Any], overlaps: dict[str, list[Difference]], canvas: Any
) -> None:
    panels = _panels(canvas, overlaps["H⁰"], [f"overlap of {name}" for name in overlaps])
    for row, differences in zip(panels, overlaps.values(), strict=True):
        for column, axes in enumerate(row):
            _draw_differences(axes, colors, differences, column)
            axes.set_ylim(0, 1.03)
    _legend(canvas, panels[0, 0])
