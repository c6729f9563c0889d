"""What a sweep covers, from Python or from a TOML file."""

import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal, Required, TypedDict, get_origin

import msgspec
from msgspec import Meta

from sheaflens.data.documents import read_toml, with_keys
from sheaflens.data.facts import HUB as FACT_SETS
from sheaflens.data.files import fetch
from sheaflens.data.pairs import HUB as PAIR_SETS
from sheaflens.errors import InputError
from sheaflens.results.plain import plain
from sheaflens.settings import Settings

KINDS = {
    "int": "whole numbers",
    "float": "numbers",
    "str": "text in quotes",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


class ModelEntry(TypedDict, total=False):
    """A model's name, and the options of `load_model`."""

    name: Required[str]
    revision: str | None
    quantize: str | None
    dtype: str | None
    untrained: bool
    seed: int
    blocks: str | None
    device_map: str | dict[str, Any] | None
    token_budget: int | None


class ArraysEntry(TypedDict, total=False):
    """A file of activations, with what it does not say itself."""

    file: Required[str]
    layers: list[Annotated[int, Meta(ge=0)]]
    sides: Annotated[list[str], Meta(min_length=2, max_length=2)]
    protocol: str


ENTRIES: dict[str, Any] = {"models": ModelEntry, "activations": ArraysEntry}


@dataclass(frozen=True)
class SweepConfig:
    """A grid of cells. Each list is an axis, and an empty one takes the studies' default.

    Every cell measures its spectrum and held-out discrimination. The manual's page on sweeps has a
    table of all the fields.

    Args:
        models: names, or mappings of `name` and the options of `load_model`. Each model after
            the first is compared with the first.
        pairs: files or data sets of paraphrases.
        activations: files that stand in for a model and its pairs.
        layers: numbers, or "all". `depths` gives them instead as shares of each model's depth.
        measures: what else each cell measures, such as "stability" or "influence".
        decompositions: whether to save each cell's. By default, those of small grids of arrays.

    Example:
        >>> SweepConfig(["openai-community/gpt2", "distilbert/distilgpt2"], layers="all", k=[32])
    """

    models: Sequence[str | ModelEntry] = ()
    pairs: Sequence[str] = ()
    activations: Sequence[str | ArraysEntry] = ()
    layers: Sequence[int | str] = ()
    restrictions: Sequence[str] = ()
    k: Sequence[int] = ()
    m: Sequence[int] = ()
    seeds: Sequence[int] = (0,)
    protocols: Sequence[str] = ("default",)
    measures: Sequence[str] = ()
    pooling: Literal["mean", "last"] = "mean"
    fit: int | None = None
    shuffle: bool = True
    resamples: Annotated[int, Meta(ge=100, le=1_000_000)] = 10_000
    facts: str | None = None
    columns: str | None = None  # of the files in `pairs`, as for --columns
    fact_columns: str | None = None
    depths: Sequence[Annotated[float, Meta(ge=0, le=1)]] = ()
    effect: str | None = None  # these six are for the measures influence and audit
    texts: Annotated[int, Meta(ge=2)] | None = None
    controls: Annotated[int, Meta(ge=2)] | None = None
    task: str = "agreement"
    direction: str = "mean_difference"
    position: str | int = "end"
    decompositions: bool | None = None
    held_out: int | None = None
    threshold: float | None = None  # these three are as --threshold, --positive and --encoding
    positive: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        Settings(pooling=self.pooling)
        for field in fields(self):
            value = _as_data(getattr(self, field.name))
            if get_origin(field.type) is Sequence:
                value = _axis(field.name, value if isinstance(value, list) else [value], field.type)
            else:
                value = _converted(field.name, value, field.type)
            object.__setattr__(self, field.name, value)
        self._check_values()

    def _check_values(self) -> None:
        if not self.all_layers and any(isinstance(layer, str) for layer in self.layers):
            raise InputError(f'layers takes "all" or a list of numbers, not {list(self.layers)}.')
        if self.depths and (self.layers or self.activations):
            raise InputError("depths are shares of a model's depth: remove layers and activations.")
        if not (self.seeds and self.protocols):
            raise InputError("seeds and protocols cannot be empty: give a value, or leave it out.")
        for name in ("restriction", "protocol", "seed"):
            for value in getattr(self, f"{name}s"):
                Settings(**{name: value})
        if self.activations and self.pairs and not self.models:
            raise InputError("pairs need a model to read them: add models, or remove pairs.")

    @property
    def all_layers(self) -> bool:
        return list(self.layers) == ["all"]

    @property
    def model_entries(self) -> list[ModelEntry]:
        models = self.models or (() if self.activations else ("openai-community/gpt2",))
        return [{"name": model} if isinstance(model, str) else model for model in models]

    @property
    def array_entries(self) -> list[ArraysEntry]:
        return [{"file": file} if isinstance(file, str) else file for file in self.activations]


def read_sweep(path: str | os.PathLike[str]) -> SweepConfig:
    """Read a TOML file of `SweepConfig`'s fields. Paths in it start at its own folder."""
    file = fetch(path, "", {})
    if not (table := read_toml(file, float)):
        raise file.error("the file sets nothing; give at least one key, such as models.")
    try:
        table = with_keys(table, [field.name for field in fields(SweepConfig)], "The sweep")
        return SweepConfig(**{k: _anchored(k, v, Path(path).parent) for k, v in table.items()})
    except InputError as error:
        raise file.error(str(error)) from None


def _anchored(key: str, value: Any, folder: Path) -> Any:
    """A value of the file, with its paths starting at the file's folder."""
    if isinstance(value, list):
        return [_anchored(key, item, folder) for item in value]
    if key in ENTRIES and isinstance(value, dict):
        entry = _entry(key, value)
        return entry | {n: _anchored(key, entry[n], folder) for n in ("name", "file") if n in entry}
    if key not in (*ENTRIES, "pairs", "facts", "task") or not isinstance(value, str):
        return value
    local = folder / os.path.expanduser(value)  # noqa: PTH111
    named = {"models": not local.is_dir(), "task": not local.is_file(), "activations": False}
    is_name = named.get(key, value.lower() in (*PAIR_SETS, *FACT_SETS))
    return value if is_name else str(local.absolute())


def _as_data(value: Any) -> Any:
    """Paths as text, ranges as lists, and NumPy's numbers as Python's."""
    if isinstance(value, list | tuple | range):
        return [_as_data(item) for item in value]
    if isinstance(value, Mapping):
        return {key: _as_data(item) for key, item in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else plain(value)


def _entry(key: str, table: Mapping[str, Any]) -> dict[str, Any]:
    return with_keys(table, ENTRIES[key].__annotations__, f"A table in {key}")


def _axis(name: str, items: list[Any], kind: Any) -> tuple[Any, ...]:
    if name in ENTRIES:
        items = [_entry(name, item) if isinstance(item, dict) else item for item in items]
    items = [_converted(name, item, *kind.__args__) for item in items]
    spelled = (msgspec.json.encode(i, order="sorted") if type(i) is dict else i for i in items)
    if len(set(spelled)) < len(items):
        raise InputError(f"{name} lists a value twice: remove the repeat.")
    return tuple(items)


def _converted(name: str, value: Any, kind: Any) -> Any:
    """msgspec checks the value, and its complaint is put in the words of a settings file."""
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError as error:
        found = re.fullmatch(
            r"Expected `(\w+)[^`]*`(.*?)(, got `.*?`)?( - at `\$\.(\w+).*)?", str(error)
        )
        if found is None:
            raise InputError(f"{name} cannot be {reprlib.repr(value)}: {error}.") from None
        wanted = KINDS.get(found[1], found[1]) + found[2]
        key, value = (found[5], value[found[5]]) if found[5] else (name, value)
        raise InputError(f"{key} takes {wanted}, not {reprlib.repr(value)}.") from None
