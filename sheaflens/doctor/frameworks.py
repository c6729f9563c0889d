"""Whether torch and JAX start, see the same devices, share memory and keep float32."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import bridge
from sheaflens.doctor.check import Check, cause, guarded
from sheaflens.doctor.wheels import Packages, jax_install, jax_plugins, torch_cuda

LIBRARIES = ("torch", "jax", "transformers", "bitsandbytes")
SIDE = 256  # large enough that a GPU would use TF32 if allowed
FLOAT32_ERROR = 1e-6  # TF32 gives 5e-4


def check_frameworks(packages: Packages) -> Iterator[Check]:
    """A framework that does not start is reported, and the other is still checked."""
    gpus: dict[str, list[str]] = {}
    for name in LIBRARIES:
        try:
            module = _imported(name)
            if name in ("torch", "jax"):
                gpus[name] = _torch_gpus(module) if name == "torch" else _jax_gpus(module)
        except Exception as error:
            fix = f"Mend any clash above, or pip install --force-reinstall {name}"
            if name == "jax" and (chosen := os.environ.get("JAX_PLATFORMS")):
                fix = f"Unset JAX_PLATFORMS, which is {chosen}. {fix}"
            yield Check("fault", name, f"It does not start. {cause(error)}", fix)
    for name, found in gpus.items():
        yield Check("ok", "devices", f"{name} sees {', '.join(['the CPU', *found])}.")
    if len(gpus) == 2:
        yield from check_gpus(packages, len(gpus["torch"]), len(gpus["jax"]))
        for index in (None, *range(min(map(len, gpus.values())))):
            fix = "Upgrade torch and JAX together."
            yield from guarded("DLPack", partial(_check_dlpack, index), fix)
    for name, found in gpus.items():
        for index in (None, *range(len(found))):
            yield from guarded("float32", partial(_check_float32, name, index))


def _imported(name: str) -> Any:
    if name != "bitsandbytes":
        return import_module(name)
    from frontend_torch.loading.isolation import no_fetched_code

    with no_fetched_code():
        return import_module(name)


def check_gpus(packages: Packages, in_torch: int, in_jax: int) -> Iterator[Check]:
    """Why the two frameworks count different GPUs, and whether JAX leaves memory to the model."""
    cuda, report = torch_cuda(packages), partial(Check, topic="GPU")
    if in_jax and not in_torch:
        why = f"the driver cannot run its CUDA {cuda}" if cuda else "it is built without CUDA"
        fix = f"Install torch for CUDA {max(jax_plugins(packages), default=13)}"
        yield report(
            "fault",
            finding=f"JAX sees a GPU and torch does not, so models run on the CPU: {why}.",
            fix=fix + (", or update the driver." if cuda else "."),
        )
    elif in_torch > in_jax:
        yield _hidden_from_jax(packages, f"torch sees {in_torch} and JAX {in_jax}")
    elif not in_torch and shutil.which("nvidia-smi"):
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        yield report(
            "warning",
            finding="An NVIDIA driver is installed, but neither torch nor JAX sees a GPU.",
            fix=f"Unset CUDA_VISIBLE_DEVICES, which is {visible!r}."
            if visible is not None
            else "Check nvidia-smi, and install torch and JAX for a CUDA that the driver supports.",
        )
    if in_jax and os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") not in ("false", "False", "0"):
        share = os.environ.get("XLA_PYTHON_CLIENT_MEM_FRACTION")
        yield report(
            "warning" if share else "fault",
            finding=f"JAX reserves {share or 0.75} of each GPU's memory, which the model needs.",
            fix="Unset XLA_PYTHON_CLIENT_PREALLOCATE, or set it to false.",
        )


def _hidden_from_jax(packages: Packages, counts: str) -> Check:
    """By choice or for want of a plugin, JAX still works on the CPU, through copies."""
    install = jax_install(torch_cuda(packages))
    platforms = os.environ.get("JAX_PLATFORMS", "")
    hiding = ["JAX_PLATFORMS"] * bool(platforms and not {"cuda", "gpu"} & {*platforms.split(",")})
    for variable in (*hiding, "JAX_CUDA_VISIBLE_DEVICES"):
        if value := os.environ.get(variable):
            return Check(
                "warning", "GPU", f"{counts}: {variable} is {value}.", f"Unset {variable}."
            )
    if not jax_plugins(packages):
        finding = f"{counts}: JAX has no CUDA plugin, so the statistics run on the CPU."
        return Check("warning", "GPU", finding, install)
    fix = f"Mend any clash above, or update the driver, or {install}"
    if "cuda" in os.environ.get("LD_LIBRARY_PATH", "").lower():
        fix = "Remove CUDA from LD_LIBRARY_PATH, where it hides the wheels' own libraries."
    return Check("fault", "GPU", f"{counts}: JAX's CUDA plugin did not start.", fix)


def _torch_gpus(torch: Any) -> list[str]:
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    cards = map(torch.cuda.get_device_properties, range(count))
    return [f"{card.name} ({card.total_memory / 1e9:.0f} GB)" for card in cards]


def _jax_gpus(jax: Any) -> list[str]:
    return [device.device_kind for device in jax.local_devices() if device.platform == "gpu"]


def _name(index: int | None) -> str:
    return "cpu" if index is None else f"cuda:{index}"


def _on_jax(values: Any, index: int | None) -> Any:
    import jax

    devices = jax.local_devices(backend="cpu" if index is None else "gpu")
    return jax.device_put(values, devices[index or 0])


def _check_dlpack(index: int | None) -> Iterator[Check]:
    import numpy as np
    import torch

    values, copied = np.arange(SIDE, dtype=np.float32), []
    for dtype in ("float32", "bfloat16"):
        tensor = torch.tensor(values, dtype=getattr(torch, dtype), device=_name(index))
        array = _on_jax(values, index).astype(dtype)
        ways = {"JAX": (tensor, bridge.to_jax(tensor)), "torch": (bridge.to_torch(array), array)}
        for target, (one, other) in ways.items():
            if not one.tolist() == other.tolist() == values.tolist():
                raise ValueError(f"On {_name(index)}, {dtype} reaches {target} with other values.")
            if one.data_ptr() != other.unsafe_buffer_pointer():
                copied.append(f"{dtype} to {target}")
    if copied:
        finding = f"On {_name(index)} it copies {', '.join(copied)}, which costs time and memory."
        yield Check("warning", "DLPack", finding, "Upgrade torch and JAX together.")
    else:
        yield Check(
            "ok", "DLPack", f"On {_name(index)}, no copy either way in float32 or bfloat16."
        )


def _check_float32(name: str, index: int | None) -> Iterator[Check]:
    """A product with the identity changes nothing, unless its inputs are rounded first."""
    import numpy as np

    x = np.linspace(1, 2, SIDE * SIDE, dtype=np.float32).reshape(SIDE, SIDE)
    factors = x, np.eye(SIDE, dtype=np.float32)
    if name == "torch":
        import torch

        product = torch.matmul(*(torch.tensor(f, device=_name(index)) for f in factors)).tolist()
    else:
        from core_jax.numerics import kernel

        product = kernel()(lambda a, b: a @ b)(*_on_jax(factors, index)).tolist()
    error, subject = np.abs(product / x - 1).max(), f"On {_name(index)}, {name}"
    if error <= FLOAT32_ERROR:
        yield Check("ok", "float32", f"{subject} multiplies in full precision.")
    else:
        yield Check(
            "fault",
            "float32",
            f"{subject} rounds products by {error:.0e}, as TF32 does, which can change H⁰.",
            "Unset TORCH_ALLOW_TF32_CUBLAS_OVERRIDE, NVIDIA_TF32_OVERRIDE and "
            "ONEDNN_DEFAULT_FPMATH_MODE.",
        )
