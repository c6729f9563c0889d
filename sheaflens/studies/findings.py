"""Collect a study's figures, notes and provenance as it runs."""

import hashlib
import json
import platform
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

import jax
from jaxtyping import PRNGKeyArray

from frontend_torch import Continuation, Model
from frontend_torch.digest import digest
from sheaflens.data import Source
from sheaflens.errors import InputError
from sheaflens.result import Figure, Result, plain
from sheaflens.version import VERSION

PACKAGES = ("jax", "torch", "transformers", "bitsandbytes", "numpy", "scipy", "gudhi")


class Figures:
    """What a measurement writes to. It needs no model."""

    def __init__(self) -> None:
        self.summary: dict[str, Figure] = {}
        self.details: dict[str, Any] = {}
        self.notes: list[str] = []

    def add(self, name: str, number: Any, null: float | None = None) -> None:
        """Add a number or a `core_jax.Interval` to the summary."""
        self.summary[name] = Figure.of(number, null)


class Findings(Figures):
    def __init__(self, study: str, model: Model, **settings: Any) -> None:
        super().__init__()
        self.study = study
        self.model = model
        self.settings = settings
        self.artifacts: dict[str, Any] = {}
        self._data: dict[str, Any] = {}

    def used(self, role: str, data: Any) -> None:
        """Record the hash of an input: a file's bytes, or the texts themselves."""
        if isinstance(source := getattr(data, "source", None), Source):
            self._data[role] = asdict(source)
            self.notes.append(f"{role.capitalize()}: {source.describe()}")
        else:
            hashed = hashlib.sha256(json.dumps(data, default=repr).encode()).hexdigest()
            self._data[role] = {"name": "given in Python", "sha256": hashed}

    def keep_continuations(
        self, prompts: Sequence[str], names: Sequence[str], rows: Sequence[Sequence[Continuation]]
    ) -> None:
        texts = {name: [c.text for c in row] for name, row in zip(names, rows, strict=True)}
        self.details["continuations"] = {"prompts": list(prompts), "texts": texts}

    def result(self) -> Result:
        provenance = {
            "model": self.model.name,
            "revision": self.model.revision,
            "dtype": str(self.model.hf.dtype).removeprefix("torch."),
            "quantization": self.model.quantization,
            "devices": {"torch": self.model.device.type, "jax": jax.default_backend()},
            "data": self._data,
            "seed": self.settings.get("seed"),
            "versions": versions(),
        }
        settings, details = plain(self.settings), plain(self.details)
        notes = tuple(dict.fromkeys(self.notes))
        return Result(
            self.study, settings, provenance, self.summary, details, notes, self.artifacts
        )


def study_keys(seed: int) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    """One key for drawing controls, and one for resampling."""
    draws, resamples = jax.random.split(jax.random.key(seed))
    return draws, resamples


def model_identity(model: Model) -> dict[str, str]:
    """Hashes of the weights and the tokenizer, by which a stored run knows its model."""
    if (weights := digest(model)) is None:
        raise InputError(
            f"{model.name} has offloaded weights or hooks, so a run that resumes cannot tell when "
            "it changes: remove the hooks, quantise it, or set a device_map that fits."
        )
    tokenizer = model.tokenizer
    rules = getattr(tokenizer, "backend_tokenizer", None)
    vocabulary = rules.to_str() if rules else sorted(tokenizer.get_vocab().items())
    text = f"{tokenizer.bos_token_id} {vocabulary}"
    return {"weights": weights, "tokenizer": hashlib.sha256(text.encode()).hexdigest()}


def versions() -> dict[str, str]:
    own = {"sheaflens": VERSION, "python": platform.python_version()}
    return own | {package: version(package) for package in PACKAGES}
