"""Tell one model from another by what it computes. Nothing is remembered between calls.

A short pass sees any change that acts on every text, wherever it was made. It cannot see an
embedding row or an expert that it does not use, so every weight and setting is hashed too.
"""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

import torch
import transformers
import xxhash
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.hooks import inference, run
from frontend_torch.quantised import SWITCH, scales
from frontend_torch.scope import lock_of

TRIAL_TOKENS = 8
ROW_WORDS, ROWS_AT_ONCE = 4096, 2048
# Their hooks and wrappers only record outputs, move tensors or expand weights.
TRUSTED = ("transformers.", "accelerate.", "frontend_torch.quantised")
# These say how a module came to be, and not what it computes.
HISTORY = ("training", "_is_hf_initialized", "_is_full_backward_hook", SWITCH)


def digest(model: Model) -> str | None:
    """A hash of `trial_logits` and `contents`, or None if the model's numbers cannot be known."""
    with lock_of(model.hf):
        if is_opaque(model):
            return None
        logits = trial_logits(model)
        return xxhash.xxh3_128(contents(model).encode() + checksum(logits)).hexdigest()


def is_opaque(model: Model) -> bool:
    """Whether a weight is offloaded, or someone's hook or `forward` may do anything to any text."""
    shared = nn.modules.module
    added = [*shared._global_forward_hooks.values(), *shared._global_forward_pre_hooks.values()]
    for module in model.hf.modules():
        added += [*module._forward_hooks.values(), *module._forward_pre_hooks.values()]
        added += _replaced_forwards(module)
    return not all(_home(function).startswith(TRUSTED) for function in added) or any(
        weight.is_meta or type(weight.data) is not Tensor for weight in model.hf.parameters()
    )


def trial_logits(model: Model) -> Float[Tensor, "time vocab"]:
    """The model's output on a few fixed tokens from across its vocabulary."""
    count = min(TRIAL_TOKENS, model.context or TRIAL_TOKENS)
    ids = torch.arange(1, count + 1) * model.config.vocab_size // (count + 1)
    with inference(model):
        return run(model, ids[None].to(model.device))[0]


def contents(model: Model) -> str:
    """A hash of the weights, the config, each module's code and settings, and the libraries.

    Call it after a pass, since some modules finish setting themselves up in their first.
    """
    config = json.loads(model.hf.config.to_json_string(use_diff=False))
    config.pop("_name_or_path", None)
    libraries = (torch.__version__, transformers.__version__, model.config._attn_implementation)
    hashed = xxhash.xxh3_128(json.dumps([config, libraries, model.device.type]).encode())
    sums: dict[int, bytes] = {}  # tied weights are read once
    for path, module in model.hf.named_modules():
        hashed.update(json.dumps([path, *_settings(module)]).encode())
        # `state_dict` is not used: it rewrites a 4-bit layer that bitsandbytes has repacked.
        loose = [value for value in vars(module).values() if isinstance(value, Tensor)]
        for tensor in (*module.parameters(False), *module.buffers(False), *scales(module), *loose):
            if id(tensor) not in sums:
                sums[id(tensor)] = checksum(tensor)
            hashed.update(f"{tensor.dtype} {tuple(tensor.shape)}".encode() + sums[id(tensor)])
    return hashed.hexdigest()


def checksum(tensor: Tensor) -> bytes:
    """Of every bit. A GPU's tensor is first reduced there, to 8 bytes for each 16 kB."""
    data = tensor.data.contiguous().view(-1).view(torch.uint8)
    return xxhash.xxh3_128_digest((data if data.is_cpu else row_sums(data).cpu()).numpy().data)


def row_sums(data: Tensor) -> Tensor:
    """Sums of 32-bit words times fixed random 64-bit numbers, which wrap around exactly.

    Two different rows get one sum with a chance of at most 2⁻³².
    """
    generator, row = torch.Generator().manual_seed(0), 4 * ROW_WORDS
    factors = torch.randint(-(2**63), 2**63 - 1, (ROW_WORDS,), generator=generator).to(data.device)
    pieces = (nn.functional.pad(p, (0, -len(p) % row)) for p in data.split(row * ROWS_AT_ONCE))
    return torch.cat([(p.view(torch.int32).view(-1, ROW_WORDS) * factors).sum(1) for p in pieces])


def _settings(module: nn.Module) -> Iterator[object]:
    """Such as which adapter is on, and its scale. A whole model's are in its config."""
    if isinstance(module, transformers.PreTrainedModel):
        return
    forward = inspect.unwrap(type(module).forward)
    yield [getattr(forward, name, "") for name in ("__module__", "__qualname__")]
    for name, value in sorted(vars(module).items()):
        if name not in HISTORY and (leaves := list(_plain_values(value))):
            yield name, leaves


def _plain_values(value: Any) -> Iterator[object]:
    if isinstance(value, bool | int | float | str):
        yield value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if leaves := list(_plain_values(item)):
                yield str(key), leaves
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _plain_values(item)


def _replaced_forwards(module: nn.Module) -> Iterator[Any]:
    """A module's own `forward` does not count, even if compiled, or replaced and put back."""
    if hasattr(module, "_orig_mod"):  # the wrapper from torch.compile
        return
    for name in ("forward", "_old_forward"):  # accelerate keeps what it wraps under the second
        forward = vars(module).get(name)
        forward = getattr(forward, "_torchdynamo_orig_callable", forward)
        if getattr(forward, "__func__", forward) not in (None, type(module).forward):
            yield forward


def _home(function: Any) -> str:
    inner = getattr(function, "func", function)  # accelerate installs a partial
    return getattr(inner, "__globals__", {}).get("__name__", "")
