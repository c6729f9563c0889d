"""From a ranking and a size to a circuit file, a graph file, and what the drawing needs."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from core_jax.circuits.selection import inclusion, ranking
from frontend_torch.edges.graph import Graph
from sheaflens.circuits import Circuit, EdgeScores, Member
from sheaflens.circuits.circuit import digest, short_name
from sheaflens.errors import InputError
from sheaflens.measures.causal.estimates import Scores
from sheaflens.measures.causal.levels import EdgeLevel, Level
from sheaflens.measures.causal.search import SizeSearch
from sheaflens.measures.causal.shares import Behaviour
from sheaflens.results.details.causal import Found, FoundEdge, FoundMember
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

MOST_LISTED = 300  # edges, in the result
EDGES_A_MEMBER = 2  # that a circuit of sites lists, for the drawing and the lens


@dataclass(frozen=True)
class Located:
    circuit: Circuit
    graph: EdgeScores | None
    found: Found

    def part(self) -> Part:
        figures = {"locate.members": Figure(len(self.circuit.members))}
        if self.circuit.wires:
            figures["locate.edges"] = Figure(len(self.circuit.wires))
        files = {"circuit.toml": self.circuit, "graph.json": self.graph}
        artifacts = {name: item for name, item in files.items() if item is not None}
        return Part(figures, details={"found": self.found}, artifacts=artifacts)


def located(
    behaviour: Behaviour,
    level: Level,
    scores: Scores,
    search: SizeSearch,
    curve: list[tuple[int, Figure]],
    chosen_on: Behaviour,
) -> Located:
    """`scores` are of `behaviour`'s prompts, or are one row of means from a graph's file."""
    graph, by_edges = level.graph, isinstance(level, EdgeLevel)
    gap = float(behaviour.gap.mean()) or np.nan
    nodes, edges = scores.nodes.mean(0) / gap, scores.edges.mean(0)
    inside = np.zeros(len(graph.nodes), bool)
    inside[graph.ends[:, search.items] if by_edges else search.items + 1] = True
    inside[[0, -1]] = True
    chosen = [site for site in ranking(nodes).tolist() if inside[site + 1]]
    if not chosen:
        raise InputError(
            f"The first {search.size} edges hold no path through a head or an MLP: raise size."
        )
    node_chances, edge_chances = _chances(behaviour, level, scores, search.size)
    peaks = {
        i: max(scores.places, key=lambda p: abs(scores.places[p][i]), default="end") for i in chosen
    }

    kept = np.zeros(len(edges), bool)
    if by_edges:
        kept[search.items] = True
    elif len(edges):
        kept = inside[graph.ends].all(0)
    links = _links(graph, kept, edges / gap, edge_chances) if len(edges) else []
    members = [
        Member(graph.sites[i], peaks[i], role=_role(nodes[i], peaks[i]), everywhere=True)
        for i in sorted(chosen, key=lambda i: (graph.sites[i].index is None, i))
    ]
    place = {graph.nodes[graph.sites.index(m.site) + 1]: i for i, m in enumerate(members)}
    pairs = [(place[e.source], place[e.target]) for e in links if {e.source, e.target} <= {*place}]
    circuit = Circuit(
        "circuit.toml",
        tuple(members),
        tuple(dict.fromkeys(pairs))[: EDGES_A_MEMBER * len(members)],
        wires=tuple(map(graph.name, search.items)) if by_edges else (),
        chosen_on=tuple(sorted({digest(prompt.text) for prompt in chosen_on.bound.task.prompts})),
    )
    rows = [
        FoundMember(
            short_name(graph.sites[i]),
            graph.nodes[i + 1],
            graph.sites[i].block,
            peaks[i],
            float(nodes[i]),
            None if node_chances is None else float(node_chances[i + 1]),
        )
        for i in chosen
    ]
    kind, width = "edges" if by_edges else "sites", behaviour.bound.model.width
    tried = list(search.tried.items())
    found = Found(kind, len(level), len(chosen_on), rows, links[:MOST_LISTED], [*tried], curve)
    file = EdgeScores("graph.json", graph, width, -edges, kept) if len(edges) else None
    return Located(circuit, file, found)


def _role(score: float, position: str) -> str:
    return f"{'hinders' if score < 0 else 'helps'}, mostly at {position}"


def _chances(
    behaviour: Behaviour, level: Level, scores: Scores, size: int
) -> tuple[Float[np.ndarray, " nodes"] | None, Float[np.ndarray, " edges"] | None]:
    """How often each node and edge is chosen when the prompts are resampled. No pass is needed."""
    by_edges, units = isinstance(level, EdgeLevel), np.array(behaviour.bound.task.units)
    each = scores.edges if by_edges else scores.nodes
    if len(each) < 2 or len(set(units)) < 2:
        return None, None
    graph, tops = level.graph, inclusion(each, units, size, key=behaviour.key)
    nodes, edges = np.zeros(len(graph.nodes)), np.zeros(len(level))
    for items in map(level.pruned, tops):
        nodes[graph.ends[:, items] if by_edges else items + 1] += 1
        edges[items] += 1
    return nodes / len(tops), edges / len(tops) if by_edges else None


def _links(
    graph: Graph, kept: np.ndarray, shares: np.ndarray, chances: np.ndarray | None
) -> list[FoundEdge]:
    """The strongest of the kept edges, largest first."""
    numbers: Int[np.ndarray, " kept"] = np.flatnonzero(kept)
    return [
        FoundEdge(
            graph.name(edge),
            graph.nodes[graph.ends[0, edge]],
            graph.nodes[graph.ends[1, edge]],
            float(shares[edge]),
            None if chances is None else float(chances[edge]),
        )
        for edge in numbers[ranking(shares[numbers])][: 10 * MOST_LISTED]
    ]
