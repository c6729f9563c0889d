"""Put a study's parts together, with what is needed to repeat it."""

import hashlib
import json
import platform
from contextlib import suppress
from dataclasses import asdict
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import jax

from frontend_torch import Model
from sheaflens.data import Source
from sheaflens.results.part import Part
from sheaflens.results.plain import plain
from sheaflens.results.result import Result
from sheaflens.version import VERSION

PACKAGES = ("jax", "torch", "transformers", "bitsandbytes", "numpy", "scipy", "gudhi", "peft")


def assemble(study: str, model: Model, *parts: Part) -> Result:
    whole = Part.join(*parts)
    provenance = {
        **describe_model(model),
        "devices": {"torch": model.device.type, "jax": jax.default_backend()},
        "data": whole.data,
        "seed": whole.settings.get("seed"),
        "versions": versions(),
    }
    return Result(
        study,
        plain(whole.settings),
        plain(provenance),
        whole.figures,
        plain(whole.details),
        tuple(whole.notes),
        whole.artifacts,
        whole.answers,
    )


def describe_model(model: Model) -> dict[str, Any]:
    """What was really loaded."""
    optional = {"untrained": model.untrained, "base": model.base}
    return {
        "model": model.name,
        "revision": model.revision,
        "dtype": str(model.hf.dtype).removeprefix("torch."),
        "quantization": model.quantization,
        **{name: value for name, value in optional.items() if value is not None},
    }


def used(role: str, data: Any) -> Part:
    """The hash of an input: of a file's bytes, or of the values themselves."""
    if isinstance(source := getattr(data, "source", None), Source):
        return Part(
            data={role: asdict(source)}, notes=[f"{role.capitalize()}: {source.describe()}"]
        )
    hashed = hashlib.sha256(json.dumps(plain(data)).encode()).hexdigest()
    return Part(data={role: {"name": "given in Python", "sha256": hashed}})


def versions() -> dict[str, str]:
    own = {"sheaflens": VERSION, "python": platform.python_version()}
    for package in PACKAGES:
        with suppress(PackageNotFoundError):  # gudhi and peft may be absent
            own[package] = version(package)
    return own
