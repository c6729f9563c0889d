"""Attribution for every node and edge, and how well exact patching bears it out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from core_jax.circuits.selection import correlation, ranking
from frontend_torch.edges.attribution import attribute
from frontend_torch.edges.circuits import with_edges
from frontend_torch.edges.scene import Split
from sheaflens.measures.causal.maps import named_positions
from sheaflens.measures.causal.shares import Behaviour, ratio
from sheaflens.results.details.causal import Estimate, Estimates
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

METHODS = {"plain": 0, "integrated": 5}  # by their steps
CHECKED = 20
MOST_SCORES = 200_000_000  # prompts × edges, for each method


@dataclass(frozen=True)
class Scores:
    """The metric that each prompt is estimated to lose with one edge or node corrupt.

    `places` has each node's mean at the task's named positions.
    """

    edges: Float[np.ndarray, "prompts edges"]
    nodes: Float[np.ndarray, "prompts sites"]
    places: Mapping[str, Float[np.ndarray, " sites"]]


@dataclass(frozen=True)
class Attributed:
    """`behaviour` holds the prompts that were scored, and `scores` is by method."""

    behaviour: Behaviour
    scores: Mapping[str, Scores]
    figures: Mapping[str, Figure]
    checks: Estimates

    def part(self) -> Part:
        figures = {f"attribution.{name}": figure for name, figure in self.figures.items()}
        return Part(figures, details={"estimates": self.checks})


def attributed(
    behaviour: Behaviour, split: Split, exact: Float[np.ndarray, "first_prompts sites"]
) -> Attributed:
    """`exact` is what patching each node did to the first of these prompts."""
    graph, some = split.graph, behaviour.affordable(25, steps=1.5)
    if some.thrifty:
        some = some.take(range(min(len(some), max(2, MOST_SCORES // len(graph)))))
    named, scores = named_positions(some.bound), {}
    figures: dict[str, Figure] = {}
    for name, found in zip(
        METHODS, attribute(split, some.contrast, [*METHODS.values()]), strict=True
    ):
        tokens = [-each.numpy() for each in found.nodes]
        places = {
            place: np.mean([each[at] for each, at in zip(tokens, columns, strict=True)], 0)
            for place, columns in named.items()
        }
        sums = np.stack([each.sum(0) for each in tokens])
        scores[name] = Scores(found.edges.neg_().numpy(), sums, places)
        shares = zip(graph.sites, some.shares(sums, some.gap), strict=True)
        figures |= {f"{name}.{site}": share for site, share in shares}

    few = some.affordable(CHECKED / 2, steps=0.3)
    top = ranking(scores["integrated"].edges.mean(0))[:CHECKED]
    values = with_edges(
        split, few.contrast, [(edge[None], False) for edge in top], "Checking edges"
    )
    lost = few.clean[:, None] - values.numpy()
    edges = _compared(
        list(map(graph.name, top)), some, lost, [s.edges[:, top] for s in scores.values()]
    )
    nodes = _compared(list(map(str, graph.sites)), some, exact, [s.nodes for s in scores.values()])
    nodes = sorted(nodes, key=lambda node: -abs(node.integrated or 0))[:CHECKED]
    for kind, checked in (("nodes", nodes), ("edges", edges)):
        for name in METHODS:
            pairs = np.array([(each.exact, getattr(each, name)) for each in checked], float)
            figures[f"{name}.agreement.{kind}"] = Figure.of(correlation(*pairs.T))
    return Attributed(some, scores, figures, Estimates(len(some), len(graph), nodes, edges))


def _compared(
    names: list[str], behaviour: Behaviour, exact: np.ndarray, estimates: list[np.ndarray]
) -> list[Estimate]:
    """All three on the same prompts: those that were patched exactly."""
    count = min(len(exact), len(behaviour))
    shares = (ratio(each[:count], behaviour.gap[:count]).tolist() for each in (exact, *estimates))
    return [Estimate(*row) for row in zip(names, *shares, strict=True)]
