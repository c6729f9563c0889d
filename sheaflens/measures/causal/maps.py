"""Where is the behaviour? Exact patching of every head and MLP, and of layers by position."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from frontend_torch import Site
from frontend_torch.edges.graph import Graph
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.patching import Columns, each_node, one_at_a_time, patched
from sheaflens.measures.causal.shares import Behaviour
from sheaflens.results.details.causal import Maps
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.tasks import BoundTask, Position

MOST_POSITIONS = 12
LEADING_HEADS = 8
REST = "other"


@dataclass(frozen=True)
class Patching:
    """`effects` is what each prompt's metric loses with one node corrupt, in graph order."""

    effects: Float[np.ndarray, "prompts sites"]
    figures: Mapping[str, Figure]
    maps: Maps

    def part(self) -> Part:
        figures = {f"locate.{name}": figure for name, figure in self.figures.items()}
        return Part(figures, details={"maps": self.maps})


def patching(behaviour: Behaviour, positions: Sequence[Position] | None) -> Patching:
    model = behaviour.bound.model
    graph = Graph(model.n_layers, head_shape(model)[0])
    # A patch reruns the blocks above it, which is half of them on average.
    some = behaviour.affordable(len(graph.sites) / 2, steps=2.8)
    values = each_node(some.contrast).flatten(1).cpu().numpy()
    figures = dict(zip(map(str, graph.sites), some.lost(values), strict=True))
    heads = [site for site in graph.sites if site.kind == "head"]
    leading = sorted(heads, key=lambda s: -abs(figures[str(s)].value or 0))[:LEADING_HEADS]

    names = list(map(str, positions)) if positions else default_positions(behaviour)
    few = behaviour.affordable(len(names) * (3 * model.n_layers + len(leading)) / 3, steps=0.8)
    groups = [[Site.residual(n), Site.attention(n), Site.mlp(n)] for n in range(model.n_layers)]
    groups += [[s for s in leading if s.block == n] for n in sorted({s.block for s in leading})]
    columns = {name: _columns(few.bound, name, names) for name in names}
    jobs = [one_at_a_time(sites, columns[name]) for name in names for sites in groups]
    found = np.hstack([each.cpu() for each in patched(few.contrast, jobs, "Patching by position")])
    cells = [f"{site}.{name}" for name in names for sites in groups for site in sites]
    figures |= dict(zip(cells, few.lost(found), strict=True))
    maps = Maps(graph.n_layers, graph.n_heads, names, list(map(str, leading)), len(some), len(few))
    return Patching(some.clean[:, None] - values, figures, maps)


def named_positions(bound: BoundTask) -> dict[str, list[int]]:
    """Each prompt's column at the end, at the marks that all have, and where the twins differ.

    They are in the order of the text. Of two names for the same tokens, the first is kept.
    """
    marks = set.intersection(*(set(prompt.marks) for prompt in bound.task.prompts))
    found: dict[str, list[int]] = {}
    for name in ("end", *sorted(marks), *["changed"] * bound.task.has_twins):
        if (columns := [row.column(name)[0] for row in bound.encoded]) not in found.values():
            found[name] = columns
    return dict(sorted(found.items(), key=lambda item: sum(item[1])))


def default_positions(behaviour: Behaviour) -> list[str]:
    """Every token that a twin can change, if the prompts are alike in length and short.

    Otherwise they are the named positions, and all other tokens together.
    """
    bound, starts = behaviour.bound, behaviour.contrast.starts
    named, first, end = named_positions(bound), min(starts), max(bound.ends)
    if min(bound.ends) == end and end - first < MOST_POSITIONS:
        fixed = {columns[0]: name for name, columns in named.items() if len(set(columns)) == 1}
        return [fixed.get(column, str(column)) for column in range(first, end + 1)]
    live = [n for n, at in named.items() if (np.array(bound.by_row(at)) >= starts).any()]
    return [*live[-MOST_POSITIONS:], *[REST] * (REST not in named)]


def _columns(bound: BoundTask, name: str, names: Sequence[str]) -> Columns:
    if name != REST or REST in bound.task.prompts[0].marks:
        return bound.columns(name)
    taken = [bound.columns(other) for other in names if other != REST]
    return [
        sorted(set(range(end + 1)).difference(*(columns[row] for columns in taken)))
        for row, end in enumerate(bound.ends)
    ]
