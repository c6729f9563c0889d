"""The circuit that was found: a drawing, its members, and how its size was chosen."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, ORANGE, RED, curve, log_scale, percent_scale
from sheaflens.report.section import Plot, Section, Table, number, percent
from sheaflens.results.details.causal import Found, FoundMember
from sheaflens.results.result import Result

Point = tuple[float, float]

DRAWN_MEMBERS = 36
DRAWN_EDGES = 30
SURE = 0.9
NAMED = 15


def sections(result: Result) -> Iterator[Section]:
    if (found := result.detail("found", Found)) is None:
        return
    settings, members = result.settings, found.members
    size = f"{len(members)} of the {found.total:,} heads and MLPs"
    if found.level == "edges":
        size = f"{result['locate.edges'].value:,.0f} of the {found.total:,} edges, among "
        size += f"{len(members)} heads and MLPs"
    why = "as many as were asked for"
    if target := settings["faithfulness"]:
        why = f"the fewest found that keep {target:.0%} of the behaviour"
    sure = [member for member in members if (member.chance or 0) >= SURE]
    steady = f" On resampled prompts, {len(sure)} are chosen again at least {SURE:.0%} of the time."
    names = ", ".join(member.name for member in members[:NAMED]) + " and more" * (
        len(members) > NAMED
    )
    yield Section(
        "The circuit",
        f"It has {size}: {names}. They are the best by {settings['ranking']}, and {why}, on "
        f"{found.prompts} prompts.{steady * (members[0].chance is not None)}",
        "The model runs from the bottom up, and a member stands over the position where it matters "
        "most. Blue helps and red hinders, a wider line is a stronger edge, and a dashed box is "
        f"chosen less than {SURE:.0%} of the time. At most {DRAWN_MEMBERS} members are drawn, "
        "with their strongest edges; circuit.toml has the whole circuit.",
        [_drawing(found)],
    )
    area = result.summary.get("locate.area")
    yield Section(
        "Its members and its size",
        f"The area between faithfulness and 1 is {number(area.value)}." if area else "",
        "The chance of inclusion is how often a member is chosen, at this size, when the prompts "
        "are resampled."
        + " The area runs over the share of edges kept, and is 0 for a perfect ranking."
        * bool(area),
        [_sizes(found, target)] if found.search or found.curve else [],
        _tables(found),
        in_terminal=False,
        folded=True,
    )


def _tables(found: Found) -> list[Table]:
    members = [[m.name, m.position, percent(m.score), percent(m.chance)] for m in found.members]
    tables = [Table(["member", "mostly at", "estimated share", "chance of inclusion"], members)]
    if found.level == "edges":
        edges = [[edge.name, percent(edge.score), percent(edge.chance)] for edge in found.edges]
        tables.append(Table(["strongest edges", "estimated share", "chance of inclusion"], edges))
    return tables


def _sizes(found: Found, target: float | None) -> Plot:
    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        if found.search:
            axes.plot(
                *zip(*found.search, strict=True), "o-", color=ORANGE, ms=4, label="choosing prompts"
            )
        if points := [(size, share) for size, share in found.curve if size]:
            sizes, shares = zip(*points, strict=True)
            curve(axes, sizes, shares, "held-out prompts, after pruning", BLUE)
        axes.axhline(target or 1, color=GREY, linestyle="--", linewidth=1)
        log_scale(axes, "x")
        percent_scale(axes.yaxis)
        axes.set(xlabel=found.level, ylabel="faithfulness")
        axes.legend()

    return Plot(draw, "Faithfulness against the circuit's size", 2.8, "sizes")


def _drawing(found: Found) -> Plot:
    members = found.members[:DRAWN_MEMBERS]
    place, bands, width, height = _layout(members)
    links: dict[tuple[str, str], float] = defaultdict(float)
    for edge in found.edges:
        if edge.source in place and edge.target in place:
            links[edge.source, edge.target] += edge.score or 0
    ranked = sorted(links, key=lambda link: -abs(links[link]))
    # The last of each node's to be stored is its strongest, so that no member stands alone.
    own = {(side, link[side]): link for link in ranked[::-1] for side in (0, 1)}
    drawn = {*ranked[:DRAWN_EDGES], *own.values()}
    strongest = [(link, links[link]) for link in ranked if link in drawn]

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        for i, (position, (left, right)) in enumerate(bands.items()):
            axes.axvspan(left, right, color=GREY, alpha=0.07 * (i % 2 == 0), linewidth=0)
            axes.text(
                (left + right) / 2, -1, position[:16], ha="center", va="center", weight="bold"
            )
        for (source, target), score in strongest[::-1]:
            strength = (abs(score) / (abs(strongest[0][1]) or 1)) ** 0.7
            style = {
                "arrowstyle": "-|>,head_length=0.35,head_width=0.15",
                "connectionstyle": "arc3,rad=0.12",
                "color": RED if score < 0 else BLUE,
                "linewidth": 0.4 + 3 * strength,
                "alpha": 0.25 + 0.5 * strength,
                "shrinkA": 8,
                "shrinkB": 9,
            }
            axes.annotate("", place[target], place[source], arrowprops=style)
        boxes = [(end, end, GREY, "-") for end in ("input", "logits")]
        for m in members:
            line = "--" if m.chance is not None and m.chance < SURE else "-"
            boxes.append((m.node, m.name, RED if (m.score or 0) < 0 else BLUE, line))
        for node, name, color, line in boxes:
            box = {"boxstyle": "round,pad=0.25", "fc": "white", "ec": color, "ls": line}
            axes.text(*place[node], name, ha="center", va="center", size=8.5, bbox=box, zorder=5)
        axes.set(xlim=(0, width), ylim=(-1.5, height + 0.5))
        axes.axis("off")

    return Plot(draw, "The circuit, with its strongest edges", 1.2 + 0.36 * height, "circuit")


def _layout(
    members: Sequence[FoundMember],
) -> tuple[dict[str, Point], dict[str, Point], float, float]:
    """Each node's place, each position's left and right edge, and the whole width and height."""
    stages = sorted({(m.layer, m.name.startswith("mlp")) for m in members})
    cells: dict[str, dict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    # What the model computes early is usually early in the text too.
    for m in sorted(members, key=lambda m: (m.position == "end", m.layer)):
        cells[m.position][1 + stages.index((m.layer, m.name.startswith("mlp")))].append(m.node)
    place, bands, left = {}, {}, 0.0
    for position, rows in cells.items():
        width = 1 + max(map(len, rows.values()))
        for y, nodes in rows.items():
            # Rows lean alternately, so that an edge misses the boxes between its ends.
            lean = 0.25 * (-1) ** y
            for i, node in enumerate(nodes):
                place[node] = (left + width * (i + 1) / (len(nodes) + 1) + lean, float(y))
        bands[position], left = (left, left + width), left + width
    first, *_, last = (sum(band) / 2 for band in [*bands.values(), *[*bands.values()][-1:]])
    top = len(stages) + 1.0
    return place | {"input": (first, 0.0), "logits": (last, top)}, bands, left, top
