"""Steering vectors as llama.cpp control vectors (GGUF) and as safetensors.

Both hold the vector at its full length. Another tool's file has no protocol, so it is applied as
such tools apply it: to every token, with the tokenizer's own special tokens.
"""

import json
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from sheaflens.errors import InputError
from sheaflens.objects.origin import Origin
from sheaflens.objects.vectors import SteeringVector
from sheaflens.outputs import staged
from sheaflens.storage.items import rebuild

MANIFEST_KEY = "sheaflens.manifest"
Tensors = dict[str, Float[np.ndarray, " d"]]


def write_vector(item: Any, manifest: dict[str, Any], path: Path) -> None:
    if not isinstance(item, SteeringVector):
        raise InputError(f"Only a steering vector can be saved as {path.suffix}: give a folder.")
    if item.alpha == 0:
        raise InputError("At alpha = 0 the vector is zero: export it at another strength.")
    # llama.cpp adds direction.N to the output of block N, counted from zero.
    tensors = {f"direction.{item.layer - 1}": np.asarray(item.vector, np.float32)}
    with staged(path) as draft:
        if path.suffix.lower() == ".gguf":
            _write_gguf(draft, item, tensors, json.dumps(manifest))
        else:
            from safetensors.numpy import save

            draft.write_bytes(save(tensors, {MANIFEST_KEY: json.dumps(manifest)}))


def read_vector(path: Path, layer: int | None) -> SteeringVector:
    try:
        tensors, metadata = (_read_gguf if path.suffix.lower() == ".gguf" else _read_tensors)(path)
        manifest = json.loads(metadata.get(MANIFEST_KEY, "null"))
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"{path} is damaged or is not a {path.suffix} file: {error}.") from error
    layer, vector = _choose(path, tensors, layer)
    length = float(np.linalg.norm(vector))
    direction = jnp.asarray(vector / (length or 1))
    if manifest is None:
        # model_hint is free text, such as "unknown", so it cannot refuse a model.
        origin = Origin(layer, len(vector), protocol="paper")
        return SteeringVector(direction, 1.0, length, "imported", origin)
    stored = rebuild(path, manifest, {"direction": direction * np.sign(manifest["alpha"])})
    # The tensor is the truth, in case another tool has rescaled it.
    return replace(stored, scale=length / abs(stored.alpha))


def _choose(path: Path, tensors: Tensors, layer: int | None) -> tuple[int, Float[np.ndarray, " d"]]:
    named = ((re.fullmatch(r"direction\.(-1|\d+)", name), v) for name, v in tensors.items())
    layers = {int(match[1]) + 1: vector for match, vector in named if match}
    if not layers and len(tensors) == 1 and layer is not None:
        layers = {layer: next(iter(tensors.values()))}
    if not layers:
        raise InputError(
            f"{path} does not say its layer: name tensors direction.N, or store one and give layer."
        )
    if layer is None and len(layers) == 1:
        (layer,) = layers
    if layer is None or layer not in layers:
        listed = ", ".join(map(str, sorted(layers)))
        raise InputError(
            f"{path} holds vectors for layer {listed}: choose one with layer (--layer)."
        )
    vector = layers[layer].squeeze()
    if vector.ndim != 1:
        raise InputError(f"{path} holds a tensor of shape {vector.shape}, not one vector.")
    return layer, vector


def _write_gguf(path: Path, item: SteeringVector, tensors: Tensors, manifest: str) -> None:
    from gguf import GGUFWriter

    if item.layer < 2:
        raise InputError(
            f"llama.cpp cannot steer at layer {item.layer}: use layer 2 or above, or .safetensors."
        )
    writer = GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", item.origin.model_type or "unknown")
    writer.add_uint32("controlvector.layer_count", len(tensors))
    writer.add_string(MANIFEST_KEY, manifest)
    for name, tensor in tensors.items():
        writer.add_tensor(name, tensor)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_gguf(path: Path) -> tuple[Tensors, dict[str, Any]]:
    from gguf import GGUFReader, dequantize

    reader = GGUFReader(path)
    keys = ("general.architecture", MANIFEST_KEY)
    metadata = {key: reader.fields[key].contents() for key in keys if key in reader.fields}
    if metadata.get("general.architecture") != "controlvector":
        raise InputError(f"{path} is a GGUF file, but not a control vector.")
    tensors = {t.name: np.array(dequantize(t.data, t.tensor_type)) for t in reader.tensors}
    return tensors, metadata


def _read_tensors(path: Path) -> tuple[Tensors, dict[str, Any]]:
    from safetensors import safe_open

    with safe_open(path, framework="pt") as file:  # NumPy has no bfloat16
        names = file.keys()
        return {
            name: file.get_tensor(name).float().numpy() for name in names
        }, file.metadata() or {}
