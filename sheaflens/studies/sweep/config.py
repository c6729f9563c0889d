"""What a sweep covers, from Python or from a TOML file."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from sheaflens.data import Pairs, read_pairs
from sheaflens.data.documents import read_toml, with_keys
from sheaflens.data.facts import HUB as FACT_SETS
from sheaflens.data.files import fetch
from sheaflens.data.pairs import HUB as PAIR_SETS
from sheaflens.errors import InputError, check_choice
from sheaflens.settings import Settings

MEASURES = ("spectrum", "cross_validation", "stability", "influence", "retrieval")
MODEL_MEASURES = ("influence", "retrieval")
MODEL_KEYS = {
    **dict.fromkeys(("name", "quantize", "dtype", "revision", "blocks"), (str,)),
    "device_map": (str, dict),
    "token_budget": (int,),
}
DATA_SETS = (*PAIR_SETS, *FACT_SETS)
MOST_RESAMPLES = 1_000_000
LISTS = {
    "models": (str, dict),
    "pairs": (str,),
    "activations": (str,),
    "layers": (int, str),
    "restrictions": (str,),
    "k": (int,),
    "m": (int,),
    "seeds": (int,),
    "protocols": (str,),
    "measures": (str,),
}
VALUES = {
    **dict.fromkeys(("pooling", "facts", "columns", "fact_columns"), str),
    **{"fit": int, "shuffle": bool, "resamples": int},
}


@dataclass(frozen=True)
class SweepConfig:
    """Each list is an axis of the grid, and an empty one takes the studies' default.

    A model is a name, or a mapping of `name` and the options of `load_model`. `activations` are
    files that stand in for a model and its pairs. Every cell measures its spectrum and held-out
    discrimination, and `measures` adds more.
    """

    models: Sequence[str | Mapping[str, Any]] = ()
    pairs: Sequence[str] = ()
    activations: Sequence[str] = ()
    layers: Sequence[int] | str = ()
    restrictions: Sequence[str] = ("pca",)
    k: Sequence[int] = ()
    m: Sequence[int] = ()
    seeds: Sequence[int] = (0,)
    protocols: Sequence[str] = ("default",)
    measures: Sequence[str] = ()
    pooling: Any = "mean"
    fit: int | None = None
    shuffle: bool = True
    resamples: int = 10_000
    facts: str | None = None
    columns: str | None = None  # of the files in `pairs`, as for --columns
    fact_columns: str | None = None

    def __post_init__(self) -> None:
        for name, kinds in LISTS.items():
            given = getattr(self, name)
            items = list(given) if isinstance(given, list | tuple | range) else [given]
            items = [os.fspath(i) if isinstance(i, os.PathLike) else i for i in items]
            for item in items:
                _check_kind(name, item, kinds)
            if len(set(map(repr, items))) < len(items):
                raise InputError(f"{name} lists a value twice: remove the repeat.")
            if not items and name in ("restrictions", "seeds", "protocols"):
                raise InputError(f"{name} is empty: give a value, or leave it out.")
            object.__setattr__(self, name, tuple(items))
        for name, kind in VALUES.items():
            if getattr(self, name) is not None:
                _check_kind(name, getattr(self, name), (kind,))
        self._check_values()

    def _check_values(self) -> None:
        if not self.all_layers and any(isinstance(layer, str) for layer in self.layers):
            raise InputError(f'layers takes "all" or a list of numbers, not {list(self.layers)}.')
        for measure in self.measures:
            check_choice("measure", measure, MEASURES)
        for name, axis in (
            ("restriction", "restrictions"),
            ("protocol", "protocols"),
            ("seed", "seeds"),
        ):
            for value in getattr(self, axis):
                Settings(pooling=self.pooling, **{name: value})
        for options in self.model_options:
            for key, value in options.items():
                check_choice("model option", key, MODEL_KEYS)
                if value is not None:
                    _check_kind(key, value, MODEL_KEYS[key])
            if not options.get("name"):
                raise InputError("A table in models needs a name.")
        if not 100 <= self.resamples <= MOST_RESAMPLES:
            raise InputError(f"resamples must lie from 100 to {MOST_RESAMPLES:,}.")
        if self.activations and set(self.measures) & set(MODEL_MEASURES):
            raise InputError(
                "Influence and retrieval need a model: remove them, or the activations."
            )
        if self.activations and self.pairs and not self.models:
            raise InputError("pairs need a model to read them: add models, or remove pairs.")

    def read_pairs(self) -> dict[str, Pairs]:
        return {
            name: read_pairs(name, columns=None if name.lower() in PAIR_SETS else self.columns)
            for name in self.pairs
        } or {"built-in sample": read_pairs(columns=self.columns)}

    @property
    def all_layers(self) -> bool:
        return list(self.layers) == ["all"]

    @property
    def model_options(self) -> list[dict[str, Any]]:
        models = self.models or (() if self.activations else ("openai-community/gpt2",))
        return [{"name": model} if isinstance(model, str) else dict(model) for model in models]


def read_sweep(path: str | os.PathLike[str]) -> SweepConfig:
    """Read a TOML file of `SweepConfig`'s fields. Paths in it start at its own folder."""
    file = fetch(path, "", {})
    if not (table := read_toml(file)):
        raise file.error("the file sets nothing; give at least one key, such as models.")
    try:
        table = with_keys(table, [field.name for field in fields(SweepConfig)], "The sweep")
        return SweepConfig(**{k: _anchored(k, v, Path(path).parent) for k, v in table.items()})
    except InputError as error:
        raise file.error(str(error)) from None


def _anchored(key: str, value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_anchored(key, item, folder) for item in value]
    if key == "models" and isinstance(value, dict):
        options = with_keys(value, MODEL_KEYS, "A table in models")
        return {k: _anchored(key, v, folder) if k == "name" else v for k, v in options.items()}
    if key not in ("models", "pairs", "activations", "facts") or not isinstance(value, str):
        return value
    local = folder / os.path.expanduser(value)  # noqa: PTH111
    on_hub = not local.is_dir() if key == "models" else value.lower() in DATA_SETS
    return value if on_hub else str(local.absolute())


def _check_kind(name: str, value: Any, kinds: tuple[type, ...]) -> None:
    if type(value) not in kinds:
        wanted = {str: "text in quotes", int: "whole numbers", bool: "true or false"}[kinds[0]]
        raise InputError(f"{name} takes {wanted}, not {value!r}.")
