"""The grid: its subjects, and the cells of each. No weights are loaded."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sheaflens.data import Pairs, read_pairs
from sheaflens.data.pairs import HUB as PAIR_SETS
from sheaflens.errors import InputError
from sheaflens.results.details.sweep import Row
from sheaflens.settings import Settings
from sheaflens.studies.sweep.config import ModelEntry, SweepConfig

if TYPE_CHECKING:
    from sheaflens.studies.sweep.arrays import Series

MOST_CELLS = 100_000
MOST_SAVED = 100  # cells of arrays, for their decompositions to be saved unasked
READING = ("columns", "threshold", "positive", "encoding")
NAMING = ("revision", "quantize", "dtype")  # the options that a model's label always shows


@dataclass(frozen=True)
class Subject:
    """A model reading some pairs under a protocol, or a series of a user's arrays.

    `label` holds its model, data and protocol, and `saved` says to save its decompositions.
    """

    number: int
    label: Row
    cells: Sequence[Settings]
    saved: bool
    model: ModelEntry | None = None
    pairs: Pairs | None = None
    series: Series | None = None


def subjects(config: SweepConfig) -> list[Subject]:
    """Every subject with its cells, each model's together."""
    found: list[Subject] = []
    for label, cells, contents in (*_of_models(config), *_of_arrays(config)):
        found.append(Subject(len(found), label, cells, **contents))
        _check_count(sum(len(subject.cells) for subject in found))
    return found


def _of_models(config: SweepConfig) -> Iterator[tuple[Row, list[Settings], dict[str, Any]]]:
    if not (entries := config.model_entries):
        return
    options = {key: getattr(config, key) for key in READING}
    data = {
        name: read_pairs(name, **({} if name.lower() in PAIR_SETS else options))
        for name in config.pairs
    } or {"built-in sample": read_pairs(**options)}
    names = _short(list(data))
    for entry, model in zip(entries, _model_labels(entries), strict=True):
        layers = _model_layers(config, entry)
        for (name, pairs), protocol in product(data.items(), config.protocols):
            Settings(fit=config.fit, held_out=config.held_out).split_sizes(len(pairs))
            contents = {"saved": bool(config.decompositions), "model": entry, "pairs": pairs}
            yield Row(model, names[name], protocol), _cells(config, layers, protocol), contents


def _of_arrays(config: SweepConfig) -> Iterator[tuple[Row, list[Settings], dict[str, Any]]]:
    names = _short([entry["file"] for entry in config.array_entries])
    for entry in config.array_entries:
        from sheaflens.studies.sweep.arrays import read_series

        found = read_series(entry)
        for series in found:
            Settings(fit=config.fit, held_out=config.held_out).split_sizes(series.shape[0])
            held = sorted(series.layers)
            layers = held if config.all_layers or not config.layers else _numbers(config)
            if not set(layers) <= set(held):
                raise InputError(f"{series.file} has the layers {held}: list only those in layers.")
            cells = _cells(config, layers, entry.get("protocol", "default"))
            few = len(cells) * len(found) <= MOST_SAVED
            saved = few if config.decompositions is None else config.decompositions
            data = names[series.file] + (f": {series.name}" if len(found) > 1 else "")
            yield Row(data=data), cells, {"saved": saved, "series": series}


def _model_labels(entries: Sequence[ModelEntry]) -> list[str]:
    """Each name with the options that make it another model, and any more that tell two apart."""
    names = _short([entry["name"] for entry in entries])

    def label(entry: Any, *, whole: bool) -> str:
        words = [names[entry["name"]], *(entry[key] for key in NAMING if entry.get(key))]
        words += ["untrained"] * bool(entry.get("untrained"))
        rest = sorted(entry.keys() - {"name", "untrained", *NAMING}) if whole else ()
        return " ".join([*words, *(f"{key}={entry[key]}" for key in rest)])

    brief = [label(entry, whole=False) for entry in entries]
    labels = [label(e, whole=brief.count(b) > 1) for e, b in zip(entries, brief, strict=True)]
    if len(set(labels)) < len(labels):
        raise InputError("models lists a model twice: remove the repeat.")
    return labels


def _model_layers(config: SweepConfig, entry: ModelEntry) -> Sequence[int | None]:
    if not (config.all_layers or config.depths):
        return _numbers(config) or [None]
    from frontend_torch.loading.load import count_layers

    count = count_layers(entry["name"], revision=entry.get("revision"))
    return sorted({round(depth * count) for depth in config.depths}) or range(count + 1)


def _numbers(config: SweepConfig) -> list[int]:
    return [int(layer) for layer in config.layers]


def _cells(config: SweepConfig, layers: Sequence[int | None], protocol: str) -> list[Settings]:
    maps, ks, ms = (values or (None,) for values in (config.restrictions, config.k, config.m))
    axes: tuple[Any, ...] = (config.seeds, layers, maps, ks, ms)
    _check_count(math.prod(map(len, axes)))
    shared = {key: getattr(config, key) for key in ("pooling", "fit", "held_out", "shuffle")}
    return [
        Settings(layer, k, m, name, protocol, seed=seed, **shared)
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
