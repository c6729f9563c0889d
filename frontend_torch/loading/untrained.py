"""Fresh seeded weights for an architecture, made one block at a time.

They are written as an ordinary checkpoint, so precision, quantisation and devices work as for
trained weights, the same seed gives the same weights in each, and no second model is in memory.
"""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from frontend_torch.loading.files import Refusal


@contextmanager
def fresh_checkpoint(hf: Any, seed: int, precision: torch.dtype) -> Iterator[str]:
    """A temporary folder of weights for `hf`, a skeleton, as its family would start training."""
    from safetensors.torch import save_file

    places: dict[str, str] = {}
    with TemporaryDirectory(prefix="sheaflens-", ignore_cleanup_errors=True) as folder:
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            for number, (path, part) in enumerate(_initialised(hf, "", hf._init_weights)):
                file, weights = f"model-{number}.safetensors", _weights(hf, path, part, precision)
                save_file(weights, Path(folder, file), {"format": "pt"})
                places |= dict.fromkeys(weights, file)
                part.to_empty(device="meta")
        index = json.dumps({"metadata": {}, "weight_map": places})
        Path(folder, "model.safetensors.index.json").write_text(index)
        del weights
        yield folder


def _initialised(
    module: Any, path: str, initialise: Callable[[nn.Module], None], is_part: bool = True
) -> Iterator[tuple[str, nn.Module]]:
    """Children come before their parent, as in transformers. Yields each block, then the rest."""
    initialise = getattr(module, "_init_weights", initialise)
    for name, child in module.named_children():
        is_block = isinstance(module, nn.ModuleList) and not any(map(str.isdigit, path.split(".")))
        yield from _initialised(child, f"{path}{name}.", initialise, is_block)
    module.to_empty(device="cpu", recurse=False)
    for weight in (*module.parameters(recurse=False), *module.buffers(recurse=False)):
        weight.fill_(torch.nan if weight.is_floating_point() else 0)  # so one with no rule shows
    initialise(module)
    if is_part:
        yield path, module


def _weights(hf: Any, path: str, part: nn.Module, precision: torch.dtype) -> dict[str, Tensor]:
    weights = {}
    for name, weight in part.state_dict(prefix=path).items():
        if weight.is_meta or name in hf.all_tied_weights_keys:
            continue
        if weight.isnan().any():
            raise Refusal(
                f"transformers has no rule for a fresh {name} in {type(hf).__name__}: build the "
                "untrained model yourself and wrap it in Model."
            )
        weights[name] = (weight.to(precision) if weight.ndim > 1 else weight).contiguous()
    return weights
