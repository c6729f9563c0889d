"""Heat maps of exact patching."""

from collections.abc import Iterator, Sequence
from typing import Any

from frontend_torch.edges.graph import Graph
from frontend_torch.sites import Site
from sheaflens.report.drawing import percent_scale
from sheaflens.report.section import Plot, Section, Table, percent, shown, side_of
from sheaflens.results.details.causal import Maps
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

LISTED = 12
MOST_WRITTEN = 17  # columns, beyond which numbers do not fit in the cells
KINDS = {"residual": "stream before the block", "attention": "all heads", "mlp": "MLP"}
READING = (
    "Blue helps the behaviour, and red works against it. A cell whose 95% interval holds zero is "
    "pale and has no number. The intervals are not corrected for the number of cells."
)


def sections(result: Result) -> Iterator[Section]:
    if (maps := result.detail("maps", Maps)) is None:
        return
    sites = Graph(maps.n_layers, maps.n_heads).sites
    shares = {site: result[f"locate.{site}"] for site in sites}
    leading = sorted(sites, key=lambda site: -abs(shares[site].value or 0))[:LISTED]
    grid = [[shares[s] for s in sites if s.block == block] for block in range(maps.n_layers)]
    blocks = list(map(str, range(maps.n_layers)))
    # The first MLP often carries all of the behaviour, and would leave the heads no colour.
    limit = max(_limit([[row[:-1] for row in grid]]), _limit([grid]) / 4)

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        image = _heat(axes, grid, blocks, [*map(str, range(maps.n_heads)), "MLP"], limit)
        axes.set(xlabel="head", ylabel="block")
        _legend(canvas, image, axes)

    yield Section(
        "Which heads and MLPs carry the behaviour?",
        f"Each was made corrupt alone, at every token, on {maps.node_prompts} prompts.",
        READING,
        [Plot(draw, "Each head's and MLP's share of the behaviour", _height(grid), "heads")],
        [Table(["site", "share"], [[s.words, shown(shares[s], percent)] for s in leading])],
    )
    yield Section(
        "At which tokens?",
        f"Each cell was made corrupt alone, on {maps.position_prompts} prompts.",
        f"A column is a mark, a token's index, or all other tokens together. {READING}",
        [_by_position(result, maps), _heads_by_position(result, maps)],
        in_terminal=False,
    )


def _cells(result: Result, maps: Maps, sites: Sequence[str]) -> list[list[Figure]]:
    return [[result[f"locate.{site}.{at}"] for at in maps.positions] for site in sites]


def _by_position(result: Result, maps: Maps) -> Plot:
    blocks = list(map(str, range(maps.n_layers)))
    grids = [_cells(result, maps, [f"{kind}.{block}" for block in blocks]) for kind in KINDS]

    def draw(canvas: Any) -> None:
        panels = canvas.subplots(1, len(KINDS), sharey=True)
        for axes, title, grid in zip(panels, KINDS.values(), grids, strict=True):
            image = _heat(axes, grid, blocks, maps.positions, _limit(grids), len(KINDS))
            axes.set(title=title)
        panels[0].set(ylabel="block")
        _legend(canvas, image, panels)

    return Plot(draw, "The share of each layer at each position", _height(grids[0]), "positions")


def _heads_by_position(result: Result, maps: Maps) -> Plot:
    grid = _cells(result, maps, maps.leading_heads)
    names = [Site.parse(head).words for head in maps.leading_heads]

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        _legend(canvas, _heat(axes, grid, names, maps.positions, _limit([grid])), axes)

    return Plot(draw, "The leading heads at each position", _height(grid), "heads-by-position")


def _heat(
    axes: Any,
    grid: Sequence[Sequence[Figure]],
    rows: Sequence[str],
    columns: Sequence[str],
    limit: float,
    panels: int = 1,
) -> Any:
    values = [[cell.value or 0 for cell in row] for row in grid]
    solid = [[1.0 if side_of(cell, 0) else 0.35 for cell in row] for row in grid]
    image = axes.pcolormesh(values, cmap="RdBu", vmin=-limit, vmax=limit, alpha=solid)
    for y, row in enumerate(grid if panels * len(columns) <= MOST_WRITTEN else ()):
        for x, cell in enumerate(row):
            if side_of(cell, 0) and abs(value := values[y][x]) >= 0.01:
                color = "white" if abs(value) > 0.6 * limit else "black"
                text = f"{100 * value:.0f}"
                axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", size=8, color=color)
    crowded = panels * sum(len(name) + 1 for name in columns) > 75
    middles = [[i + 0.5 for i in range(len(names))] for names in (columns, rows)]
    axes.set_xticks(middles[0], [name[:12] for name in columns], rotation=90 * crowded)
    axes.set_yticks(middles[1], rows)
    axes.set_ylim(len(rows), 0)
    axes.tick_params(labelsize=8, length=0)
    axes.spines[:].set_visible(False)
    return image


def _legend(canvas: Any, image: Any, axes: Any) -> None:
    from matplotlib.cm import ScalarMappable

    colors = ScalarMappable(image.norm, image.cmap)  # without the cells' paleness
    percent_scale(canvas.colorbar(colors, ax=axes, label="share of the behaviour").ax.yaxis)


def _limit(grids: Sequence[Sequence[Sequence[Figure]]]) -> float:
    return max(abs(cell.value or 0) for grid in grids for row in grid for cell in row) or 1


def _height(grid: Sequence[object]) -> float:
    return 1.3 + min(0.24 * len(grid), 6)
