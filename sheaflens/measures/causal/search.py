"""The smallest circuit that reaches a faithfulness, and how surely each part belongs to it."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Int

from core_jax.circuits.selection import area, pruned_once
from sheaflens.measures.causal.evidence import NOTHING
from sheaflens.measures.causal.levels import EdgeLevel, Items, Level
from sheaflens.measures.causal.shares import Behaviour, ratio
from sheaflens.results.figure import Figure

# The shares of all edges at which MIB compares methods.
SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)
GROWTH = 1.6
AT_ONCE = 4
CLOSE_ENOUGH = 0.02  # of the size


@dataclass(frozen=True)
class SizeSearch:
    """`items` are the first `size` of the ranking, less dead ends. `tried` is by size."""

    size: int
    items: Items
    tried: Mapping[int, float]


def smallest(
    behaviour: Behaviour, level: Level, order: Int[np.ndarray, " items"], target: float
) -> SizeSearch:
    """Grow the ranking's head until it is faithful enough, and then narrow that last step down.

    Faithfulness need not rise with size, so a smaller size between two that were tried may do too.
    """
    some = behaviour.affordable(25, steps=1)
    empty = level.run(some, [NOTHING], True, "Choosing a size")[:, 0]
    tried = {len(order): 1.0}
    steps = np.arange(np.ceil(np.log(len(order)) / np.log(GROWTH)))
    ladder = sorted({round(GROWTH**step) for step in steps} - {len(order)})
    ladder = [size for size in ladder if _has_member(level, order[:size])]
    low, high = (ladder[0] - 1 if ladder else len(order) - 1), len(order)
    while high - low > max(1, CLOSE_ENOUGH * high):
        between = np.unique(np.linspace(low, high, AT_ONCE + 2).round().astype(int))[1:-1]
        sizes = [size for size in ladder if low < size < high][:AT_ONCE] or between.tolist()
        values = level.run(some, [level.pruned(order[:n]) for n in sizes], True, "Choosing a size")
        shares = ratio(values - empty[:, None], some.clean - empty)
        tried |= dict(zip(sizes, shares.tolist(), strict=True))
        high = min(size for size, share in tried.items() if share >= target)
        low = max([low, *(size for size in sizes if size < high)])
    return SizeSearch(high, level.pruned(order[:high]), dict(sorted(tried.items())))


def curve(
    behaviour: Behaviour, level: Level, order: Int[np.ndarray, " items"]
) -> tuple[list[tuple[int, Figure]], Figure]:
    """The pruned size and the faithfulness at each of `SHARES`, and the area from there to 1."""
    some = behaviour.affordable(1.5 * len(SHARES), steps=1.2)
    circuits = [pruned_once(order[: int(share * len(order))], level.graph.ends) for share in SHARES]
    values = level.run(some, [NOTHING, *circuits], True, "Tracing faithfulness")
    shares = some.shares(values[:, 1:] - values[:, :1], some.clean - values[:, 0])
    heights = np.array([share.value for share in shares], float)
    return list(zip(map(len, circuits), shares, strict=True)), Figure.of(area(SHARES, heights))


def _has_member(level: Level, items: Items) -> bool:
    """One edge alone can run from the input straight to the logits."""
    return len(level.pruned(items)) > isinstance(level, EdgeLevel)
