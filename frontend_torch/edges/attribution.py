"""Estimate, from gradients, what patching each node and each edge would do.

An edge's score is (corrupt write − clean write) · the gradient at the receiver's input. Tokens are
summed over a block at a time, so nothing of the size edges × tokens is ever held.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from frontend_torch.contrast import Contrast
from frontend_torch.edges.blocks import Packed
from frontend_torch.edges.scene import Heads, Scene, Split, each_scene
from frontend_torch.passes.hooks import differentiable


class Attribution(NamedTuple):
    """The estimated change in each prompt's metric if one edge or node alone were corrupt.

    `nodes` has the heads and MLPs in the graph's order, at each token of the prompt's first row.
    """

    edges: Float[Tensor, "prompts edges"]
    nodes: list[Float[Tensor, "time sites"]]


class _Gradients(NamedTuple):
    """At one block, in one pass."""

    stream: Packed  # not a gradient: what its attention read
    projected: Sequence[Float[Tensor, "tokens features"]]  # by turn
    z: Heads
    mlp_input: Packed
    mlp: Packed


def attribute(split: Split, contrast: Contrast, steps: Sequence[int]) -> list[Attribution]:
    """One attribution for each number of `steps`.

    With 0 steps the gradient is that of the clean pass. With k it is integrated: the mean over
    embeddings that lie 0, 1/k, …, (k − 1)/k of the way from the corrupt ones to the clean.
    """
    n, graph = len(contrast), split.graph
    found = [Attribution(torch.empty(n, len(graph)), [torch.empty(0)] * n) for _ in steps]
    with differentiable(split.model):
        work = partial(_attribute, steps=steps)
        for prompts, each in each_scene(split, contrast, work, "Attributing"):
            for whole, part in zip(found, each, strict=True):
                whole.edges[prompts] = part.edges.cpu()
                for prompt, nodes in zip(prompts, part.nodes, strict=True):
                    whole.nodes[prompt] = nodes.cpu()
    if not all(each.edges.isfinite().all() for each in found):
        raise ValueError("The metric's gradient is inf or NaN: use bfloat16 or float32.")
    return found


def _attribute(scene: Scene, steps: Sequence[int]) -> list[Attribution]:
    split, clean, corrupt = scene.split, scene.clean, scene.corrupt
    graph = split.graph
    changes = clean.embedding.new_empty(len(graph.nodes) - 1, *clean.embedding.shape)
    changes[0] = corrupt.embedding - clean.embedding
    for n in range(graph.n_layers):
        first, mlp = graph.first_sender(n), graph.first_sender(n + 1) - 1
        changes[first:mlp] = split.changes(n, corrupt.heads[n], clean.heads[n])
        changes[mlp] = corrupt.mlps[n] - clean.mlps[n]
    found = []
    for count in steps:
        shares = [step / count for step in range(count)] or [1.0]
        passes = [_backward(scene, corrupt.embedding.lerp(clean.embedding, s)) for s in shares]
        edges, nodes = [], []
        for n, blocks in enumerate(zip(*passes, strict=True)):
            first, mlp = graph.first_receiver(n), graph.first_receiver(n + 1) - 1
            inputs = _at_heads(scene, n, blocks)
            edges.append(_dots(scene, inputs, changes[: graph.reach[first]]))
            inputs = sum(block.mlp_input for block in blocks)[None]  # type: ignore[index]
            edges.append(_dots(scene, inputs, changes[: graph.reach[mlp]]))
            heads = (corrupt.heads[n] - clean.heads[n]) * sum(block.z for block in blocks)
            at_mlp = sum(block.mlp for block in blocks)
            nodes.append(heads.unflatten(1, (graph.n_heads, -1)).sum(2))
            nodes.append(((corrupt.mlps[n] - clean.mlps[n]) * at_mlp).sum(1, keepdim=True))
        # Only the logits read the last MLP, so its gradient is theirs.
        edges.append(_dots(scene, at_mlp[None], changes))  # type: ignore[index]
        by_token = torch.cat(nodes, 1) / len(shares)
        found.append(Attribution(torch.cat(edges, 1) / len(shares), _by_prompt(scene, by_token)))
    return found


def _backward(scene: Scene, embedding: Packed) -> list[_Gradients]:
    """Each receiver gets a view of its own, so that its gradient is not mixed with the others'."""
    x, streams, watched = embedding.requires_grad_(), [], []
    for n, block in enumerate(scene.split.blocks):
        projected = block.project(x)
        turns = [projected.view_as(projected) for _ in block.turns]
        z = scene.attend(n, turns)
        after = x + block.written(z)
        read = (x if block.parts.parallel else after).view_as(x)
        written = scene.mlp(n, read)
        streams.append(x.detach())
        watched.append([*turns, z, read, written])
        x = after + written
    total = scene.metric(x).sum()
    if not total.requires_grad:
        raise ValueError("The metric has no gradient: compute it from the logits with torch.")
    flat = iter(torch.autograd.grad(total, [tensor for block in watched for tensor in block]))
    return [
        _Gradients(stream, [next(flat) for _ in block[:-3]], next(flat), next(flat), next(flat))
        for stream, block in zip(streams, watched, strict=True)
    ]


def _at_heads(
    scene: Scene, layer: int, passes: Sequence[_Gradients]
) -> Float[Tensor, "ports_by_heads tokens width"]:
    """The gradient before the norm, for each head's queries, keys and values, over all passes."""
    block, weight = scene.split.blocks[layer], scene.split.weights[layer]
    count, stream = scene.split.graph.n_heads, passes[0].stream
    total = stream.new_zeros(3, count, *stream.shape)
    for port, features in enumerate(block.features):
        for turn, heads in enumerate(block.turns):
            rows = weight[features[heads]]
            for each in passes:
                normed = each.projected[turn][:, features[heads]].transpose(0, 1) @ rows
                x = each.stream.expand_as(normed).requires_grad_()
                total[port].index_add_(0, heads, torch.autograd.grad(block.normed(x), x, normed)[0])
    return total.flatten(0, 1)


def _dots(
    scene: Scene,
    gradients: Float[Tensor, "receivers tokens width"],
    changes: Float[Tensor, "senders tokens width"],
) -> Float[Tensor, "prompts receivers_by_senders"]:
    each = (gradients[:, span].flatten(1) @ changes[:, span].flatten(1).T for span in scene.spans)
    return torch.stack(list(each)).flatten(1)


def _by_prompt(scene: Scene, values: Float[Tensor, "tokens sites"]) -> list[Tensor]:
    """A prompt's rows are added up, with the tokens of its answers counted at its end."""
    contrast, columns, found = scene.contrast, scene.live.nonzero()[:, 1], []
    for prompt, span in zip(scene.prompts, scene.spans, strict=True):
        end = contrast.ends[contrast.rows([prompt])[0]]
        nodes = values.new_zeros(end + 1, values.shape[1])
        found.append(nodes.index_add_(0, columns[span].clamp(max=end), values[span]))
    return found
