"""Holes in the activations, holonomy around layers, and the Laplacian's kernel."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from sheaflens.report.drawing import BLUE, GREEN, GREY, ORANGE, curve, forest
from sheaflens.report.section import Plot, Section, Table, number, percent, shown
from sheaflens.results.details.topology import Diagrams, Loops, loop_figure
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

NULLS = {"isotropic": "an isotropic Gaussian", "matched": "a Gaussian of the same covariance"}
DIAGRAMS_IN_ROW = 5


def sections(result: Result) -> Iterator[Section]:
    yield _grid(result)
    yield _persistence(result)
    if loops := result.detail("loops", Loops):
        yield _holonomy(result, loops)
    yield _kernel(result)


def _grid(result: Result) -> Section:
    settings, count = result.settings, result["topology.grid.nonzero"]
    layers, levels = settings["layer"], settings["percentiles"]

    def cell(name: str) -> str:
        return f"{result[f'{name}.h1'].value:.0f} ({result[f'{name}.matched_h1'].value:.1f})"

    rows = [[str(n), *(cell(f"topology.layer{n}.p{p}") for p in levels)] for n in layers]
    means = (result[f"topology.layer{layers[0]}.p{p}.h1"].null for p in levels)
    shares = (result[f"topology.isotropic.p{p}.nonzero"].value for p in levels)
    rows.append(["isotropic: mean", *(f"{mean:.1f}" for mean in means)])
    rows.append(["isotropic: H¹ > 0", *map(percent, shares)])
    return Section(
        "Dimension of H¹ by layer and threshold",
        f"H¹ is non-zero in {count.value:.0f} of {len(layers) * len(levels)} cells, and isotropic "
        f"Gaussian clouds give {count.null:.1f} on average. In parentheses is the mean for "
        "Gaussian clouds with that layer's covariance.",
        f"Each of {settings['points']} sentences is a point on the top {settings['k']} principal "
        "axes. An edge joins two points whose consistency energy is within the given percentile, "
        "and three edges fill a triangle. The restriction maps are identities, so each hole adds "
        f"{settings['k']} dimensions. This H¹ is the cohomology group, not the phrasing subspace.",
        tables=[Table(["layer", *(f"p = {p}%" for p in levels)], rows)],
    )


def _persistence(result: Result) -> Section:
    layers = result.settings["layer"]
    totals = [result[f"topology.layer{n}.persistence"] for n in layers]
    ratios = {f: [result[f"topology.layer{n}.persistence.{f}"] for n in layers] for f in NULLS}

    def draw_ratios(canvas: Any) -> None:
        axes = canvas.subplots()
        # With few points an interval can be huge or unbounded: it then runs off the top.
        top = 1.5 * max(1, *(f.value or 0 for figures in ratios.values() for f in figures))
        for (family, figures), color in zip(ratios.items(), (ORANGE, GREEN), strict=True):
            bounded = [replace(f, high=2 * top) if f.high is None else f for f in figures]
            curve(axes, layers, bounded, f"against {NULLS[family]}", color)
        axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
        axes.set(xlabel="layer", ylabel="persistence ÷ null", ylim=(0, top))
        axes.locator_params(axis="x", integer=True)
        canvas.legend(loc="outside upper center", ncols=2)

    height = 0.6 + 2 * -(-len(layers) // DIAGRAMS_IN_ROW)
    columns = [map(str, layers), *(map(shown, c) for c in (totals, *ratios.values()))]
    return Section(
        "Persistence of holes",
        f"Holes persist {_range(ratios['matched'])} times as long as in {NULLS['matched']}, and "
        f"{_range(ratios['isotropic'])} times as long as in {NULLS['isotropic']}.",
        "Persistence is the summed lifetime of all holes as the threshold grows, with every cloud "
        "scaled to a root mean square distance of 1. Unequal variances alone lower it, so only the "
        "matched null speaks to shape beyond covariance. An interval divides by the high and low "
        f"ends of {result.settings['draws']} null draws. The answer, unlike the intervals, allows "
        "for the number of layers. A dash stands where the null had no hole to divide by.",
        [
            Plot(draw_ratios, "Persistence over each null, by layer", name="persistence"),
            Plot(
                lambda canvas: _diagrams(canvas, result), "Persistence diagrams", height, "diagrams"
            ),
        ],
        [
            Table(
                ["layer", "persistence", "÷ isotropic", "÷ matched"],
                list(zip(*columns, strict=True)),
            )
        ],
    )


def _range(ratios: Sequence[Figure]) -> str:
    values = [ratio.value for ratio in ratios if ratio.value is not None]
    low, high = number(min(values, default=None)), number(max(values, default=None))
    return low if low == high else f"from {low} to {high}"


def _diagrams(canvas: Any, result: Result) -> None:
    diagrams = result.detail("diagrams", Diagrams) or {}
    columns = min(len(diagrams), DIAGRAMS_IN_ROW)
    shape = (-(-len(diagrams) // columns), columns)
    panels = canvas.subplots(*shape, sharex=True, sharey=True, squeeze=False).ravel()
    styles = {"matched": ("one matched Gaussian cloud", GREY), "seen": ("activations", BLUE)}
    for axes, (layer, pair) in zip(panels, diagrams.items(), strict=False):
        for name, (label, color) in styles.items():
            bars = getattr(pair, name)
            births, lives = [a for a, _ in bars], [b - a for a, b in bars]
            axes.scatter(births, lives, s=8, color=color, alpha=0.7, linewidths=0, label=label)
        axes.set(title=f"layer {layer}", xlabel="birth")
    for axes in panels[len(diagrams) :]:
        axes.remove()
    for axes in panels[::columns]:
        axes.set_ylabel("death − birth")
    handles = panels[0].get_legend_handles_labels()
    canvas.legend(*handles, loc="outside upper center", ncols=2, markerscale=2)


def _holonomy(result: Result, layers: Loops) -> Section:
    names = {" → ".join(map(str, (*loop, loop[0]))): loop_figure(loop) for loop in layers}
    loops = {label: result[name] for label, name in names.items()}
    chance = sum(figure.null or 0 for figure in loops.values()) / len(loops)

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        rows = [(n if n.count("→") == 3 else "all layers", f, BLUE) for n, f in loops.items()]
        forest(axes, rows, chance)
        axes.set(xlabel="holonomy (dashed: sentences matched at random)", xlim=(0, None))

    rows = [
        [label, shown(figure), number(figure.null), shown(result[f"{names[label]}.weakest_link"])]
        for label, figure in loops.items()
    ]
    return Section(
        "Holonomy around loops of layers",
        f"Holonomy is {_range(list(loops.values()))}. Layers that are rotations "
        f"of each other would give 0, and unrelated layers about {number(chance)}.",
        "Each step is the orthogonal map that best carries one layer's points to the next's, and "
        "holonomy is ‖I − ∏R‖ around the loop. A loop that ends in a reflection gives 2 or more. "
        "The weakest link is the lowest canonical correlation on any step: when it is small, the "
        "layers' top axes hold different things, and that alone can cause a reflection. Intervals "
        "resample sentences on fixed axes. Sampling noise adds holonomy, so they lean high, and "
        "one above 0 does not prove curvature.",
        [Plot(draw, "Holonomy of each loop with intervals", 0.9 + 0.32 * len(loops), "holonomy")],
        [Table(["loop", "holonomy", "matched at random", "weakest link"], rows)],
    )


def _kernel(result: Result) -> Section:
    def value(name: str) -> Any:
        return result[f"topology.kernel.{name}"].value

    layer, n, k = (result.settings[f"kernel_{name}"] for name in ("layer", "pairs", "k"))
    spectral, algebraic, forced = (int(value(name)) for name in ("spectral", "algebraic", "forced"))
    finding = (
        f"At layer {layer}, with {n} pairs and k = {k}, the spectral kernel has {spectral} "
        f"dimensions and the algebraic one {algebraic}. Any {n} pairs would leave {forced}"
    )
    finding += ", so none is evidence of shared content." if 0 < spectral == forced else "."
    rows = [
        ["sine of the largest angle between the kernels", number(value("sine"))],
        ["‖δ⁰Πx‖ ÷ ‖δ⁰x‖", number(value("residual"))],
        ["share of these pairs' variance in the kernel", percent(value("variance_share"))],
        [f"share of {n} new pairs' energy in the kernel", percent(value("held_out_share"))],
        ["the kernel's share of the dimensions", percent(spectral / k)],
    ]
    return Section(
        "The Laplacian's kernel",
        finding,
        "The spectral kernel holds the eigenvectors whose eigenvalue is zero to rounding, and Π "
        "projects on it. The algebraic one holds the directions on which the coboundary of every "
        "pair vanishes. N pairs constrain at most N of the k directions, which leaves k − N. If "
        "paraphrases really agreed there, new pairs would have no energy in it.",
        tables=[Table(["check", "value"], rows)] if spectral else [],
    )
