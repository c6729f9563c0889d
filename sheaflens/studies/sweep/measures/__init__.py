"""The measures of a sweep that run the model. A file here is a measure, under the file's name.

It has `measure(model, cell, config, data)`, which takes a `Fitted` cell and returns a `Part`. If it
needs data of its own, it also has `read(config)`: that runs once, before any model loads, and gives
`data`. The measures that need only the pairs' activations are in `sheaflens.measures.sheaf`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sheaflens.measures.splits import PairSplit
    from sheaflens.objects.decomposition import Decomposition
    from sheaflens.running.activations import Captured
    from sheaflens.settings import Settings


@dataclass(frozen=True)
class Fitted:
    """One cell. `read` gives other texts' activations at its layer, from one pass for all cells."""

    settings: Settings
    dec: Decomposition
    split: PairSplit
    read: Callable[[Sequence[str]], Captured]
