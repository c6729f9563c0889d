"""The nodes and edges of a model, numbered and named as EAP-IG and MIB name them."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool, Int

from frontend_torch.sites import Site

PORTS = ("q", "k", "v")

_NODE = r"a\d{1,4}\.h\d{1,4}|m\d{1,4}"
_EDGE = re.compile(rf"(input|{_NODE})->(?:(a\d{{1,4}}\.h\d{{1,4}})<([qkv])>|(m\d{{1,4}}|logits))")


def node_name(site: Site) -> str:
    return f"m{site.block}" if site.index is None else f"a{site.block}.h{site.index}"


def node_site(name: str) -> Site | None:
    """The head or MLP of this name. The input and the logits are neither."""
    numbers = list(map(int, re.findall(r"\d+", name)))
    return None if not numbers else Site.head(*numbers) if numbers[1:] else Site.mlp(*numbers)


def edge_ends(name: str) -> tuple[str, str, str]:
    """An edge's sender, its receiver and, for a head, which of q, k and v it feeds."""
    if not (match := _EDGE.fullmatch("".join(name.split()))):
        raise ValueError(f"Unknown edge {name[:60]!r}: write one like a5.h5->a8.h6<v> or m0->m1.")
    return match[1], match[2] or match[4], match[3] or ""


@dataclass(frozen=True)
class Graph:
    """Nodes are the input, each block's heads and then its MLP, and the logits.

    All but the last send. A *receiver* is one input of a node: a head has three, so a block has its
    queries, then its keys, its values and its MLP. Edges are numbered by receiver, then by sender.
    With `parallel`, an MLP does not read the heads of its own block.
    """

    n_layers: int
    n_heads: int
    parallel: bool = False

    def __len__(self) -> int:
        return int(self.reach.sum())

    @cached_property
    def sites(self) -> list[Site]:
        """The nodes between the input and the logits."""
        return [
            Site.head(block, head) if head < self.n_heads else Site.mlp(block)
            for block in range(self.n_layers)
            for head in range(self.n_heads + 1)
        ]

    @cached_property
    def nodes(self) -> list[str]:
        return ["input", *map(node_name, self.sites), "logits"]

    def first_sender(self, block: int) -> int:
        return 1 + block * (self.n_heads + 1)

    def first_receiver(self, block: int) -> int:
        return block * (3 * self.n_heads + 1)

    @cached_property
    def owners(self) -> Int[np.ndarray, " receivers"]:
        """The node that each receiver belongs to."""
        within = np.append(np.tile(np.arange(self.n_heads), 3), self.n_heads)
        starts = [self.first_sender(block) for block in range(self.n_layers)]
        return np.append(np.add.outer(starts, within), len(self.nodes) - 1)

    @cached_property
    def reach(self) -> Int[np.ndarray, " receivers"]:
        """Each receiver reads this many of the first senders."""
        place = (self.owners - 1) % (self.n_heads + 1)
        return self.owners - np.where((place == self.n_heads) & (not self.parallel), 0, place)

    @cached_property
    def exists(self) -> Bool[np.ndarray, "receivers senders"]:
        """Its true entries, row by row, are the edges in order."""
        return np.arange(len(self.nodes) - 1) < self.reach[:, None]

    @cached_property
    def starts(self) -> Int[np.ndarray, " receivers"]:
        """The number of each receiver's first edge."""
        return np.cumsum(self.reach) - self.reach

    @cached_property
    def receivers(self) -> Int[np.ndarray, " edges"]:
        return np.repeat(np.arange(len(self.reach)), self.reach)

    @cached_property
    def ends(self) -> Int[np.ndarray, "2 edges"]:
        """The node that each edge leaves, and the node that it enters."""
        senders = np.arange(len(self)) - self.starts[self.receivers]
        return np.stack([senders, self.owners[self.receivers]])

    def name(self, edge: int) -> str:
        return f"{self.nodes[self.ends[0, edge]]}->{self._receiver_names[self.receivers[edge]]}"

    def find(self, name: str) -> int:
        """The number of the edge of this name."""
        source, target, port = edge_ends(name)
        sender = self._numbers[0].get(source)
        receiver = self._numbers[1].get(target + f"<{port}>" * bool(port))
        if sender is None or receiver is None or sender >= self.reach[receiver]:
            raise ValueError(
                f"A model of {self.n_layers} blocks with {self.n_heads} heads has no edge {name}: "
                "use a graph that was made for this model."
            )
        return int(self.starts[receiver] + sender)

    def relabelled(
        self, edges: Int[np.ndarray, " chosen"], heads: Int[np.ndarray, "layers heads"]
    ) -> Int[np.ndarray, " chosen"]:
        """The same edges, with head h of each block taking the number `heads[block, h]`."""
        moves = heads - np.arange(self.n_heads)
        senders = np.append(0, np.pad(moves, ((0, 0), (0, 1))))
        receivers = np.append(np.pad(np.tile(moves, 3), ((0, 0), (0, 1))), 0)
        sender, receiver = self.ends[0, edges], self.receivers[edges]
        return self.starts[receiver + receivers[receiver]] + sender + senders[sender]

    @cached_property
    def _receiver_names(self) -> list[str]:
        block = [f"<{port}>" for port in PORTS for _ in range(self.n_heads)] + [""]
        ports = block * self.n_layers + [""]
        return [self.nodes[node] + port for node, port in zip(self.owners, ports, strict=True)]

    @cached_property
    def _numbers(self) -> list[dict[str, int]]:
        return [{n: i for i, n in enumerate(names)} for names in (self.nodes, self._receiver_names)]
