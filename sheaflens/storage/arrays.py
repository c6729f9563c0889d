"""Read one array from the files that NumPy, torch and safetensors write. No pickle is run."""

import warnings
import zipfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Float

from sheaflens.errors import InputError

SUFFIXES = (".npy", ".npz", ".safetensors", ".pt", ".pth", ".bin")
MAX_BYTES = 8 * 10**9


def read_array(path: Path, name: str | None = None) -> tuple[str, Float[np.ndarray, "..."]]:
    """The array called `name`, or else `W_dec`, or the only one that could be a direction."""
    with path.open("rb") as stream:
        pickled = stream.read(1) == b"\x80" and path.suffix.lower() in (".npy", ".npz")
    if pickled or path.suffix.lower() in (".pkl", ".pickle", ".joblib"):
        raise _pickle(path)
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"Cannot read {path}: give a .gguf file or one of {', '.join(SUFFIXES)}.")
    try:
        size = path.stat().st_size
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as packed:
                size = max(member.file_size for member in packed.infolist())
        if size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES // 10**9} GB: save a part.")
        name, array = _read(path, name)
    except InputError:
        raise
    except Exception as error:  # each library has its own errors for a damaged file
        if "pickle" in f"{type(error).__name__} {error}".lower():
            raise _pickle(path) from None
        raise InputError(
            f"{path} is damaged, or is no {path.suffix} file: save it again."
        ) from error
    if array.dtype.kind not in "fiu":
        raise InputError(f"{path} holds {array.dtype} values: save the direction as real numbers.")
    return name, array


def _pickle(path: Path) -> InputError:
    return InputError(
        f"{path} is a pickle, which could run code, so it is not read: save the numbers alone, as "
        "with numpy.save(path, probe.coef_)."
    )


def _read(path: Path, name: str | None) -> tuple[str, np.ndarray]:
    import torch

    suffix = path.suffix.lower()
    if suffix == ".safetensors":
        from safetensors import safe_open

        with safe_open(path, framework="pt") as file:  # NumPy has no bfloat16
            names = file.keys()
            sizes = {key: int(np.prod(file.get_slice(key).get_shape())) for key in names}
            name = _choose(path, names, sizes.__getitem__, name)
            return name, file.get_tensor(name).float().numpy()
    if suffix in (".npy", ".npz"):
        if isinstance(found := np.load(path, allow_pickle=False), np.ndarray):
            return "", found
        with found:
            name = _choose(path, found.files, lambda key: found[key].size, name)
            return name, found[name]
    with warnings.catch_warnings(action="ignore"):  # about a pickle that it then refuses
        found = torch.load(path, map_location="cpu", weights_only=True)
    if isinstance(found, list | tuple):
        found = torch.stack(list(map(torch.as_tensor, found)))
    items = found.items() if isinstance(found, Mapping) else [("", found)]
    tensors = {str(key): value for key, value in items if isinstance(value, torch.Tensor)}
    name = _choose(path, list(tensors), lambda key: tensors[key].numel(), name)
    return name, tensors[name].detach().float().numpy()


def _choose(path: Path, names: list[str], size: Callable[[str], int], name: str | None) -> str:
    if name is None and "W_dec" in names:
        return "W_dec"
    fitting = [
        key
        for key in names
        if key == name or (name is None and "bias" not in key and size(key) > 1)
    ]
    if len(fitting) != 1:
        listed = ", ".join(names[:8]) + ", …" * (len(names) > 8) or "no array"
        raise InputError(f"{path} holds {listed}: name one array, as in {path.name}#NAME.")
    return fitting[0]
