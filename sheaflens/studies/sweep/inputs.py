"""What a sweep's measures need besides the model and its pairs."""

import pkgutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

from sheaflens.errors import InputError, check_choice
from sheaflens.measures.sheaf import MEASURES
from sheaflens.storage.resumable import hashed
from sheaflens.studies.sweep import measures
from sheaflens.studies.sweep.config import SweepConfig

# The keys that decide a cell's figures without being among its Settings.
SHARED = ("resamples", "effect", "texts", "controls", "direction", "position")


@dataclass(frozen=True)
class Inputs:
    """`data` has an entry for each measure that runs the model: what its `read` gave, or None."""

    config: SweepConfig
    data: Mapping[str, Any]

    @classmethod
    def read(cls, config: SweepConfig) -> "Inputs":
        on_model = [module.name for module in pkgutil.iter_modules(measures.__path__)]
        for name in config.measures:
            check_choice("measure", name, [*MEASURES, *on_model])
        asked = [name for name in config.measures if name in on_model]
        if asked and config.activations:
            raise InputError(
                f"The measure {asked[0]} needs a model: remove it, or the activations."
            )
        readers = {name: getattr(model_measure(name), "read", None) for name in asked}
        return cls(config, {name: read and read(config) for name, read in readers.items()})

    @property
    def on_arrays(self) -> Sequence[str]:
        return [name for name in self.config.measures if name not in self.data]

    def identity(self) -> str:
        shared = [getattr(self.config, key) for key in SHARED]
        return hashed(sorted(self.config.measures), shared, _contents(self.data))


def model_measure(name: str) -> ModuleType:
    return import_module(f"{measures.__name__}.{name}")


def _contents(data: Mapping[str, Any]) -> dict[str, Any]:
    """What was read, and not the file that it came from, which may move or be read another way."""
    return {name: list(item) if isinstance(item, Sequence) else item for name, item in data.items()}
