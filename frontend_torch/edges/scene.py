"""One batch of a contrast, laid out so that every edge can be scored or patched.

Only *live* tokens are computed: those from the first that the twin changes. They are packed into
one long row, and put back among the others' clean queries, keys and values for attention alone.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from frontend_torch.contrast import BySite, Contrast
from frontend_torch.edges.blocks import Packed, block_arguments, cannot_split, halves
from frontend_torch.edges.graph import Graph
from frontend_torch.lens.weights import affine, output_maps
from frontend_torch.metrics import Output
from frontend_torch.model import Model
from frontend_torch.passes import routes
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.passes.batching import halving
from frontend_torch.passes.hooks import inference, starting_at
from frontend_torch.progress import progress
from frontend_torch.runner import logits_at
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import pad

T = TypeVar("T")
Heads = Float[Tensor, "tokens heads_by_size"]

# Each live token holds one write a sender, and a batch's budget allows for this many a token.
WRITES_A_TOKEN = 64


class Split:
    """A model's graph, and the weights that take its heads apart, as they are now."""

    def __init__(self, model: Model) -> None:
        self.model, self.blocks = model, halves(model)
        if len(parallel := {block.parts.parallel for block in self.blocks}) > 1:
            raise cannot_split(model, "only some of its MLPs read their own block's attention")
        self.graph = Graph(model.n_layers, head_shape(model)[0], parallel.pop())
        self.outputs = output_maps(model, range(model.n_layers))
        self.weights: list[Float[Tensor, "features width"]] = []
        self.biases: list[Float[Tensor, " features"]] = []
        with inference(model):
            for block in self.blocks:
                read = [affine(model, module, model.width) for module in block.projections]
                self.weights.append(torch.cat([weight.T for weight, _ in read]))
                self.biases.append(torch.cat([bias for _, bias in read]))

    def changes(
        self, layer: int, z: Heads, other: Heads, heads: Tensor | slice = slice(None)
    ) -> Float[Tensor, "heads tokens width"]:
        """What these heads write when they give `z`, less what they write when they give `other`.

        A norm after attention scales all heads alike, and each takes an equal share of its bias.
        """
        output, block, count = self.outputs[layer], self.blocks[layer], self.graph.n_heads
        bias = None
        if output.shift is not None:
            ours, theirs = (output.scales(x, block.written(x)) for x in (z, other))
            z, other, bias = ours * z, theirs * other, (ours - theirs) * output.bias / count
        by_head = (z - other).unflatten(1, (count, -1)).transpose(0, 1)[heads]
        written = by_head @ output.weight.unflatten(0, (count, -1))[heads]
        return written if bias is None else written + bias


class Values(NamedTuple):
    """What the nodes give at the live tokens."""

    embedding: Packed
    heads: Sequence[Heads]
    mlps: Sequence[Packed]


class Scene:
    """Make and use it under `inference`."""

    def __init__(self, split: Split, contrast: Contrast, prompts: Sequence[int]) -> None:
        model, layers = split.model, range(split.graph.n_layers)
        self.split, self.contrast, self.prompts = split, contrast, prompts
        self.rows = contrast.rows(prompts)
        self.ids, real = pad([contrast.tokens[row] for row in self.rows], model.device)
        starts = self.ids.new_tensor([contrast.starts[row] for row in self.rows])[:, None]
        self.live = real & (torch.arange(real.shape[1], device=model.device) >= starts)
        nodes = [Site.residual(0), *map(Site.heads, layers), *map(Site.mlp, layers)]
        with torch.no_grad():
            clean = contrast.clean(self.rows, [*nodes, *map(Site.residual, layers[1:])])
            self.clean, self.corrupt = map(
                self._values, (clean, contrast.corrupt(self.rows, nodes))
            )
            streams = [self._padded(clean[Site.residual(n)])[~self.live] for n in layers]
            self._fixed = [
                b.project(x) if len(x) else None for b, x in zip(split.blocks, streams, strict=True)
            ]
        if not routes.can_pad(model, real.shape[1]):
            routes.settle(model)
        self._like, self.arguments = block_arguments(model, self.ids)
        self._projected: dict[int, Tensor] = {}

    @cached_property
    def spans(self) -> list[slice]:
        """Each prompt's live tokens."""
        ends = [0, *self.live.sum(1).cumsum(0).tolist()]
        rows = [0, *torch.tensor([len(self.contrast.rows([p])) for p in self.prompts]).cumsum(0)]
        return [slice(ends[rows[i]], ends[rows[i + 1]]) for i in range(len(self.prompts))]

    @cached_property
    def corrupt_streams(self) -> list[Packed]:
        """The corrupt stream before each attention, before each MLP, and at the end."""
        streams = [self.corrupt.embedding]
        for block, z, mlp in zip(self.split.blocks, *self.corrupt[1:], strict=True):
            streams.append(streams[-1] + block.written(z))
            streams.append(streams[-1] + mlp)
        return streams

    def corrupt_projected(self, layer: int) -> Float[Tensor, "tokens features"]:
        if layer not in self._projected:
            stream = self.corrupt_streams[2 * layer]
            self._projected[layer] = self.split.blocks[layer].project(stream)
        return self._projected[layer]

    def attend(self, layer: int, turns: Sequence[Float[Tensor, "tokens features"]]) -> Heads:
        """The heads' outputs, from the projections of each turn, or from one set for them all."""
        block, outputs = self.split.blocks[layer], []
        for projected in turns:
            whole = projected.new_empty(*self.live.shape, projected.shape[1])
            if (fixed := self._fixed[layer]) is not None:
                whole[~self.live] = fixed
            whole[self.live] = projected
            outputs.append(block.attend(whole, self.arguments[layer], self._like)[self.live])
        z = outputs[0].unflatten(1, (self.split.graph.n_heads, -1))
        for heads, output in zip(block.turns[1:], outputs[1:], strict=False):
            z = z.index_copy(1, heads, output.view_as(z)[:, heads])
        return z.flatten(1)

    def mlp(self, layer: int, x: Packed) -> Packed:
        return self.split.blocks[layer].mlp(x, self.arguments[layer])

    def metric(self, stream: Packed) -> Float[Tensor, " prompts"]:
        """Each prompt's metric, from the stream after the last block."""
        model, metric = self.split.model, self.contrast.metric(self.rows)
        columns, counted = pad(list(map(tuple, metric.columns)), model.device)
        places = (self.live.flatten().cumsum(0) - 1).view_as(self.live).gather(1, columns)
        every = torch.arange(columns.shape[1]).expand_as(columns)
        with starting_at(model, model.n_layers, stream[places]):
            logits = logits_at(model, self.ids.gather(1, columns), every, metric.vocabulary)[None]
        output = Output(logits, logits[:0], list(range(len(self.rows))), columns.cpu())
        scores = metric.score(output)[0].to(model.device)
        weights = (counted / counted.sum(1, keepdim=True)).to(scores)
        values = torch.einsum("tr,tr...->t...", weights, scores)
        return self.contrast.combine(self.prompts, values[:, None])[:, 0]

    def _padded(self, rows: Sequence[Tensor]) -> Float[Tensor, "rows time width"]:
        return pad_sequence(list(rows), batch_first=True).to(self.ids.device, torch.float32)

    def _values(self, found: BySite) -> Values:
        def packed(site: Site) -> Packed:
            return self._padded(found[site])[self.live]

        layers = range(self.split.graph.n_layers)
        heads, mlps = ([packed(kind(n)) for n in layers] for kind in (Site.heads, Site.mlp))
        return Values(packed(Site.residual(0)), heads, mlps)


def each_scene(
    split: Split, contrast: Contrast, work: Callable[[Scene], T], title: str
) -> Iterator[tuple[list[int], T]]:
    """Some prompts at a time, and what `work` makes of their scene. Call it under `inference`."""
    budget = split.model.token_budget
    live = budget * WRITES_A_TOKEN / len(split.graph.nodes)
    budget = min(budget, int(live * sum(map(len, contrast.tokens)) / contrast.n_live))
    for batch in progress(contrast.batches(budget), title):
        steps = halving(lambda prompts, _: work(Scene(split, contrast, prompts)), batch)
        yield from ((prompts, found) for prompts, _, found in steps)
