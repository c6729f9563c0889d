"""Find each block's heads and MLP by watching a forward pass, with no name from any family.

Two prompts that end in the same token go through the model, and every block is given their
embeddings. Only attention can then tell the two last tokens apart, which shows where it is.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.hooks import (
    States,
    at_layer,
    before,
    inference,
    on_output,
    recorder,
    run,
    stop,
)

PROMPTS = ((3, 4, 5, 9), (6, 7, 8, 9))

Last = Float[Tensor, "prompts features"]


@dataclass(frozen=True)
class Parts:
    """A block adds two things to the stream: the outputs of `writer` and of `mlp`."""

    attention: nn.Module
    output: nn.Module  # takes the heads side by side
    norms: Sequence[nn.Module]  # between `output` and the stream, as in Gemma 2
    mlp: nn.Module  # the MLP, the experts, or a norm after them
    parallel: bool  # the MLP does not read this block's attention
    down: nn.Module | None  # takes the MLP's neurons; a mixture of experts has none
    n_neurons: int

    @property
    def writer(self) -> nn.Module:
        return (self.output, *self.norms)[-1]


class Anatomy(NamedTuple):
    blocks: dict[int, Parts]  # only those that add up
    readout: Sequence[nn.Module] | None  # from the last block to the unembedding


class Call(NamedTuple):
    """What a module took and gave at the last token."""

    module: nn.Module
    given: Last
    result: Last
    in_tuple: bool


def head_shape(model: Model) -> tuple[int, int]:
    """The number of query heads, and the width of each."""
    varying = getattr(model.config, "per_layer_attributes", None) or set()
    alike = varying.isdisjoint({"num_attention_heads", "head_dim"})
    if not (count := alike and getattr(model.config, "num_attention_heads", 0)):
        raise ValueError(
            f"{model.name} does not have the same attention heads in every block: use the "
            "residual stream, or another model."
        )
    return count, getattr(model.config, "head_dim", None) or model.width // count


def parts(model: Model, layer: int) -> Parts:
    """The parts of the zero-based block `layer`."""
    blocks = trace(model).blocks
    if layer not in blocks:
        raise ValueError(
            f"Block {layer} of {model.name} does not simply add attention heads and an MLP to the "
            "stream, so they have no writes of their own: use the stream, or another model."
        )
    return blocks[layer]


def trace(model: Model) -> Anatomy:
    """Look at the model as it is now, since a hook or an adapter can change what adds up."""
    return model.known("anatomy", lambda: _trace(model))


def _trace(model: Model) -> Anatomy:
    calls: list[Call] = []
    embedded: list[States] = []
    unembedded: list[States] = []

    def note(module: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        in_tuple = isinstance(output, tuple)
        given = args[0] if args else kwargs.get("hidden_states")
        calls.append(Call(module, _last(given), _last(output[0] if in_tuple else output), in_tuple))

    with inference(model), ExitStack() as stack:
        stack.enter_context(at_layer(model, 0, recorder(embedded)))
        for block in model.blocks:
            stack.enter_context(before(block, lambda states: embedded[0].to(states, copy=True)))
        for module in model.hf.modules():
            # A hook on a block edits the stream, and is no part of what the block adds.
            first = module in model.blocks
            stack.enter_context(on_output(module, note, first=first))
        for change in (recorder(unembedded), stop):
            stack.enter_context(before(model.hf.get_output_embeddings(), change))
        run(model, torch.tensor(PROMPTS, device=model.device))

    blocks, start = {}, _last(embedded[0])
    for layer, block in enumerate(model.blocks):
        inside = set(block.modules())
        *within, whole = (call for call in calls if call.module in inside)
        if start.shape == whole.result.shape and (
            found := _parts(model, within, start, whole.result)
        ):
            blocks[layer] = found
    after = max(i for i, call in enumerate(calls) if call.module is model.blocks[-1])
    readout = _chain(calls[after + 1 :], calls[after])
    reached = _equal(readout[-1].result, _last(unembedded[0]))
    return Anatomy(blocks, [call.module for call in readout[1:]] if reached else None)


def _parts(model: Model, calls: Sequence[Call], start: Last, end: Last) -> Parts | None:
    """`calls` are those inside one block, in the order in which they returned."""
    count, size = head_shape(model)
    writers = [call for call in calls if not call.in_tuple and call.result.shape == end.shape]
    heads = (call.given for call in writers if call.given.shape[1] == count * size)
    if (z := next(filter(_sees_context, heads), None)) is None:
        return None
    # The last to return is the outermost, such as an adapter around the projection.
    output = [call for call in writers if _equal(call.given, z)][-1]
    # Attention returns its weights too. A convolution or recurrence, which has no heads, does not.
    owners = [c.module for c in calls if c.in_tuple and output.module in c.module.modules()]
    chain = _chain(writers, output)
    written = chain[-1].result
    rest = end.float() - start.float() - written.float()
    # A dropout only passes its input on, and may serve both attention and the MLP.
    candidates = [call for call in reversed(writers) if not _equal(call.given, call.result)]
    mlp = min(candidates, key=lambda call: float(torch.dist(call.result.float(), rest)))
    sizes = sum(term.float().norm() for term in (start, written, mlp.result))
    adds_up = torch.dist(mlp.result.float(), rest) <= _rounding(start, written, end) * sizes
    if not (owners and adds_up) or _equal(mlp.result, written):
        return None
    norms = [call.module for call in chain[1:]]
    down = _projection(writers, mlp)
    neurons = (down.module, down.given.shape[1]) if down else (None, 0)
    parallel = not _sees_context(mlp.result)
    return Parts(owners[0], output.module, norms, mlp.module, parallel, *neurons)


def _projection(writers: Sequence[Call], mlp: Call) -> Call | None:
    """The outermost linear layer whose result, after any norms, is what the MLP adds."""
    norms = [call for call in writers if all(p.ndim < 2 for p in call.module.parameters())]
    for call in reversed(writers):
        linear = getattr(getattr(call.module, "weight", None), "ndim", 0) == 2
        if linear and any(_equal(link.result, mlp.result) for link in _chain(norms, call)):
            return call
    return None


def _chain(calls: Sequence[Call], first: Call) -> list[Call]:
    """`first`, and each call that takes the result so far and changes it."""
    chain = [first]
    for call in calls:
        if _equal(call.given, chain[-1].result) and not _equal(call.given, call.result):
            chain.append(call)
    return chain


def _last(value: Any) -> Last:
    """A copy of the last token's features, or no features if `value` has none a token."""
    rows, time = len(PROMPTS), len(PROMPTS[0])
    floats = isinstance(value, Tensor) and value.is_floating_point()
    if not (floats and value.shape[:-1] in ((rows, time), (rows * time,))):
        return torch.empty(rows, 0)
    return value.reshape(rows, time, -1)[:, -1].to("cpu", copy=True)


def _equal(a: Last, b: Last) -> bool:
    return a.numel() > 0 and torch.equal(a.float(), b.float())


def _sees_context(values: Last) -> bool:
    first, second = values.float()
    return bool(torch.dist(first, second) > _rounding(values) * first.norm())


def _rounding(*terms: Last) -> float:
    """A bound on the relative error of a few sums in the coarsest of these precisions."""
    return max(1e-5, *(2 * torch.finfo(term.dtype).eps for term in terms))
