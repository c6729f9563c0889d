"""A circuit as numbered items, either sites or edges, that can be kept or made corrupt."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Int

from core_jax.circuits.selection import pruned
from frontend_torch import Model
from frontend_torch.edges.circuits import split_model, with_edges
from frontend_torch.edges.graph import Graph
from frontend_torch.edges.scene import Split
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.patching import circuit_job, patched
from sheaflens.circuits import Circuit
from sheaflens.measures.causal.shares import Behaviour, Values

Items = Int[np.ndarray, " chosen"]
Heads = Int[np.ndarray, "layers heads"]


@dataclass(frozen=True)
class SiteLevel:
    """An item is a head or an MLP at one of `positions`, of which None means every token.

    Items are numbered by position, and then in the graph's order. With `mlps_run`, keeping a
    circuit alone leaves all MLPs to run.
    """

    graph: Graph
    positions: Sequence[str | None] = (None,)
    mlps_run: bool = False

    def __len__(self) -> int:
        return len(self.graph.sites)

    def pruned(self, items: Items) -> Items:
        return items

    def relabelled(self, items: Items, heads: Heads) -> Items:
        moves = np.pad(heads - np.arange(self.graph.n_heads), ((0, 0), (0, 1))).ravel()
        return items + moves[items % len(self)]

    def run(
        self, behaviour: Behaviour, circuits: Sequence[Items], kept: bool, title: str
    ) -> Values:
        """Each prompt's metric with each circuit alone `kept` clean, or else alone corrupt."""
        graph, bound = self.graph, behaviour.bound
        masks = torch.zeros(len(circuits), len(self.positions) * len(self), dtype=torch.bool)
        for mask, items in zip(masks, circuits, strict=True):
            mask[items] = True
        shaped = masks.view(len(circuits), -1, graph.n_layers, graph.n_heads + 1).unbind(1)
        places = {name: [at for (at,) in bound.columns(name)] for name in self.positions if name}
        inverted = torch.tensor([True] * graph.n_heads + [not self.mlps_run]) if kept else None
        members = dict(zip(self.positions, shaped, strict=True))
        job = circuit_job(behaviour.contrast, members, places, inverted)
        return patched(behaviour.contrast, [job], title)[0].cpu().numpy()


@dataclass(frozen=True)
class EdgeLevel:
    """An item is an edge of the graph, at every token."""

    split: Split

    def __len__(self) -> int:
        return len(self.graph)

    @property
    def graph(self) -> Graph:
        return self.split.graph

    def pruned(self, items: Items) -> Items:
        return pruned(items, self.graph.ends)

    def relabelled(self, items: Items, heads: Heads) -> Items:
        return self.graph.relabelled(items, heads)

    def run(
        self, behaviour: Behaviour, circuits: Sequence[Items], kept: bool, title: str
    ) -> Values:
        """Each prompt's metric with each circuit alone `kept` clean, or else alone corrupt."""
        asked = [(items, kept) for items in circuits]
        return with_edges(self.split, behaviour.contrast, asked, title).numpy()


Level = SiteLevel | EdgeLevel


@dataclass(frozen=True)
class Claim:
    """A circuit's items, and for each of its members the items that remain without it."""

    level: Level
    items: Items
    names: Sequence[str]
    without: Sequence[Items]


def claim(model: Model, circuit: Circuit, split: Split | None = None) -> Claim:
    """A circuit that has wires is those edges, and any other is its members."""
    members = circuit.members
    names = [member.name if member.everywhere else str(member) for member in members]
    graph = Graph(model.n_layers, head_shape(model)[0])
    numbers = {site: number for number, site in enumerate(graph.sites)}
    nodes = np.array([numbers[member.site] for member in members])
    if circuit.wires:
        level = EdgeLevel(split or split_model(model))
        items = np.array(list(map(level.graph.find, circuit.wires)))
        ends = level.graph.ends[:, items]
        return Claim(level, items, names, [items[(ends != node + 1).all(0)] for node in nodes])
    where = [None if member.everywhere else member.position for member in members]
    positions = list(dict.fromkeys(where))
    items = nodes + len(numbers) * np.array(list(map(positions.index, where)))
    without = [np.delete(items, i) for i in range(len(items))]
    return Claim(SiteLevel(graph, positions, circuit.mlps_run), items, names, without)
