"""The grid: sources of activations, and the cells of each."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from sheaflens.data import Pairs
from sheaflens.errors import InputError
from sheaflens.settings import Settings
from sheaflens.studies.sweep.config import SweepConfig

MOST_CELLS = 100_000


@dataclass(frozen=True)
class Source:
    """A model reading some pairs under a protocol, or a file of activations."""

    model: dict[str, Any] | None
    pairs: Pairs | None
    file: str | None
    labels: Mapping[str, str | None]  # model, data and protocol, for the table
    cells: list[Settings]


def sources(config: SweepConfig) -> list[Source]:
    """Every source with its cells, each model's together. No weights are loaded."""
    data = config.read_pairs()
    data_labels = _short([*data, *config.activations])
    names = _short([options["name"] for options in config.model_options])
    found = []
    for options in config.model_options:
        extras = [str(options[key]) for key in ("revision", "quantize", "dtype") if key in options]
        label = " ".join([names[options["name"]], *extras])
        layers = _model_layers(config, options)
        for (name, pairs), protocol in product(data.items(), config.protocols):
            Settings(fit=config.fit).split_sizes(len(pairs))
            labels = {"model": label, "data": data_labels[name], "protocol": protocol}
            found.append(Source(options, pairs, None, labels, _cells(config, layers, protocol)))
    for file in config.activations:
        from sheaflens.studies.sweep.arrays import read_activations

        depth, _, n_pairs, _ = read_activations(file).shape
        Settings(fit=config.fit).split_sizes(n_pairs)
        stored = range(depth) if config.all_layers or not config.layers else _numbers(config)
        if not all(0 <= layer < depth for layer in stored):
            raise InputError(f"{file} has layers 0 to {depth - 1}: list only those in layers.")
        file_labels = {"model": None, "data": data_labels[file], "protocol": None}
        found.append(Source(None, None, file, file_labels, _cells(config, stored, "default")))
    _check_count(sum(len(source.cells) for source in found))
    return found


def _model_layers(config: SweepConfig, options: dict[str, Any]) -> Sequence[int | None]:
    if not config.layers:
        return [None]
    if not config.all_layers:
        return _numbers(config)
    from frontend_torch.loading.load import count_layers

    return range(count_layers(options["name"], revision=options.get("revision")) + 1)


def _numbers(config: SweepConfig) -> list[int]:
    return [int(layer) for layer in config.layers]


def _cells(config: SweepConfig, layers: Sequence[int | None], protocol: str) -> list[Settings]:
    ks, ms = (values or (None,) for values in (config.k, config.m))
    axes = (config.seeds, layers, config.restrictions, ks, ms)
    _check_count(math.prod(map(len, axes)))
    return [
        Settings(layer, k, m, name, protocol, config.pooling, config.fit, config.shuffle, seed)
        for seed, layer, name, k, m in product(*axes)
    ]


def _check_count(count: int) -> None:
    if count > MOST_CELLS:
        raise InputError(
            f"The grid has {count:,} cells, over the limit of {MOST_CELLS:,}: split it."
        )


def _short(paths: Sequence[str]) -> dict[str, str]:
    """A file's or folder's own name, unless two share it."""
    names = {path: Path(path).name if Path(path).exists() else path for path in paths}
    return names if len(set(names.values())) == len(names) else {path: path for path in paths}
