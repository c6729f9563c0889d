"""Load a model by hub name or from a folder."""

import os
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from frontend_torch.hooks import States, at_layer, before, inference, run, stop
from frontend_torch.model import Model, check_layer
from frontend_torch.routes import can_start_at

DeviceMap = str | dict[str, Any] | None

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    name: str | os.PathLike[str] = "openai-community/gpt2",
    *,
    quantize: str | None = None,
    dtype: str | None = None,
    device_map: DeviceMap = None,
    revision: str | None = None,
    blocks: str | None = None,
    token_budget: int | None = None,
) -> Model:
    """Load a causal language model from safetensors weights. Its remote code is never run.

    `quantize` is "nf4" or "int8". By default the model goes to the GPU in the precision it was
    saved in or, without one, to the CPU in float32, since most CPUs only emulate 16 bits.
    """
    if quantize not in (None, "nf4", "int8"):
        raise ValueError(f"Unknown quantisation {quantize!r}: use nf4 or int8.")
    if dtype is not None and dtype not in DTYPES:
        raise ValueError(f"Unknown dtype {dtype!r}: use {', '.join(DTYPES)}.")
    from transformers import AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

    source = {"revision": revision, "trust_remote_code": False}
    with _explained(name):
        config = _config(name, revision)
        tokenizer = AutoTokenizer.from_pretrained(name, **source)
        device_map, precision = _placement(config, device_map, dtype)
        options = {}
        if quantize:
            options["quantization_config"] = BitsAndBytesConfig(
                load_in_8bit=quantize == "int8",
                load_in_4bit=quantize == "nf4",
                bnb_4bit_quant_type="nf4",
                bnb_4bit_compute_dtype=precision,
            )
        hf, loading = AutoModelForCausalLM.from_pretrained(
            name,
            dtype=precision,
            device_map=device_map,
            use_safetensors=True,
            output_loading_info=True,
            **source,
            **options,
        )
    if missing := sorted(loading["missing_keys"]):
        raise ValueError(
            f"{name} lacks {len(missing)} weights, such as {missing[0]}, which would be random: "
            "give a complete causal language model."
        )
    model = Model(hf, tokenizer, blocks=blocks, token_budget=token_budget)
    model.revision = _commit(name, revision)
    check_stream(model)
    if fault := replay_fault(model):
        warnings.warn(f"{fault} Its activations can still be read.", stacklevel=2)
    return model


def _placement(config: Any, device_map: DeviceMap, dtype: str | None) -> tuple[Any, torch.dtype]:
    if device_map is None:
        device_map = "auto" if torch.cuda.is_available() else "cpu"
    saved = None if device_map == "cpu" else config.dtype
    return device_map, DTYPES[dtype] if dtype else saved or torch.float32


def float_memory(
    name: str,
    *,
    dtype: str | None = None,
    device_map: str | None = None,
    revision: str | None = None,
) -> tuple[int, int]:
    """The bytes of a model's float weights, and the bytes free where they would go."""
    from accelerate.utils import get_max_memory
    from transformers import AutoModelForCausalLM

    with _explained(name), torch.device("meta"):
        config = _config(name, revision)
        device_map, precision = _placement(config, device_map, dtype)
        count = AutoModelForCausalLM.from_config(config, trust_remote_code=False).num_parameters()
    if getattr(config, "quantization_config", None):
        count = 0  # it is saved quantised, and never expanded
    free = get_max_memory()
    if device_map == "cpu" or device_map.startswith("cuda"):
        device = torch.device(device_map)
        free = {device_map: free.get("cpu" if device_map == "cpu" else device.index or 0, 0)}
    return count * precision.itemsize, sum(free.values())


def check_stream(model: Model) -> None:
    """Refuse blocks that do not each pass on one vector a token, or that look at later tokens."""
    seen: list[tuple[int, States]] = []

    def record(layer: int, states: States) -> States:
        seen.append((layer, states.clone()))
        return states

    ids, layers = torch.tensor([[3, 4, 5, 6], [3, 7, 8, 9]]), range(1, model.n_layers + 1)
    with inference(model), ExitStack() as stack:
        for layer in layers:
            stack.enter_context(at_layer(model, layer, partial(record, layer)))
        stack.enter_context(before(model.hf.get_output_embeddings(), stop))
        run(model, ids.to(model.device))
    if [(n, states.shape) for n, states in seen] != [
        (n, (*ids.shape, model.width)) for n in layers
    ]:
        raise ValueError(
            f"The blocks of {model.name} do not each run once and give one vector a token: name "
            "the right ones with blocks= (--blocks), or use another model."
        )
    # Batches are padded on the right without a mask, which only a causal model ignores.
    first, second = seen[0][1][:, 0].float()
    if torch.dist(first, second) > (1e-3 if model.is_exact else 0.03) * first.norm():
        raise ValueError(
            f"In {model.name} a token sees those after it: give a causal language model."
        )


def replay_fault(model: Model) -> str | None:
    """Why the model cannot be edited from its default layer, if it cannot."""
    if can_start_at(model, model.layer(None)):
        return None
    return (
        f"The blocks of {model.name} share more than the residual stream, so edits rerun them all."
    )


def _commit(name: str | os.PathLike[str], revision: str | None) -> str | None:
    """The hub commit that was just loaded. The cache keeps each in a folder of that name."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return None
    config = try_to_load_from_cache(str(name), "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


def count_layers(name: str, *, revision: str | None = None) -> int:
    """From a model's config alone, before its weights are fetched."""
    with _explained(name):
        config = _config(name, revision)
        if depth := getattr(config.get_text_config(decoder=True), "num_hidden_layers", None):
            return depth
        raise ValueError("its config gives no number of layers")


def check_layers(name: str, layers: Sequence[int], *, revision: str | None = None) -> None:
    depth = count_layers(name, revision=revision)
    for layer in layers:
        check_layer(layer, depth, name)


def _config(name: str | os.PathLike[str], revision: str | None) -> Any:
    from transformers import AutoConfig

    return AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)


@contextmanager
def _explained(name: str | os.PathLike[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ValueError(
            f"Cannot load the model {str(name)!r}: {cause}. Give the hub name or folder of a "
            "causal language model that has safetensors weights and needs no remote code."
        ) from error
