"""Save and load results, decompositions, subspaces and steering vectors. Nothing is pickled.

`import sheaflens` loads this module, so it imports the formats only when they are used.
"""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sheaflens.errors import InputError
from sheaflens.outputs import staged, write_files
from sheaflens.results.result import Result

if TYPE_CHECKING:
    import core_jax
    from sheaflens.objects.subspace import Subspace
    from sheaflens.objects.vectors import Vector

    Item = Result | core_jax.SheafFit | Subspace | Vector

VECTOR_FILES = (".gguf", ".safetensors")


def save(item: Item, path: str | os.PathLike[str]) -> None:
    """Store an item, whole or not at all. Nothing is overwritten.

    Args:
        item: a result, a decomposition, a subspace or a steering vector.
        path: a new or empty folder or, for a vector, a new .gguf or .safetensors file.

    Example:
        >>> sl.save(sl.decompose(model, pairs), "runs/decomposition")
    """
    path = Path(path)
    if isinstance(item, Result):
        with staged(path, folder_ok=True) as draft:
            write_files(draft, result_files(item))
            for name, artifact in item.artifacts.items():
                save(artifact, draft / name)
        return
    if hasattr(item, "as_text"):  # a circuit, or a graph's scores
        with staged(path) as draft:
            draft.write_text(item.as_text(), encoding="utf-8")
        return
    from sheaflens.storage.checkpoints import write_checkpoint

    if path.suffix.lower() in VECTOR_FILES:
        from sheaflens.storage.exchange import write_vector

        write_vector(item, path)
    else:
        write_checkpoint(item, path)


def load(path: str | os.PathLike[str], *, layer: int | None = None) -> Any:
    """Read what `save` or a command wrote, in this release or an earlier one.

    Args:
        path: a saved folder, a result.json, or a vector's .gguf or .safetensors file, which may
            come from another tool.
        layer: picks one vector from a file of several, or says which layer a bare `core_jax` fit
            belongs to, so that it can be used on a model. Otherwise it must be the stored layer.

    Returns:
        The result, decomposition, subspace or steering vector.
    """
    path = Path(path)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if path.suffix.lower() in VECTOR_FILES:
        from sheaflens.storage.exchange import read_vector

        return read_vector(path, layer)
    if (path / "sheaflens.json").is_file():
        from sheaflens.storage.checkpoints import read_checkpoint

        item = read_checkpoint(path, layer)
    elif (result := path / "result.json" if path.is_dir() else path).suffix == ".json":
        from sheaflens.storage.results import read_result

        if not result.is_file():
            raise InputError(f"{path} holds neither sheaflens.json nor result.json.")
        return read_result(result)
    else:
        raise InputError(f"Cannot read {path}: give a saved folder, .json, .gguf or .safetensors.")
    if hasattr(item, "basis") and layer is not None and item.site != item.site.residual(layer):
        raise InputError(f"{path} is for {item.site.words}, not layer {layer}: leave out layer.")
    if layer not in (None, stored := getattr(item, "layer", layer)):
        raise InputError(f"{path} is for layer {stored}, not layer {layer}: use its own layer.")
    return item


def result_files(result: Result) -> dict[str, bytes]:
    """What a saved result holds but for its artifacts, by relative path."""
    from sheaflens.report.page import report_files
    from sheaflens.storage.results import result_json

    # A file name that is not UTF-8 holds characters that cannot be encoded.
    figures = result_json(result).encode(errors="backslashreplace")
    return {"result.json": figures, **report_files(result)}
