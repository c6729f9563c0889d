"""Load a model by hub name or from a folder."""

import os
import shutil
import warnings
from collections.abc import Sequence
from importlib.util import find_spec
from numbers import Integral
from typing import Any

import torch

from frontend_torch.loading.checks import check_stream, check_tokenizer, check_weights
from frontend_torch.loading.files import Files, Refusal, explained, locate
from frontend_torch.loading.precision import (
    DTYPES,
    KEPT,
    DeviceMap,
    forget_quantisation,
    placement,
    quantisation,
    skeleton,
)
from frontend_torch.loading.untrained import fresh_checkpoint
from frontend_torch.model import Model, check_layer
from frontend_torch.quantised import configured_scheme, keep_unpacked


def load_model(
    name: str | os.PathLike[str] = "openai-community/gpt2",
    *,
    quantize: str | None = None,
    dtype: str | None = None,
    device_map: DeviceMap = None,
    revision: str | None = None,
    blocks: str | None = None,
    token_budget: int | None = None,
    untrained: bool = False,
    seed: int = 0,
) -> Model:
    """Load a causal language model from safetensors weights. No remote code is run.

    Args:
        name: A hub name or a folder, of a model or of a PEFT adapter, whose base is loaded too.
        quantize: "nf4" or "int8", through bitsandbytes.
        dtype: "float32", "bfloat16" or "float16". The default is the saved precision on a GPU,
            and float32 on a CPU, since most CPUs only emulate 16 bits.
        device_map: Such as "cpu", "cuda:1" or "auto". The default is the GPU if there is one.
        revision: A branch, tag or commit on the hub.
        blocks: The dotted path of the list of transformer blocks, if it is not found.
        token_budget: The most tokens in one batch.
        untrained: Give the architecture fresh weights. The trained ones are never fetched.
        seed: Seeds the fresh weights.

    Returns:
        The model with its tokenizer. One that would compute something other than its files
        describe is refused with a `ValueError`.

    Example:
        >>> model = load_model("HuggingFaceTB/SmolLM2-135M-Instruct", quantize="nf4")
        >>> baseline = load_model("openai-community/gpt2", untrained=True)
    """
    if quantize not in (None, "nf4", "int8"):
        raise ValueError(f"Unknown quantisation {quantize!r}: use nf4 or int8.")
    if dtype is not None and dtype not in DTYPES:
        raise ValueError(f"Unknown dtype {dtype!r}: use {', '.join(DTYPES)}.")
    if untrained and not (isinstance(seed, Integral) and 0 <= seed < 2**63):
        raise ValueError(f"The seed must be a whole number from 0, not {seed!r}.")
    with explained(name):
        files, adapter = locate(name, revision)
        config, tokenizer = files.config(), _tokenizer(files, adapter)
        device_map, precision = placement(config, device_map, dtype)
        if untrained:
            saved = configured_scheme(config)
            quantize = quantize or (saved if saved in ("nf4", "int8") else None)
            forget_quantisation(config)
        options = {"dtype": precision, "device_map": device_map, "output_loading_info": True}
        options |= quantisation(files.name, config, quantize, precision)
        if untrained:
            hf, keys = _fresh(files, config, int(seed), options)
        else:
            hf, keys = _trained(files, config, options)
    keep_unpacked(hf)
    model = Model(hf, tokenizer, blocks=blocks, token_budget=token_budget)
    check_weights(model, keys, files.name)
    if adapter and not untrained:
        with explained(name):
            model = Model(
                _adapted(hf, adapter),
                tokenizer,
                token_budget=token_budget,
                blocks=blocks and f"base_model.model.{blocks}",
            )
    model.loaded_as, model.revision = os.fspath(name), (adapter or files).revision
    model.untrained = int(seed) if untrained else None
    model.base = {"model": files.name, "revision": files.revision} if adapter else None
    check_stream(model)
    return model


def _tokenizer(files: Files, adapter: Files | None) -> Any:
    from transformers import AutoTokenizer

    owner = adapter if adapter and adapter.path("tokenizer_config.json") else files
    tokenizer = AutoTokenizer.from_pretrained(owner.name, **owner.options)
    check_tokenizer(tokenizer)
    return tokenizer


def _trained(files: Files, config: Any, options: dict[str, Any]) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(
        files.name, config=config, use_safetensors=True, **files.options, **options
    )


def _fresh(files: Files, config: Any, seed: int, options: dict[str, Any]) -> tuple[Any, Any]:
    empty = skeleton(config)
    with fresh_checkpoint(empty, seed, options["dtype"]) as folder:
        empty.config.save_pretrained(folder)
        if stops := files.path("generation_config.json"):
            shutil.copy(stops, folder)
        return _trained(Files(folder), config, options)


def _adapted(hf: Any, adapter: Files) -> Any:
    """PEFT itself only warns of weights that are missing or find no place."""
    if find_spec("peft") is None:
        raise Refusal(f'{adapter.name} is an adapter: pip install "sheaflens[adapters]" for it.')
    if adapter.path("adapter_model.safetensors") is None:
        raise Refusal(f"{adapter.name} has no adapter_model.safetensors: save it in that format.")
    import peft

    config = peft.PeftConfig.from_pretrained(adapter.name, revision=adapter.revision)
    if config.is_prompt_learning:
        raise Refusal(f"{adapter.name} adds tokens to every text: give an adapter such as LoRA.")
    config.inference_mode = True
    with torch.random.fork_rng(devices=[]):
        adapted = peft.PeftModel(hf, config)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*adapter keys")
        keys = adapted.load_adapter(adapter.name, "default", revision=adapter.revision)
    if wrong := sorted([*keys.missing_keys, *keys.unexpected_keys]):
        raise Refusal(
            f"{len(wrong)} weights of the adapter {adapter.name} are missing or have no place in "
            f"its base, such as {wrong[0]}: check its adapter_config.json."
        )
    return adapted.eval()


def float_memory(
    name: str,
    *,
    dtype: str | None = None,
    device_map: str | None = None,
    revision: str | None = None,
) -> tuple[int, int]:
    """The bytes of a model's float weights, and the bytes free where they would go."""
    from accelerate.utils import get_max_memory

    with explained(name):
        config = locate(name, revision)[0].config()
        device_map, precision = placement(config, device_map, dtype)
        count = 0 if configured_scheme(config) in KEPT else skeleton(config).num_parameters()
    free = get_max_memory()
    if device_map == "cpu" or device_map.startswith("cuda"):
        device = torch.device(device_map)
        free = {device_map: free.get("cpu" if device_map == "cpu" else device.index or 0, 0)}
    return count * precision.itemsize, sum(free.values())


def count_layers(name: str, *, revision: str | None = None) -> int:
    """From a model's config alone, before its weights are fetched."""
    with explained(name):
        config = locate(name, revision)[0].config()
        if depth := getattr(config.get_text_config(decoder=True), "num_hidden_layers", None):
            return depth
        raise ValueError("its config gives no number of layers")


def check_layers(name: str, layers: Sequence[int], *, revision: str | None = None) -> None:
    depth = count_layers(name, revision=revision)
    for layer in layers:
        check_layer(layer, depth, name)
