"""The other layers, positions and features."""

from collections.abc import Iterator
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, RED, percent_scale
from sheaflens.report.section import Plot, Section, Table, number, percent, shown
from sheaflens.results.details.audit import Features, LayerMap, LayerSearch, Setup
from sheaflens.results.result import Result

SHOWN_FEATURES = 10  # in the terminal


def features(result: Result) -> Iterator[Section]:
    if (found := result.detail("audit_features", Features)) is None:
        return
    header = ["feature", "share of the behaviour", "p", "answer"]
    rows = [[f.name, shown(f.share, percent), number(f.p), f.outcome] for f in found.rows]
    passed = sum(row.outcome == "yes" for row in found.rows)
    method = (
        "Each p is the largest over the feature's nulls, and allows for the number of features."
    )
    if found.total > found.tested:
        method += (
            f" Gradients on separate prompts picked the {len(rows)} listed here. Each must beat "
            f"the winners among as many random directions, and the first {found.tested} that were "
            "picked also met matched controls. The others can at best be inconclusive."
        )
    finding = f"Of {found.total:,} features, {passed} got a yes."
    yield Section("Features", finding, method, tables=[Table(header, rows[:SHOWN_FEATURES])])
    if rest := rows[SHOWN_FEATURES:]:
        finding = f"The next {len(rest)} features, in order."
        yield Section(
            "More features", finding, tables=[Table(header, rest)], in_terminal=False, folded=True
        )


def search(result: Result, setup: Setup) -> Iterator[Section]:
    if (found := result.detail("audit_search", LayerSearch)) is None:
        return

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        axes.axhline(0, color=GREY, linewidth=1)
        colors = [RED if site == found.chosen else BLUE for site in found.sites]
        axes.bar(found.sites, found.shares, color=colors)
        axes.tick_params("x", labelrotation=90)
        axes.set(ylabel="share of the behaviour")
        percent_scale(axes.yaxis)

    yield Section(
        "Search",
        f"Of {len(found.sites)} sites, {setup.site} did best on the {setup.n_choose} prompts that "
        "were set aside to choose.",
        "The draws of a null made the same choice, each for itself, so the test allows for it.",
        [Plot(draw, "Each site's share on the prompts that chose", name="search")],
    )


def layer_map(result: Result, setup: Setup) -> Iterator[Section]:
    if (found := result.detail("audit_map", LayerMap)) is None:
        return
    grids = {"the whole site": found.whole, "this direction": found.direction}
    panels = {title: grid for title, grid in grids.items() if grid}

    def draw(canvas: Any) -> None:
        row = canvas.subplots(1, len(panels), sharey=True, squeeze=False)[0]
        for axes, (title, grid) in zip(row, panels.items(), strict=True):
            axes.imshow(grid, cmap="RdBu", vmin=-1, vmax=1, origin="lower", aspect="auto")
            for y, line in enumerate(grid):
                for x, value in enumerate(line):
                    color = "white" if abs(value) > 0.6 else "black"
                    axes.text(x, y, f"{round(100 * value)}%", ha="center", va="center", color=color)
            axes.set_xticks(range(len(found.positions)), found.positions)
            axes.set_yticks(range(len(found.sites)), found.sites)
            axes.set(title=title, xlabel="position")
            axes.grid(False)

    yield Section(
        "Layers and positions",
        f"Each cell is the share of the behaviour that the {setup.edit} moves there.",
        f"The map uses {found.n_prompts} of the test prompts, and tests nothing. To test a cell "
        "that stands out, audit it on new prompts.",
        [
            Plot(
                draw,
                "The share of the behaviour by layer and position",
                1.2 + 0.25 * len(found.sites),
                "map",
            )
        ],
        in_terminal=False,
    )
