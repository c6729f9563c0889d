"""In what numbers a model is loaded, and on which device."""

import copy
from typing import Any

import torch
from torch import nn

from frontend_torch.loading.files import Refusal
from frontend_torch.quantised import NEARLY_ALL, configured_scheme, share_of_weights

DeviceMap = str | dict[str, Any] | None

DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}
KEPT = ("nf4", "fp4", "int8")  # saved by bitsandbytes
EXPANDED = ("fp8", "mxfp4", "mxfp8")  # to floats, since their kernels would come from the hub


class NotQuantisable(Refusal):
    """Most of this model's weights would stay as they are."""


def placement(config: Any, device_map: DeviceMap, dtype: str | None) -> tuple[Any, torch.dtype]:
    """The device map and the precision, with their defaults filled in."""
    if device_map is None:
        device_map = "auto" if torch.cuda.is_available() else "cpu"
    if dtype or device_map == "cpu":
        return device_map, DTYPES[dtype or "float32"]
    saved = config.dtype or config.get_text_config(decoder=True).dtype
    return device_map, saved if saved in DTYPES.values() else torch.float32


def quantisation(
    name: str, config: Any, quantize: str | None, precision: torch.dtype
) -> dict[str, Any]:
    """The options for `from_pretrained`. It would ignore them for a model that was saved
    quantised, so those go into `config`.
    """
    from transformers import BitsAndBytesConfig

    if (saved := configured_scheme(config)) is None:
        if quantize is None:
            return {}
        _check_coverage(name, config, quantize)
        asked = BitsAndBytesConfig(
            load_in_8bit=quantize == "int8",
            load_in_4bit=quantize == "nf4",
            bnb_4bit_quant_type="nf4",
            bnb_4bit_compute_dtype=precision,
        )
        return {"quantization_config": asked}
    if saved not in KEPT + EXPANDED:
        raise Refusal(
            f"{name} is saved quantised as {saved}, which sheaflens does not load: give the float "
            'model with quantize="nf4" (--quantize nf4), or load it yourself and wrap it in Model.'
        )
    if quantize not in (None, saved):
        raise Refusal(
            f"{name} is saved quantised as {saved}, so it cannot be loaded as {quantize}: leave "
            "quantize (--quantize) out, or give the float model."
        )
    change = {"bnb_4bit_compute_dtype": precision} if saved in KEPT else {"dequantize": True}
    for part in _quantised_parts(config):
        part.quantization_config = {**part.quantization_config, **change}
    return {}


def forget_quantisation(config: Any) -> None:
    for part in _quantised_parts(config):
        del part.quantization_config


def _quantised_parts(config: Any) -> list[Any]:
    parts = {id(part): part for part in (config, config.get_text_config(decoder=True))}
    return [part for part in parts.values() if getattr(part, "quantization_config", None)]


def skeleton(config: Any) -> Any:
    """The model with no weights, which takes no memory."""
    from transformers import AutoModelForCausalLM

    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(
            copy.deepcopy(config), dtype=torch.float32, trust_remote_code=False
        )


def _check_coverage(name: str, config: Any, quantize: str) -> None:
    from transformers.pytorch_utils import Conv1D

    share = share_of_weights(skeleton(config), lambda module: type(module) in (nn.Linear, Conv1D))
    if share < NEARLY_ALL:
        raise NotQuantisable(
            f"{quantize} would reach only {share:.0%} of the weights of {name}, since bitsandbytes "
            "quantises linear layers and not fused experts: leave quantize (--quantize) out, and "
            "use dtype bfloat16 to save memory."
        )
