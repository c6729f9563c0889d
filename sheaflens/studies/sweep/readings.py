"""The activations of one source: read once, at every layer that a cell still needs."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from frontend_torch import Model
from sheaflens.objects.origin import Origin
from sheaflens.running.activations import capture
from sheaflens.running.fitting import sides
from sheaflens.running.identity import model_identity
from sheaflens.settings import Split
from sheaflens.studies.sweep.arrays import read_activations
from sheaflens.studies.sweep.cells import Source

Layer = Float[np.ndarray, "2 pairs d"]


@dataclass(frozen=True)
class Readings:
    """By layer, the pairs and then the non-paraphrases. `rows` maps their indices to its rows."""

    layers: dict[int, Layer]
    rows: tuple[dict[int, int] | range, dict[int, int]]
    origins: dict[int, Origin]

    def parts(self, split: Split, layers: Sequence[int]) -> list[Float[np.ndarray, "layers 2 n d"]]:
        """The four parts of a split."""
        rows = [[self.rows[part // 2][i] for i in indices] for part, indices in enumerate(split)]
        return [np.stack([self.layers[n][:, r] for n in layers], dtype=np.float32) for r in rows]


def shape(source: Source, model: Model | None) -> tuple[int, int, int]:
    """The numbers of pairs and of labelled non-paraphrases, and the width."""
    if model is not None and source.pairs is not None:
        return len(source.pairs), len(source.pairs.negatives), model.width
    _, _, n_pairs, width = read_activations(str(source.file)).shape
    return n_pairs, 0, width


def identity(source: Source, model: Model | None) -> dict[str, Any]:
    """Hashes of what the activations come from."""
    if model is None or source.pairs is None:
        with Path(str(source.file)).open("rb") as stream:
            return {"sha256": hashlib.file_digest(stream, "sha256").hexdigest()}
    return model_identity(model) | {"sha256": source.pairs.source.sha256}


def read(
    source: Source, model: Model | None, layers: Sequence[int], splits: Sequence[Split]
) -> Readings:
    """Read each pair that any split uses."""
    if model is None or source.pairs is None:
        array = read_activations(str(source.file))
        return Readings({n: array[n] for n in layers}, (range(array.shape[2]), {}), {})
    used = sorted({i for split in splits for i in (*split.fitted, *split.held_out)})
    others = sorted({i for s in splits for i in (*s.fitted_negatives, *s.held_out_negatives)})
    pairs = [source.pairs[i] for i in used] + [source.pairs.negatives[i] for i in others]
    settings = source.cells[0]
    while True:
        try:
            captured = capture(model, sides(pairs), layers, settings.protocol, settings.pooling)
            break
        except (torch.OutOfMemoryError, MemoryError):
            if model.token_budget == 1:
                raise
            model.token_budget //= 2
    origins = {n: found.origin for n, found in captured.items()}
    arrays = {n: np.stack(captured.pop(n).arrays) for n in layers}
    rows = {i: row for row, i in enumerate(used)}, {i: r for r, i in enumerate(others, len(used))}
    return Readings(arrays, rows, origins)
