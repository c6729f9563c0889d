"""Where a block's heads and MLP are, and their weights as floats."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.hooks import at_layer, inference, run, stop
from frontend_torch.model import Model

# The names that GPT-2, Llama and its relatives, and GPT-NeoX give to each part.
ATTENTION = ("attn", "self_attn", "attention")
VALUES = ("c_attn", "v_proj", "qkv_proj", "query_key_value")
OUTPUT = ("c_proj", "o_proj", "dense")
NORM = ("ln_1", "input_layernorm")
FINAL_NORM = ("ln_f", "norm", "final_layer_norm")

# Scaling the identity up keeps a bias from rounding the weights away in 16 bits.
LOUD = 64.0


@dataclass(frozen=True)
class Parts:
    norm: nn.Module
    attention: nn.Module
    values: nn.Module
    output: nn.Module
    mlp: nn.Module


class TokenPaths(NamedTuple):
    """The factors of each head's map from the token that it attends to, to the logits."""

    values: Float[Tensor, "layers heads tokens head_dim"]
    w_o: Float[Tensor, "layers heads head_dim width"]
    unembedding: Float[Tensor, "tokens width"]


def parts(model: Model, layer: int) -> Parts:
    block, find = model.blocks[layer], partial(_child, model)
    attention = find(block, ATTENTION)
    projections = find(attention, VALUES), find(attention, OUTPUT)
    return Parts(find(block, NORM), attention, *projections, find(block, ("mlp",)))


def head_shape(model: Model) -> tuple[int, int]:
    """The number of query heads, and the width of each."""
    count = model.config.num_attention_heads
    return count, getattr(model.config, "head_dim", None) or model.width // count


def affine(
    model: Model, layer: nn.Module, inputs: int
) -> tuple[Float[Tensor, "inputs out"], Tensor]:
    """A linear layer's weight and bias in float32, read by passing it the identity.

    That holds for any storage: transposed, packed in 4 or 8 bits, offloaded, or with an adapter.
    """
    probe = LOUD * torch.eye(inputs + 1, inputs, dtype=model.hf.dtype, device=model.device)
    with torch.no_grad():
        rows = layer(probe).to(model.device, torch.float32)
    return (rows[:-1] - rows[-1]) / LOUD, rows[-1]


def output_weights(
    model: Model, layers: Sequence[int]
) -> Float[Tensor, "layers heads head_dim width"]:
    """W_O of every head in these layers."""
    count, size = head_shape(model)
    weights = torch.empty(len(layers), count * size, model.width, device=model.device)
    with inference(model):
        for i, layer in enumerate(layers):
            weights[i] = affine(model, parts(model, layer).output, count * size)[0]
    return weights.unflatten(1, (count, size))


def token_paths(model: Model, layers: Sequence[int], ids: Sequence[int]) -> TokenPaths:
    """Values of the normed embeddings, without positions, and U with the final norm folded in.

    GPT-2 uses its first MLP as part of the embedding, so there its output is added for the heads
    above it.
    """
    rows = torch.tensor(ids, device=model.device)
    final = _child(model, model.decoder, FINAL_NORM)
    with inference(model):
        plain = extended = model.hf.get_input_embeddings()(rows)
        if model.config.model_type == "gpt2":
            first: Any = model.blocks[0]
            extended = plain + first.mlp(first.ln_2(plain)).to(plain)
        values = [_values(model, layer, extended if layer else plain) for layer in layers]
        unembedding = model.hf.get_output_embeddings().weight[ids].to(model.device, torch.float32)
        unembedding = unembedding * final.weight.to(unembedding)
        if isinstance(final, nn.LayerNorm):
            unembedding = unembedding - unembedding.mean(1, keepdim=True)
    return TokenPaths(torch.stack(values), output_weights(model, layers), unembedding)


def check_additive(model: Model) -> None:
    """Refuse blocks that norm or scale what they add, since a head then has no write of its own."""
    block, seen = parts(model, 0), []

    def record(states: Tensor) -> Tensor:
        seen.append(states.to(model.device, torch.float32) if isinstance(states, Tensor) else None)
        return states

    with inference(model), ExitStack() as stack:
        for module in (block.output, block.mlp):
            stack.enter_context(module.register_forward_hook(lambda _, __, output: record(output)))
        for layer, change in ((0, record), (1, record), (1, stop)):
            stack.enter_context(at_layer(model, layer, change))
        run(model, torch.arange(3, 7, device=model.device)[None])
    *terms, after = seen
    if any(term is None for term in seen) or (sum(terms) - after).norm() > 0.03 * after.norm():
        raise ValueError(
            f"The blocks of {model.name} do not simply add attention and the MLP to the stream: "
            "use a model with GPT-2, Llama or GPT-NeoX blocks."
        )


def _values(model: Model, layer: int, embedded: Tensor) -> Float[Tensor, "heads tokens head_dim"]:
    block, (count, size) = parts(model, layer), head_shape(model)
    projected = block.values(block.norm(embedded)).to(model.device, torch.float32)
    if hasattr(block.attention, "query_key_value"):  # a query, a key and a value for each head
        return projected.unflatten(1, (count, 3, size))[:, :, 2].transpose(0, 1)
    shared = getattr(model.config, "num_key_value_heads", None) or count
    values = projected[:, -shared * size :].unflatten(1, (shared, size))
    return values.repeat_interleave(count // shared, 1).transpose(0, 1)


def _child(model: Model, module: nn.Module, names: Sequence[str]) -> Any:
    for name in names:
        if (child := getattr(module, name, None)) is not None:
            return child
    raise ValueError(
        f"Cannot find {' or '.join(names)} in the {type(module).__name__} of {model.name}: "
        "use a model with GPT-2, Llama or GPT-NeoX blocks."
    )
