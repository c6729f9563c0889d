"""The lens's plots."""

from collections import defaultdict
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED, log_scale
from sheaflens.report.section import Plot
from sheaflens.report.sections.lens.names import circuit, figure_name, null_name, site_names
from sheaflens.results.details import lens as stored
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

Point = tuple[float, float]

MOST_PAIRS = 15


def nulls(result: Result, code: str, found: stored.Decision) -> Plot:
    tests = found.nulls
    rows = -(-len(tests) // 3)

    def draw(canvas: Any) -> None:
        for i, null in enumerate(tests):
            axes = canvas.add_subplot(rows, min(3, len(tests)), i + 1)
            observed = result[f"{code}.{null.figure}"].value
            draws = [x for x in null.draws if x is not None]
            shown = draws + ([] if observed is None else [observed]) or [0]
            margin = 0.02 * (max(shown) - min(shown)) or 0.5
            span = min(shown) - margin, max(shown) + margin
            axes.hist(draws, bins=40, range=span, color=GREY)
            if observed is not None:
                axes.axvline(observed, color=RED, linewidth=2, label="this circuit")
                if i == 0:
                    canvas.legend(loc="outside upper right")
            axes.set(title=null_name(null), xlabel=figure_name(code, null.figure), yticks=[])
            axes.locator_params(axis="x", nbins=4)
            axes.spines["left"].set_visible(False)

    return Plot(
        draw,
        "Each null's draws, with the circuit's value marked",
        0.3 + 1.7 * rows,
        f"{code}-nulls",
    )


def spectrum(found: stored.Curvature) -> Plot:
    def draw(canvas: Any) -> None:
        left, right = canvas.subplots(1, 2)
        if values := [value for value in found.eigenvalues if value]:
            left.plot(range(1, len(values) + 1), values, color=BLUE)
            left.plot(range(1, len(values[:3]) + 1), values[:3], "o", color=RED, label="top three")
            log_scale(left, "x")
            log_scale(left, "y")
            left.legend()
        left.set(title="Fisher spectrum", xlabel="axis", ylabel="eigenvalue")
        right.hist([x for x in found.eccentricities if x is not None], bins=30, color=BLUE)
        right.set(title="Eccentricity profile", xlabel="one prompt's anisotropy", ylabel="prompts")
        right.locator_params(axis="y", integer=True)

    return Plot(
        draw, "The Fisher spectrum, and the anisotropy of each held-out prompt", 2.6, "c10-spectrum"
    )


def by_score(result: Result, found: stored.Agreement) -> list[tuple[Figure, tuple[int, int]]]:
    """The circuit's edges, weakest first."""
    scores = [Figure(value, low, high) for value, low, high in found.edges]
    return sorted(zip(scores, circuit(result).edges, strict=True), key=lambda e: e[0].value or 0)


def graph(result: Result, found: stored.Agreement) -> Plot:
    sites, edges = circuit(result).sites, circuit(result).edges
    place, titles = _layout(sites, edges)
    last, tallest = max(x for x, _ in place.values()), 2 * max(y for _, y in titles.values())

    def draw(canvas: Any) -> None:
        from matplotlib.collections import LineCollection

        axes = canvas.subplots()
        ranked = by_score(result, found)[::-1]
        segments = [(place[a], place[b]) for _, (a, b) in ranked]
        lines = LineCollection(
            segments,
            array=[s.value or 0 for s, _ in ranked],
            cmap="viridis",
            clim=(0, 1),
            linewidths=1.2,
        )
        axes.add_collection(lines)
        canvas.colorbar(
            lines, label="consistency", extend="min", shrink=0.8, ticks=[0, 0.5, 0.8, 1]
        )
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": GREY}
        for i, name in enumerate(site_names(result)):
            axes.text(*place[i], name, ha="center", va="center", fontsize=8, bbox=box)
        for role, at in titles.items():
            clear = {**box, "edgecolor": "none", "alpha": 0.85}
            axes.text(
                *at, _short(role), ha="center", va="center", weight="bold", fontsize=8.5, bbox=clear
            )
        axes.set(xlim=(-0.4, last + 0.4), ylim=(-tallest / 2, tallest / 2 + 1))
        axes.axis("off")

    return Plot(
        draw,
        "The circuit's graph, with edges coloured by consistency",
        max(2.4, 0.6 + 0.24 * tallest),
        "m10-graph",
    )


def angles(found: stored.Angles) -> Plot:
    pairs = sorted(zip(found.angles, found.pairs, strict=True))[:MOST_PAIRS]

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        for y, (values, names) in enumerate(pairs):
            spread = sum(found.spreads[name] for name in names) / 2
            axes.plot(
                [spread],
                [y],
                "|",
                color=GREY,
                markersize=12,
                markeredgewidth=2,
                label=None if y else "spread",
            )
            axes.plot(
                values,
                [y] * len(values),
                "o",
                color=BLUE,
                clip_on=False,
                label=None if y else "principal angle",
            )
        axes.axvline(30, color=GREY, linestyle="--", linewidth=1, label="threshold")
        axes.set_yticks(range(len(pairs)), [" – ".join(map(_short, names)) for _, names in pairs])
        some = f", for the {MOST_PAIRS} closest pairs" * (len(found.pairs) > MOST_PAIRS)
        axes.set(xlim=(0, 90), ylim=(len(pairs) - 0.5, -0.5), xlabel=f"degrees{some}")
        canvas.legend(loc="outside upper right", ncols=3)

    return Plot(
        draw, "Principal angles between each pair of classes", 1.1 + 0.25 * len(pairs), "c11-angles"
    )


def _layout(
    sites: list[stored.MemberDetail], edges: list[tuple[int, int]]
) -> tuple[dict[int, Point], dict[str, Point]]:
    """Where sites and the names of roles go. A role stands just left of the first that it feeds."""
    roles = defaultdict(list)
    for i in sorted(range(len(sites)), key=lambda i: sites[i].layer):
        roles[sites[i].role].append(i)
    depth = dict.fromkeys(roles, 0)
    for a, b in sorted(edges, key=lambda edge: -sites[edge[1]].layer):
        sender, receiver = sites[a].role, sites[b].role
        depth[sender] = min(depth[sender], depth[receiver] - (sender != receiver))
    place: dict[int, Point] = {}
    titles: dict[str, Point] = {}
    for x, level in enumerate(sorted(set(depth.values()))):
        column = [role for role in roles if depth[role] == level]
        y = sum(len(roles[role]) + 1 for role in column) / 2
        for role in column:
            titles[role] = (x, y)
            place.update({i: (x, y - row) for row, i in enumerate(roles[role], 1)})
            y -= len(roles[role]) + 1
    return place, titles


def _short(text: str) -> str:
    return text if len(text) <= 24 else text[:23] + "…"
