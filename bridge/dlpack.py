"""Pass arrays between torch and JAX without a copy where the buffer allows."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import jax
    import torch


def to_jax(tensor: torch.Tensor, *, copy: bool = False) -> jax.Array:
    """Return the tensor as a JAX array, detached from autograd.

    A compact, aligned tensor is shared, so a later write to it changes the array. Pass
    `copy=True` if you will write to it. Other views are copied. A tensor on a device that JAX
    lacks goes through the host.
    """
    import jax
    import torch

    tensor = tensor.detach()
    if not jax.config.jax_enable_x64:  # type: ignore[attr-defined]
        if tensor.dtype in (torch.float64, torch.complex128):
            raise TypeError(
                f"JAX would silently narrow {tensor.dtype}: "
                "convert the tensor to 32 bits, or turn on jax_enable_x64."
            )
        if tensor.dtype == torch.int64:
            narrow = tensor.to(torch.int32)
            if not torch.equal(narrow, tensor):
                raise TypeError("These integers do not fit in 32 bits: turn on jax_enable_x64.")
            tensor = narrow
    gpus = jax.local_devices() if jax.default_backend() == "gpu" else []
    if not (tensor.is_cuda and tensor.get_device() in [gpu.local_hardware_id for gpu in gpus]):
        tensor = tensor.cpu()
    # XLA needs 64-byte alignment, which a view at an offset may lack.
    if copy or not tensor.is_contiguous() or tensor.data_ptr() % 64:
        tensor = tensor.clone(memory_format=torch.contiguous_format)
    with torch.cuda.device_of(tensor):  # torch exports only from its current GPU
        return jax.dlpack.from_dlpack(tensor)


def to_torch(array: jax.Array, *, copy: bool = False) -> torch.Tensor:
    """Return the array as a torch tensor that shares its memory.

    JAX assumes that arrays never change, so pass `copy=True` if you will write to the tensor.
    """
    import jax
    import torch
    from torch.utils.dlpack import from_dlpack

    if jax.default_backend() != "cpu" and not torch.cuda.is_available():
        array = jax.device_put(array, jax.devices("cpu")[0])
    tensor = from_dlpack(array)
    return tensor.clone() if copy else tensor
