"""A score for every edge of a model, and the JSON in which EAP-IG and MIB keep them."""

import json
from dataclasses import dataclass, field
from typing import Annotated

import msgspec
import numpy as np
from jaxtyping import Bool, Float

from frontend_torch.edges.graph import Graph
from sheaflens.circuits.circuit import MOST_EDGES, Circuit, Member
from sheaflens.circuits.documents import Named
from sheaflens.data.files import File, fetch
from sheaflens.errors import InputError

MOST_GRAPH_EDGES = 20_000_000

Size = Annotated[int, msgspec.Meta(ge=1, le=1000)]


@dataclass(frozen=True)
class _Shape:
    n_layers: Size
    n_heads: Size
    parallel_attn_mlp: bool = False
    d_model: int | None = None


@dataclass(frozen=True)
class _Entry:
    score: float | None = None
    in_graph: bool = False


@dataclass(frozen=True)
class _Document:
    cfg: _Shape
    nodes: dict[str, bool | _Entry]
    edges: dict[str, _Entry]


@dataclass(frozen=True, eq=False)
class EdgeScores:
    """`scores` has the graph's order of edges, and `kept` marks those that are in the circuit.

    A score is the change in the metric when that edge alone is corrupt, so an edge that helps is
    negative, as in MIB's files. `width` is that of the residual stream.
    """

    name: str
    graph: Graph
    width: int | None
    scores: Float[np.ndarray, " edges"] = field(repr=False)
    kept: Bool[np.ndarray, " edges"] = field(repr=False)

    def __getitem__(self, edge: str) -> float:
        return float(self.scores[self.graph.find(edge)])

    def circuit(self) -> Circuit:
        """The kept edges, as a circuit whose members are the nodes that they touch."""
        graph, ends = self.graph, self.graph.ends[:, self.kept]
        nodes = [node for node in np.unique(ends).tolist() if 0 < node <= len(graph.sites)]
        if not nodes:
            raise InputError(
                f"{self.name} has no edge of a head or an MLP with in_graph set: choose some with "
                "sheaflens locate --graph."
            )
        nodes.sort(key=lambda node: graph.sites[node - 1].index is None)
        members = (Member(graph.sites[n - 1], role="in the graph", everywhere=True) for n in nodes)
        place = {node: i for i, node in enumerate(nodes)}
        ranked = ends.T[np.argsort(-np.abs(self.scores[self.kept]), kind="stable")].tolist()
        pairs = dict.fromkeys((place[a], place[b]) for a, b in ranked if a in place and b in place)
        wires = tuple(map(graph.name, np.flatnonzero(self.kept).tolist()))
        return Circuit(self.name, tuple(members), tuple(pairs)[:MOST_EDGES], wires=wires)

    def as_text(self) -> str:
        """The JSON that `read_graph`, EAP-IG and MIB read."""
        graph = self.graph
        used = {0, len(graph.nodes) - 1, *np.unique(graph.ends[:, self.kept]).tolist()}
        rows = enumerate(zip(self.scores.tolist(), self.kept.tolist(), strict=True))
        document = {
            "cfg": vars(_Shape(graph.n_layers, graph.n_heads, graph.parallel, self.width)),
            "nodes": {name: {"in_graph": i in used} for i, name in enumerate(graph.nodes)},
            "edges": {graph.name(i): {"score": s, "in_graph": kept} for i, (s, kept) in rows},
        }
        return json.dumps(document, allow_nan=False)


def read_graph(source: Named) -> EdgeScores:
    """Read a graph's JSON, as EAP-IG, MIB and `locate` write it.

    Args:
        source: The file, which may be compressed.

    Returns:
        Every edge's score, and whether it is in the circuit. An edge that the file leaves out has
        the score 0, and is not.
    """
    return parse_graph(fetch(source, "", {}))


def parse_graph(file: File) -> EdgeScores:
    try:
        document = msgspec.json.decode(file.text(), type=_Document)
    except (msgspec.DecodeError, RecursionError) as error:
        raise file.error(f"{error}; give a graph's JSON, with cfg, nodes and edges.") from None
    shape = document.cfg
    graph = Graph(shape.n_layers, shape.n_heads, shape.parallel_attn_mlp)
    if 3 * (shape.n_layers * shape.n_heads) ** 2 > 2 * MOST_GRAPH_EDGES:
        raise file.error(f"its model is over the limit of {MOST_GRAPH_EDGES:,} edges.")
    try:
        edges = list(map(graph.find, document.edges))
    except ValueError as error:
        raise file.error(str(error)) from None
    scores, kept = np.zeros(len(graph)), np.zeros(len(graph), bool)
    scores[edges] = [entry.score or 0 for entry in document.edges.values()]
    kept[edges] = [entry.in_graph for entry in document.edges.values()]
    # A node that is switched off takes its edges with it. The two ends are always there.
    entries = (document.nodes.get(name, True) for name in graph.nodes[1:-1])
    on = np.array([True, *(e if isinstance(e, bool) else e.in_graph for e in entries), True])
    return EdgeScores(file.name, graph, shape.d_model, scores, kept & on[graph.ends].all(0))
