"""Weights as float matrices, read by probing the modules that hold them."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.anatomy import head_shape, parts, trace
from frontend_torch.passes.hooks import States, after, at_layer, before, inference, run, stop

# Scaling the identity up keeps a bias from rounding the weights away in 16 bits.
LOUD = 64.0


class NoTokenPaths(ValueError):
    """A head's map from tokens to logits is not defined in this model. The message says why."""


class Frozen(NamedTuple):
    """A linear layer and the norms after it, as y = s · (x @ weight + bias) + shift.

    A norm is linear but for one number a token, s. With s held at the value that it took, each
    part of x has its own exact share of y. Without a norm, `shift` is None and s is 1.
    """

    weight: Float[Tensor, "inputs out"]
    bias: Float[Tensor, " out"]
    shift: Float[Tensor, " out"] | None

    def scales(
        self, x: Float[Tensor, "rows inputs"], y: Float[Tensor, "rows out"]
    ) -> Float[Tensor, "rows 1"]:
        if self.shift is None:
            return torch.ones_like(x[:, :1])
        unscaled = (x @ self.weight + self.bias).norm(dim=1, keepdim=True)
        return torch.where(unscaled > 0, (y - self.shift).norm(dim=1, keepdim=True) / unscaled, 0)


class TokenPaths(NamedTuple):
    """The factors of each head's map from the token that it attends to, to the logits.

    Norms after the values are folded in without their scale, so the map has no units.
    """

    values: Float[Tensor, "layers heads tokens head_dim"]
    w_o: Float[Tensor, "layers heads head_dim width"]
    unembedding: Float[Tensor, "tokens width"]


def affine(
    model: Model, layer: nn.Module, inputs: int
) -> tuple[Float[Tensor, "inputs out"], Float[Tensor, " out"]]:
    """A linear layer's weight and bias in float32, read by passing it the identity.

    That holds for any storage: transposed, packed in 4 or 8 bits, offloaded, or with an adapter.
    A norm gives every row of the identity one scale, so it is read too, up to that factor.
    """
    rows = _applied(model, layer, LOUD * torch.eye(inputs + 1, inputs, device=model.device))
    return (rows[:-1] - rows[-1]) / LOUD, rows[-1]


def freeze(model: Model, linear: nn.Module, norms: Sequence[nn.Module], inputs: int) -> Frozen:
    """Read the modules, and check the result against what they give on other inputs."""
    x = torch.randn(4, inputs, generator=torch.Generator().manual_seed(0)).to(model.device)
    with inference(model):
        weight, bias = affine(model, linear, inputs)
        found = Frozen(weight, bias, None)
        if norms:
            gain, shift = affine(model, nn.Sequential(*norms), len(bias))
            found = Frozen(weight @ gain, bias @ gain, shift)
        y = _applied(model, nn.Sequential(linear, *norms), x)
    rebuilt = found.scales(x, y) * (x @ found.weight + found.bias)
    expected = y if found.shift is None else y - found.shift
    if not torch.dist(rebuilt, expected) <= (0.01 if model.is_exact else 0.1) * expected.norm():
        names = ", ".join(type(module).__name__ for module in norms or [linear])
        raise ValueError(
            f"In {model.name}, what a head writes passes through {names}, which is neither linear "
            "nor a norm: use another model for the lens."
        )
    return found


def output_maps(model: Model, layers: Sequence[int]) -> list[Frozen]:
    """From each layer's heads, side by side, to the stream."""
    count, size = head_shape(model)
    blocks = {layer: parts(model, layer) for layer in layers}
    maps = {
        n: freeze(model, block.output, block.norms, count * size) for n, block in blocks.items()
    }
    return [maps[layer] for layer in layers]


def output_weights(
    model: Model, maps: Sequence[Frozen]
) -> Float[Tensor, "layers heads head_dim width"]:
    """W_O of every head."""
    shape = (*head_shape(model), model.width)
    if not maps:
        return torch.empty(0, *shape, dtype=torch.float32, device=model.device)
    return torch.stack([linear.weight.reshape(shape) for linear in maps])


def token_paths(model: Model, layers: Sequence[int], ids: Sequence[int]) -> TokenPaths:
    """Values of the normed embeddings, without positions, and U with the final norm folded in."""
    from accelerate.utils import align_module_device

    if (readout := trace(model).readout) is None:
        raise NoTokenPaths(
            f"The stream of {model.name} cannot be followed from its last block to its logits."
        )
    _check_averaging(model, layers)
    w_o = output_weights(model, output_maps(model, layers))
    final = freeze(model, nn.Identity(), readout, model.width).weight
    head = model.hf.get_output_embeddings()
    with align_module_device(head):
        unembedding = head.weight.detach()[list(ids)].to(final) @ final.T
    # A token alone gets all of every head's attention, so the heads give out its values.
    values = _head_outputs(model, layers, torch.tensor(ids)[:, None])
    return TokenPaths(values, w_o, unembedding)


def _check_averaging(model: Model, layers: Sequence[int]) -> None:
    """After two tokens, a head must give a weighted mean of what it gives for each alone."""
    pairs = torch.tensor([[3, 3], [4, 4], [3, 4], [5, 6], [7, 8]])
    both = _head_outputs(model, layers, pairs)
    first, second = _head_outputs(model, layers, pairs.T.reshape(-1, 1)).chunk(2, 2)
    step, moved = second - first, both - first
    share = (moved * step).sum(3, keepdim=True) / step.square().sum(3, keepdim=True)
    off = (moved - share.nan_to_num(0, 0, 0) * step).flatten(1).norm(dim=1)
    limits = (1e-3 if model.is_exact else 0.05) * first.flatten(1).norm(dim=1)
    if rescaled := [n for n, bad in zip(layers, off > limits, strict=True) if bad]:
        raise NoTokenPaths(
            f"The heads in block {rescaled[0]} of {model.name} rescale the values that they "
            "read, as learned sinks and gates do, so they have no fixed map from tokens to logits."
        )


def _head_outputs(
    model: Model, layers: Sequence[int], ids: Int[Tensor, "rows time"]
) -> Float[Tensor, "layers heads rows head_dim"]:
    """At the last token, when every block is given the embeddings without their positions.

    GPT-2 uses its first MLP as part of the embedding, so there its output is added for the heads
    above it.
    """
    embedded: list[States] = []
    values: dict[int, Tensor] = {}
    words, first = model.hf.get_input_embeddings(), int(model.config.model_type == "gpt2")
    positions = [
        m for m in model.decoder.modules() if isinstance(m, nn.Embedding) and m is not words
    ]

    def again(states: States) -> States:
        embedded.append(states.clone())
        return embedded[0].to(states, copy=True)

    def record(layer: int, z: Tensor) -> Tensor:
        heads = z.reshape(*ids.shape, *head_shape(model))
        values[layer] = heads[:, -1].to(model.device, torch.float32)
        return z

    with inference(model), ExitStack() as stack:
        for module in (*positions, *(parts(model, n).writer for n in range(first))):
            stack.enter_context(after(module, torch.zeros_like))
        for block in model.blocks[first:]:
            stack.enter_context(before(block, again))
        for layer in layers:
            stack.enter_context(before(parts(model, layer).output, partial(record, layer)))
        stack.enter_context(at_layer(model, max(layers) + 1, stop))
        run(model, ids.to(model.device))
    return torch.stack([values[layer] for layer in layers]).transpose(1, 2)


def _applied(model: Model, module: nn.Module, x: Tensor) -> Tensor:
    with inference(model):
        return module(x.to(model.hf.dtype)).to(model.device, torch.float32)
