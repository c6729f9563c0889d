"""Read a user's own activations."""

from pathlib import Path

import numpy as np
from jaxtyping import Float

from sheaflens.errors import InputError

FORMS = (
    "give a .npy array of shape (2, pairs, d) or (layers, 2, pairs, d), or a .safetensors file "
    "with tensors a and b of shape (pairs, d) or (layers, pairs, d)"
)


def read_activations(path: str) -> Float[np.ndarray, "layers 2 pairs d"]:
    """A .npy file is mapped, not read, and never unpickled."""
    try:
        if Path(path).suffix.lower() == ".safetensors":
            from safetensors.torch import load_file  # NumPy has no bfloat16

            tensors = load_file(path)
            array = np.stack([tensors[side].float().numpy() for side in "ab"], axis=-3)
        else:
            array = np.lib.format.open_memmap(path, mode="r")
    except Exception as error:  # each library has its own errors for a damaged file
        raise InputError(
            f"Cannot read {path} ({type(error).__name__}: {error}): {FORMS}."
        ) from None
    if array.ndim not in (3, 4) or array.shape[-3] != 2 or array.dtype.kind != "f":
        raise InputError(f"{path} holds {array.dtype} of shape {array.shape}: {FORMS}.")
    return array if array.ndim == 4 else array[None]
