"""Read a user's own activations, with their layer numbers and tensor names."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xxhash
from jaxtyping import Float

from sheaflens.errors import InputError
from sheaflens.studies.sweep.config import ArraysEntry

FORMS = (
    "give a .npy array of shape (2, pairs, d) or (layers, 2, pairs, d), or a .safetensors or .npz "
    "file with tensors such as layer8 of shape (2, pairs, d), or a and b, or layer8.a and layer8.b"
)
# The number in such a name counts the blocks below, as ours does. In blocks.8.hook_resid_post or
# model.layers.8 it does not, and other names could mean either.
PLAIN_LAYER = re.compile(r"(layer|hidden_states?|l)?[._/ -]?\*", re.IGNORECASE)
ROWS_AT_ONCE = 4096


class StoredLayer(NamedTuple):
    """Its sides are mapped from the file, not read."""

    tensor: str
    a: Any
    b: Any

    def read(self, rows: Sequence[int] | slice) -> Float[np.ndarray, "2 rows d"]:
        sides = (side[rows] for side in (self.a, self.b))
        # NumPy has no bfloat16, so a safetensors file is held by torch.
        return np.stack(
            [s.float().numpy() if hasattr(s, "float") else s for s in sides], dtype="f4"
        )


@dataclass(frozen=True)
class Series:
    """The tensors of one file that differ only in their layer.

    `name` has * in place of the number. `placed` says that the numbers are surely a model's layers.
    """

    file: str
    name: str
    layers: Mapping[int, StoredLayer]
    placed: bool
    sides: Sequence[str] | None

    @property
    def shape(self) -> tuple[int, int]:
        n_pairs, width = next(iter(self.layers.values())).a.shape
        return n_pairs, width

    def contents(self) -> list[Any]:
        """All that decides its figures, with a hash for the file."""
        with Path(self.file).open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
        return [digest, self.name, self.sides, list(self.layers), self.placed]

    def row_names(self) -> list[tuple[str, str]]:
        """A name for each vector, which stands for its sentence: equal vectors have one name.

        An embedding alone can be equal for different sentences, so three layers are read.
        """
        layers, names = list(self.layers.values()), list[tuple[str, str]]()
        read = [layers[i] for i in sorted({0, len(layers) // 2, len(layers) - 1})]
        for start in range(0, self.shape[0], ROWS_AT_ONCE):
            x = np.concatenate([one.read(slice(start, start + ROWS_AT_ONCE)) for one in read], -1)
            a, b = ([xxhash.xxh3_128_hexdigest(row.tobytes()) for row in side] for side in x)
            names += zip(a, b, strict=True)
        return names


def read_series(entry: ArraysEntry) -> list[Series]:
    """Nothing is unpickled."""
    file = entry["file"]
    found: dict[str, list[tuple[int | None, StoredLayer]]] = defaultdict(list)
    for name, (a, b) in _paired(file, _tensors(file), entry.get("sides")).items():
        if a.ndim == 3:
            found[name] += [(None, StoredLayer(name, a[i], b[i])) for i in range(len(a))]
        else:
            number = re.search(r"\d+", name)
            series = re.sub(r"\d+", "*", name, count=1)
            found[series].append((number and int(number[0]), StoredLayer(name, a, b)))
    return [_series(entry, name, layers) for name, layers in sorted(found.items())]


def _series(entry: ArraysEntry, name: str, stored: list[tuple[int | None, StoredLayer]]) -> Series:
    file, own = entry["file"], [number for number, _ in stored if number is not None]
    if own:
        stored = sorted(stored, key=lambda item: item[0] or 0)
    numbers = entry.get("layers") or sorted(own) or range(len(stored))
    if not len(stored) == len(numbers) == len(set(numbers)):
        raise InputError(
            f"{file} holds {len(stored)} layers, but they are numbered {list(numbers)}: give each "
            "one number of its own."
        )
    if len({tuple(layer.a.shape) for _, layer in stored}) > 1:
        raise InputError(f"The layers of {file} differ in shape: put each shape in its own file.")
    placed = "layers" in entry or bool(own and PLAIN_LAYER.fullmatch(name))
    layers = dict(zip(numbers, (layer for _, layer in stored), strict=True))
    return Series(file, name, layers, placed, entry.get("sides"))


def _tensors(file: str) -> dict[str, Any]:
    suffix = Path(file).suffix.lower()
    try:
        if suffix == ".safetensors":
            from safetensors.torch import load_file

            return dict(load_file(file))
        if suffix == ".npz":
            with np.load(file, allow_pickle=False) as archive:
                return dict(archive)
        return {"": np.lib.format.open_memmap(file, mode="r")}
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(
            f"Cannot read {file} ({type(error).__name__}: {error}): {FORMS}."
        ) from None


def _paired(
    file: str, tensors: Mapping[str, Any], sides: Sequence[str] | None
) -> dict[str, tuple[Any, Any]]:
    """Both sides of each tensor, by its name without the side. Labels and ids are passed over."""
    floats = {n: t for n, t in tensors.items() if "float" in str(t.dtype) and t.ndim > 1}
    first, second = sides or ("a", "b")
    if first in floats and second in floats:
        floats = {side: floats[side] for side in (first, second)}
    side = re.compile(rf"^{re.escape(first)}(?:[._/ -]|$)|[._/ -]{re.escape(first)}$")
    paired, left = {}, dict(floats)
    for name in floats:
        if match := side.search(name):
            twin = name[: match.start()] + match[0].replace(first, second) + name[match.end() :]
            if twin in left and left[twin].shape == floats[name].shape and left[twin].ndim < 4:
                paired[side.sub("", name, count=1)] = left.pop(name), left.pop(twin)
    for name, tensor in left.items():
        if tensor.ndim not in (3, 4) or tensor.shape[-3] != 2:
            raise InputError(
                f"{file} holds {name or 'an array'} of shape {tuple(tensor.shape)}: {FORMS}. "
                "For sides with other names, set sides."
            )
        paired[name] = tensor[..., 0, :, :], tensor[..., 1, :, :]
    if not paired or any(0 in a.shape for a, _ in paired.values()):
        raise InputError(f"{file} holds no vectors of floats: {FORMS}.")
    return paired
