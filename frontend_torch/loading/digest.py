"""A hash of everything about a model that changes its activations."""

import json
from weakref import WeakKeyDictionary

import torch
import transformers
import xxhash

from frontend_torch.model import Model

_digests: WeakKeyDictionary[Model, tuple[list[tuple[int, int]], str]] = WeakKeyDictionary()


def digest(model: Model) -> str | None:
    """Covers weights, precision, quantisation, config, kind of device and library versions.

    None if hooks or offloaded weights keep the numbers from following from those. Weights are
    read again when one is replaced or changed in place; a write through `.data` is not seen.
    """
    weights = list(model.hf.parameters())
    if any(weight.is_meta for weight in weights) or _is_hooked(model):
        return None
    state = [(w.data_ptr(), 0 if w.is_inference() else w._version) for w in weights]
    if model not in _digests or _digests[model][0] != state:
        config = json.loads(model.hf.config.to_json_string(use_diff=False))
        config.pop("_name_or_path", None)
        libraries = (torch.__version__, transformers.__version__, model.config._attn_implementation)
        hashed = xxhash.xxh3_128(json.dumps([config, libraries, model.device.type]).encode())
        for name, tensor in model.hf.state_dict().items():
            hashed.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
            hashed.update(tensor.cpu().contiguous().flatten().view(torch.uint8).numpy())
        _digests[model] = (state, hashed.hexdigest())
    return _digests[model][1]


def _is_hooked(model: Model) -> bool:
    """Transformers leaves hooks of its own, which only record."""
    return any(
        not getattr(hook, "__module__", "").startswith("transformers.")
        for module in model.hf.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )
