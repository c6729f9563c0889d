"""Call one half of a block on inputs of our choosing, through the block's own `forward`.

What each block is given beside the stream (masks, rotary tables) is taken from the model's own
pass, and which modules make queries, keys and values is found by trial, so no family is named.
"""

from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from frontend_torch.model import Model
from frontend_torch.passes.anatomy import Parts, head_shape, parts
from frontend_torch.passes.hooks import (
    States,
    Stop,
    after,
    at_layer,
    before,
    differentiable,
    on_input,
    on_output,
    overridden,
    recorder,
    run,
    starting_at,
    stop,
)

Arguments = tuple[tuple[Any, ...], dict[str, Any]]
Projected = Float[Tensor, "rows time features"]  # the outputs of a block's projections, joined
Packed = Float[Tensor, "tokens width"]


@dataclass(frozen=True)
class Halves:
    """One block. `features[port][head]` are the columns that hold a head's query, key or value.

    Heads that share columns, as in grouped-query attention, are in different `turns`: attention
    runs once a turn, so that each head can have inputs of its own.
    """

    block: nn.Module
    parts: Parts
    norm: nn.Module  # from the stream to the projections
    projections: Sequence[nn.Module]
    widths: Sequence[int]
    extras: int  # how many values follow the output in what attention returns
    adds_stream: bool  # attention itself adds its output to the stream
    dtype: torch.dtype
    features: Sequence[Int[Tensor, "heads columns"]] = ()
    turns: Sequence[Int[Tensor, " heads"]] = ()

    def normed(self, x: Float[Tensor, "*tokens width"]) -> Float[Tensor, "*tokens width"]:
        return self.norm(x.to(self.dtype)).to(x)

    def project(self, x: Packed) -> Float[Tensor, "tokens features"]:
        normed = self.norm(x.to(self.dtype)[None])
        return torch.cat([module(normed)[0].to(x) for module in self.projections], 1)

    def attend(self, projected: Projected, arguments: Arguments, like: States) -> States:
        """The heads' outputs, side by side. `like` only gives the block a stream of that shape."""
        seen: list[States] = []
        with ExitStack() as stack, suppress(Stop):
            for module, part in zip(self.projections, projected.split(self.widths, 2), strict=True):
                # A copy, since some attention writes to its projections in place.
                stack.enter_context(overridden(module, lambda x, p=part: p.to(x, copy=True)))
            for change in (recorder(seen), stop):
                stack.enter_context(before(self.parts.output, change))
            self.block.forward(like, *arguments[0], **arguments[1])
        return seen[0].reshape(*projected.shape[:2], -1).to(projected)

    def written(self, z: Float[Tensor, "tokens inputs"]) -> Packed:
        """What attention adds to the stream."""
        modules = nn.Sequential(self.parts.output, *self.parts.norms)
        return modules(z.to(self.dtype)[None])[0].to(z)

    def mlp(self, x: Packed, arguments: Arguments) -> Packed:
        """What the MLP writes when it reads `x`. Attention is made to add nothing."""
        seen: list[States] = []
        states = x.to(self.dtype)[None]

        def silent(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
            return states * self.adds_stream, *[None] * self.extras

        with ExitStack() as stack, suppress(Stop):
            stack.enter_context(overridden(self.parts.attention, silent))
            for norm in self.parts.norms[-1:]:
                stack.enter_context(after(norm, torch.zeros_like))
            for change in (recorder(seen), stop):
                stack.enter_context(after(self.parts.mlp, change))
            self.block.forward(states, *arguments[0], **arguments[1])
        return seen[0].reshape(x.shape).to(x)


def block_arguments(model: Model, ids: Int[Tensor, "rows time"]) -> tuple[States, list[Arguments]]:
    """The embeddings, and what else each block is given. No block runs."""
    embedded: list[States] = []
    given: list[Arguments] = []

    def note(module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        given.append((args[1:], {k: v for k, v in kwargs.items() if k != "hidden_states"}))

    with torch.no_grad(), ExitStack() as stack:
        stack.enter_context(at_layer(model, 0, recorder(embedded)))
        for block in model.blocks:
            stack.enter_context(on_input(block, note))
        stack.enter_context(starting_at(model, model.n_layers, torch.empty(0)))
        stack.enter_context(at_layer(model, model.n_layers, stop))
        run(model, ids)
    return embedded[0], given


def cannot_split(model: Model, why: str) -> ValueError:
    return ValueError(f"{model.name} cannot be split into edges, since {why}: use its sites alone.")


def halves(model: Model) -> list[Halves]:
    """Every block's halves. A layout that has none is refused, with the reason."""
    return model.known("halves", lambda: _find(model))


def _find(model: Model) -> list[Halves]:
    calls: list[tuple[nn.Module, Any, Any]] = []
    # One row for each head, so that a single gradient shows what every head reads.
    ids = torch.arange(3, 6, device=model.device).expand(head_shape(model)[0], -1)

    def note(module: nn.Module, args: Any, kwargs: dict[str, Any], output: Any) -> None:
        calls.append((module, args[0] if args else kwargs.get("hidden_states"), output))

    with differentiable(model):
        with torch.no_grad(), ExitStack() as stack:
            for module in (module for block in model.blocks for module in block.modules()):
                stack.enter_context(on_output(module, note))
            stack.enter_context(at_layer(model, model.n_layers, stop))
            run(model, ids[:1])
        like, arguments = block_arguments(model, ids)
        found = [_modules(model, layer, calls) for layer in range(model.n_layers)]
        return [_label(model, one, a, like) for one, a in zip(found, arguments, strict=True)]


def _modules(model: Model, layer: int, calls: Sequence[tuple[nn.Module, Any, Any]]) -> Halves:
    block, found = model.blocks[layer], parts(model, layer)
    seen = {module: (given, output) for module, given, output in calls}
    stream, (normed, returned) = seen[block][0], seen[found.attention]

    def same(a: Any, b: Tensor) -> bool:
        return isinstance(a, Tensor) and a.shape == b.shape and torch.equal(a.to(b), b)

    norms = [m for m in block.modules() if m in seen and same(seen[m][0], stream)]
    norms = [m for m in norms if same(seen[m][1], normed)] or [nn.Identity()] * same(normed, stream)
    projections: list[nn.Module] = []
    for module in list(found.attention.modules())[1:]:
        inner = any(module in outer.modules() for outer in projections)
        weighted = any(weight.ndim > 1 for weight in module.parameters())
        if module in seen and weighted and not inner and same(seen[module][0], normed):
            projections.append(module)
    # Sparse attention also reads the stream to choose tokens, which gives indices.
    if not (norms and projections and all(seen[m][1].is_floating_point() for m in projections)):
        why = f"block {layer} does not make its queries, keys and values from one normed stream"
        raise cannot_split(model, why)
    widths = [seen[module][1].shape[-1] for module in projections]
    output, extras = returned[0].float(), len(returned) - 1
    rest = output - seen[found.output][1].to(output).view_as(output)
    adds = bool(torch.dist(rest, stream.to(rest)) < rest.norm())
    return Halves(block, found, norms[0], projections, widths, extras, adds, stream.dtype)


def _label(model: Model, block: Halves, arguments: Arguments, like: States) -> Halves:
    """A query matters only at its own token, and where all features are zero only values do."""
    count, size = head_shape(model)
    generator = torch.Generator().manual_seed(0)
    noise = 0.3 * torch.randn(*like.shape[:2], sum(block.widths), generator=generator)
    weights = torch.randn(size, generator=generator).to(model.device)

    def reads(projected: Projected) -> Tensor:
        projected = projected.to(model.device).requires_grad_()
        z = block.attend(projected, arguments, like)[:, -1].unflatten(1, (count, size))
        return torch.autograd.grad((z @ weights).trace(), projected)[0] != 0

    read, values = reads(noise), reads(torch.zeros_like(noise)).any(1)
    earlier = read[:, :-1].any(1)
    ports = read[:, -1] & ~earlier, earlier & ~values, values
    sizes = [port.sum(1).unique().tolist() for port in ports]
    if sizes[2] != [size] or any(len(each) > 1 or each == [0] for each in sizes):
        raise cannot_split(model, "its heads have no queries, keys and values of their own")
    turns: list[list[int]] = []
    used = read.any(1)
    for head in range(count):
        free = next((turn for turn in turns if not (used[turn] & used[head]).any()), None)
        turns += [[head]] * (free is None)
        if free is not None:
            free.append(head)
    features = [port.nonzero()[:, 1].view(count, -1) for port in ports]
    return replace(block, features=features, turns=[features[0].new_tensor(t) for t in turns])
