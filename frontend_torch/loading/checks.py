"""Refuse a model that was loaded wrongly, or that our passes would misread."""

from collections.abc import Collection, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from frontend_torch.model import Model
from frontend_torch.passes.hooks import States, at_layer, before, inference, run, stop

# Older releases of transformers saved these tables, which a model now computes from its config.
CONSTANTS = (
    "masked_bias",
    "causal_mask",
    "inv_freq",
    "cos_cached",
    "sin_cached",
    "embed_positions",
)
FEWEST_WORDS = 8


def check_weights(model: Model, keys: Mapping[str, Collection[str]], name: str) -> None:
    """`keys` lists the weights that the files lacked, and those that found no place."""
    if missing := sorted(keys["missing_keys"]):
        raise ValueError(
            f"{name} lacks {len(missing)} weights, such as {missing[0]}, which would be random: "
            "give a complete causal language model."
        )
    if dropped := sorted(key for key in keys["unexpected_keys"] if _matters(model, key)):
        raise ValueError(
            f"{name} has {len(dropped)} weights that its config has no place for, such as "
            f"{dropped[0]}, so it would compute something else: give it its own config.json, or "
            "if it was saved quantised, give the float model."
        )


def _matters(model: Model, key: str) -> bool:
    """A weight in a block or a layer does. Another tower or head, such as for images, does not."""
    modules = dict(model.hf.named_modules())
    blocks = next(path for path, m in modules.items() if m is model.blocks[0]).removesuffix("0")
    for path in (key, f"{model.hf.base_model_prefix}.{key}"):
        owner, _, leaf = path.rpartition(".")
        is_layer = owner in modules and not any(modules[owner].children())
        if leaf in CONSTANTS or (leaf == "bias" and owner in modules and not is_layer):
            return False  # GPT-2 called its causal mask a bias
        if path.startswith(blocks):
            # Blocks that only predict further tokens in training come after the last.
            extra = getattr(model.config, "num_nextn_predict_layers", None) or 0
            number = path.removeprefix(blocks).partition(".")[0]
            return number not in map(str, range(model.n_layers, model.n_layers + extra))
        if is_layer:
            return True
    return False


def check_tokenizer(tokenizer: Any) -> None:
    """Without its files, transformers makes a tokenizer that knows only the special tokens."""
    if len(tokenizer) - len(tokenizer.added_tokens_decoder) < FEWEST_WORDS:
        raise ValueError("it has no tokenizer files")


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
