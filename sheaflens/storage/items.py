"""Save and load decompositions, steering vectors and results. Nothing is pickled."""

from __future__ import annotations

import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sheaflens.errors import InputError
from sheaflens.objects.origin import Origin
from sheaflens.outputs import check_version, staged
from sheaflens.results.result import Result

if TYPE_CHECKING:
    import core_jax
    from sheaflens.objects.vectors import SteeringVector

FORMAT_VERSION = 1
MANIFEST = "sheaflens.json"
VECTOR_FILES = (".gguf", ".safetensors")


def save(
    item: core_jax.Decomposition | SteeringVector | Result, path: str | os.PathLike[str]
) -> None:
    """Write a new folder or, for a vector, a new .gguf or .safetensors file."""
    path = Path(path)
    if isinstance(item, Result):
        item.save(path)
        return
    manifest, arrays = describe(item)
    if path.suffix.lower() in VECTOR_FILES:
        from sheaflens.storage.exchange import write_vector

        write_vector(item, manifest, path)
        return
    import orbax.checkpoint as ocp

    with staged(path, folder_ok=True) as draft, ocp.StandardCheckpointer() as checkpointer:
        draft.mkdir()
        checkpointer.save(draft / "arrays", arrays)
        (draft / MANIFEST).write_text(json.dumps(manifest, indent=1), encoding="utf-8")


def load(path: str | os.PathLike[str], *, layer: int | None = None) -> Any:
    """Read what `save` wrote, or another tool's control vector.

    `layer` picks one vector from a file of several, and must otherwise be the stored layer.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() in VECTOR_FILES:
        from sheaflens.storage.exchange import read_vector

        item = read_vector(path, layer)
    elif (path / MANIFEST).is_file():
        item = _load_folder(path)
    elif (result := path / "result.json" if path.is_dir() else path).suffix == ".json":
        if not result.is_file():
            raise InputError(f"{path} holds neither {MANIFEST} nor result.json.")
        return Result.from_json(result)
    else:
        raise InputError(f"Cannot read {path}: give a saved folder, .json, .gguf or .safetensors.")
    if layer not in (None, stored := getattr(item, "layer", layer)):
        raise InputError(f"{path} is for layer {stored}, not layer {layer}: use its own layer.")
    return item


def describe(item: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The manifest, and the arrays on the host so that they open on any device."""
    import jax

    import core_jax
    from sheaflens.objects.vectors import SteeringVector

    if not isinstance(item, core_jax.Decomposition | SteeringVector):
        raise InputError(f"Cannot save a {type(item).__name__}.")
    arrays = {name: value for name, value in vars(item).items() if isinstance(value, jax.Array)}
    fields = {name: value for name, value in vars(item).items() if name not in arrays}
    if "origin" in fields:
        fields["origin"] = asdict(fields["origin"])
    kind = "vector" if isinstance(item, SteeringVector) else "decomposition"
    return {"format_version": FORMAT_VERSION, "kind": kind, **fields}, jax.device_get(arrays)


def rebuild(path: Path, manifest: dict[str, Any], arrays: dict[str, Any]) -> Any:
    import jax.numpy as jnp

    import core_jax
    from sheaflens.objects.decomposition import Decomposition
    from sheaflens.objects.vectors import SteeringVector

    fields = {**manifest, **{name: jnp.asarray(value) for name, value in arrays.items()}}
    check_version(path, fields.pop("format_version"), FORMAT_VERSION)
    kind = {"vector": SteeringVector, "decomposition": Decomposition}[fields.pop("kind")]
    if "origin" not in fields:
        return core_jax.Decomposition(**fields)
    return kind(**{**fields, "origin": Origin.from_json(fields["origin"])})


def _load_folder(path: Path) -> Any:
    import orbax.checkpoint as ocp

    try:
        manifest = json.loads((path / MANIFEST).read_text(encoding="utf-8"))
        check_version(path, manifest["format_version"], FORMAT_VERSION)
        with ocp.PyTreeCheckpointer() as checkpointer:
            return rebuild(path, manifest, checkpointer.restore(path.absolute() / "arrays"))
    except InputError:
        raise
    except Exception as error:  # orbax reports a damaged array as a bare Exception
        raise InputError(f"{path} is damaged or incomplete: copy or save it again.") from error
