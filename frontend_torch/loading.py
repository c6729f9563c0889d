"""Load a model by hub name or from a folder."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from frontend_torch.model import Model, check_layer

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def load_model(
    name: str | os.PathLike[str] = "openai-community/gpt2",
    *,
    quantize: str | None = None,
    dtype: str | None = None,
    device_map: str | dict[str, Any] | None = None,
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
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer, BitsAndBytesConfig

    if device_map is None:
        device_map = "auto" if torch.cuda.is_available() else "cpu"
    source = {"revision": revision, "trust_remote_code": False}
    with _explained(name):
        config = AutoConfig.from_pretrained(name, **source)
        tokenizer = AutoTokenizer.from_pretrained(name, **source)
        saved = None if device_map == "cpu" else config.dtype
        precision = DTYPES[dtype] if dtype else saved or torch.float32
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
    return model


def _commit(name: str | os.PathLike[str], revision: str | None) -> str | None:
    """The hub commit that was just loaded. The cache keeps each in a folder of that name."""
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return None
    config = try_to_load_from_cache(str(name), "config.json", revision=revision)
    return Path(config).parent.name if isinstance(config, str) else revision


def count_layers(name: str, *, revision: str | None = None) -> int:
    """From a model's config alone, before its weights are fetched."""
    from transformers import AutoConfig

    with _explained(name):
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
        if depth := getattr(config.get_text_config(decoder=True), "num_hidden_layers", None):
            return depth
        raise ValueError("its config gives no number of layers")


def check_layers(name: str, layers: Sequence[int], *, revision: str | None = None) -> None:
    depth = count_layers(name, revision=revision)
    for layer in layers:
        check_layer(layer, depth, name)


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
