"""What `locate` and the causal tests of a circuit store."""

from dataclasses import dataclass

from sheaflens.results.figure import Figure


@dataclass(frozen=True)
class CausalTests:
    """`prefix` starts its figures' names. `drops` is the faithfulness lost without a member."""

    prefix: str
    ablation: str
    prompts: int
    compared_prompts: int
    members: list[str]
    drops: list[Figure]


@dataclass(frozen=True)
class Maps:
    """The axes of the maps. Their values are the summary's figures."""

    n_layers: int
    n_heads: int
    positions: list[str]
    leading_heads: list[str]  # as sites, such as head.9.6
    node_prompts: int
    position_prompts: int


@dataclass(frozen=True)
class Estimate:
    """A node's or an edge's share of the behaviour, by exact patching and by both estimates."""

    name: str
    exact: float | None
    plain: float | None
    integrated: float | None


@dataclass(frozen=True)
class Estimates:
    prompts: int
    n_edges: int
    nodes: list[Estimate]
    edges: list[Estimate]


@dataclass(frozen=True)
class FoundMember:
    """`node` is its name in a graph's JSON, and `chance` that of being chosen in a resample."""

    name: str
    node: str
    layer: int
    position: str
    score: float | None
    chance: float | None


@dataclass(frozen=True)
class FoundEdge:
    """From one `node` to another, or from "input", or to "logits"."""

    name: str
    source: str
    target: str
    score: float | None
    chance: float | None = None


@dataclass(frozen=True)
class Found:
    """`search` has each size that was tried and its faithfulness on the prompts that chose it.

    `curve` has the same on held-out prompts, for fixed shares of the edges.
    """

    level: str
    total: int
    prompts: int
    members: list[FoundMember]
    edges: list[FoundEdge]
    search: list[tuple[int, float | None]]
    curve: list[tuple[int, Figure]]
