"""Steering vectors in files: llama.cpp's control vectors (GGUF), safetensors and our own folder.

The first two hold each vector at its full length. Another tool's file has no protocol, so it is
applied as such tools apply it: to every token, with the tokenizer's own special tokens.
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
from sheaflens.objects.vectors import SteeringVector, Vector, summed
from sheaflens.outputs import check_version, staged
from sheaflens.storage.fields import FORMAT_VERSION, ORIGIN, VECTOR, known, stored

MANIFEST_KEY = "sheaflens.manifest"
Manifest = dict[str, Any]
Tensors = dict[str, Float[np.ndarray, " d"]]


def vector_manifest(item: Vector) -> tuple[Manifest, Tensors]:
    """A vector's fields, and its unit directions by name."""
    parts = [{**stored(v, VECTOR), "origin": stored(v.origin, ORIGIN)} for v in item.parts]
    units = [np.asarray(part.direction) for part in item.parts]
    version = {"format_version": FORMAT_VERSION}
    if len(parts) == 1:
        return {**version, "kind": "vector", **parts[0]}, {"direction": units[0]}
    arrays = {f"direction_{i}": unit for i, unit in enumerate(units)}
    return {**version, "kind": "vectors", "parts": parts}, arrays


def vector_from(manifest: Manifest, arrays: Tensors) -> Vector:
    """The inverse of `vector_manifest`."""
    if "parts" not in manifest:
        return _part(manifest, arrays["direction"])
    return summed(_part(one, arrays[f"direction_{i}"]) for i, one in enumerate(manifest["parts"]))


def write_vector(item: Any, path: Path) -> None:
    if not isinstance(item, Vector):
        raise InputError(f"Only a steering vector can be saved as {path.suffix}: give a folder.")
    if not (parts := [part for part in item.parts if part.alpha]):
        raise InputError("At alpha = 0 the vector is zero: export it at another strength.")
    tensors = {_name(part.origin): np.asarray(part.vector, np.float32) for part in parts}
    manifest = json.dumps(vector_manifest(summed(parts))[0])
    with staged(path) as draft:
        if path.suffix.lower() == ".gguf":
            _write_gguf(draft, parts, tensors, manifest)
        else:
            from safetensors.numpy import save

            draft.write_bytes(save(tensors, {MANIFEST_KEY: manifest}))


def read_vector(path: Path, layer: int | None) -> Vector:
    """Every vector in the file, or only that of `layer`."""
    try:
        tensors, metadata = (_read_gguf if path.suffix.lower() == ".gguf" else _read_tensors)(path)
        if manifest := json.loads(metadata.get(MANIFEST_KEY, "null")):
            check_version(path, manifest["format_version"], FORMAT_VERSION)
        ours = {_name(_origin(f)): f for f in manifest.get("parts", [manifest])} if manifest else {}
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(f"{path} is damaged or is not a {path.suffix} file: {error}.") from error
    layers = {name: _origin(ours[name]).layer if name in ours else _layer(name) for name in tensors}
    if len(tensors) == 1 and None in layers.values():
        layers = dict.fromkeys(tensors, layer)
    if not (found := {name: at for name, at in layers.items() if at is not None}):
        raise InputError(
            f"{path} does not say its layer: name tensors direction.N, or store one and give layer."
        )
    if layer is not None and layer not in found.values():
        listed = ", ".join(map(str, sorted(found.values())))
        raise InputError(f"{path} is for layer {listed}, not layer {layer}: choose one of its own.")
    chosen = {name: at for name, at in found.items() if layer in (None, at)}
    # Other tools write zeros for the layers that they leave alone.
    chosen = {name: at for name, at in chosen.items() if tensors[name].any()} or chosen
    return summed(_read_part(path, tensors[n], at, ours.get(n)) for n, at in chosen.items())


def llama_cpp_takes(vector: Vector) -> bool:
    """It adds only to the residual stream, and not to the output of the first block."""
    return all(part.layer >= 2 and part.site.kind == "residual" for part in vector.parts)


def _name(origin: Origin) -> str:
    """llama.cpp adds direction.N to the output of block N, counted from zero."""
    return origin.place or f"direction.{origin.layer - 1}"


def _layer(name: str) -> int | None:
    match = re.fullmatch(r"direction\.(-1|\d+)", name)
    return int(match[1]) + 1 if match else None


def _origin(fields: Manifest) -> Origin:
    return Origin.from_json(known(fields["origin"], ORIGIN))


def _part(fields: Manifest, direction: Float[np.ndarray, " d"]) -> SteeringVector:
    return SteeringVector(jnp.asarray(direction), origin=_origin(fields), **known(fields, VECTOR))


def _read_part(
    path: Path, tensor: Float[np.ndarray, "..."], layer: int, fields: Manifest | None
) -> SteeringVector:
    if (vector := tensor.squeeze()).ndim != 1:
        raise InputError(f"{path} holds a tensor of shape {vector.shape}, not one vector.")
    length = float(np.linalg.norm(vector))
    direction = vector / (length or 1)
    if fields is None:
        # model_hint is free text, such as "unknown", so it cannot refuse a model.
        origin = Origin(layer, len(vector), protocol="paper")
        return SteeringVector(jnp.asarray(direction), 1.0, length, "imported", origin)
    ours = _part(fields, -direction if fields["alpha"] < 0 else direction)
    # The tensor is the truth, in case another tool has rescaled it.
    return replace(ours, scale=length / abs(ours.alpha))


def _write_gguf(path: Path, parts: list[SteeringVector], tensors: Tensors, manifest: str) -> None:
    from gguf import GGUFWriter

    if part := next((part for part in parts if not llama_cpp_takes(part)), None):
        raise InputError(
            f"llama.cpp cannot steer at {part.site.words}: use layer 2 or above, or .safetensors."
        )
    writer = GGUFWriter(path, "controlvector")
    writer.add_string("controlvector.model_hint", parts[0].origin.model_type or "unknown")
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
