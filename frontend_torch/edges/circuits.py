"""Run a model with only some of its edges: every other edge carries its sender's corrupt write."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
import torch
from jaxtyping import Float, Int
from torch import Tensor

from frontend_torch.answers import Scorer
from frontend_torch.contrast import Contrast
from frontend_torch.edges.blocks import Packed, cannot_split
from frontend_torch.edges.scene import Heads, Scene, Split, each_scene
from frontend_torch.metrics import Metric
from frontend_torch.model import Model
from frontend_torch.passes import routes
from frontend_torch.passes.hooks import inference, run

Edges = Int[np.ndarray, " chosen"]


def split_model(model: Model) -> Split:
    """Take a model apart, and check that all its edges together compute what it does."""
    split = Split(model)
    rows = [tuple(i % model.config.vocab_size for i in row) for row in routes.TRIAL_IDS]
    tokens, twins, end = rows[:1], [rows[0][:2] + rows[1][2:]], len(rows[0]) - 1
    logits = Scorer(Metric(lambda output: output.logits, [[end]]), lambda values: values)
    trial = Contrast(model, tokens, [end], [0], logits, twins, [range(end + 1)])
    with inference(model):
        whole = _Pass(Scene(split, trial, [0]), np.arange(len(split.graph)), True).run()
        plain = run(model, torch.tensor(tokens, device=model.device))[:, -1].float()
    if not routes.close(model, whole, plain.to(whole)):
        raise cannot_split(model, "its heads and MLPs, run apart, do not give its own logits")
    return split


def with_edges(
    split: Split, contrast: Contrast, circuits: Sequence[tuple[Edges, bool]], title: str
) -> Float[Tensor, "prompts circuits"]:
    """Each prompt's metric under each circuit: some edges, and whether they alone are kept.

    With False, they alone are corrupt.
    """
    found = torch.empty(len(contrast), len(circuits))
    with inference(split.model):
        for prompts, values in each_scene(split, contrast, partial(_each, circuits), title):
            found[prompts] = values.cpu()
    if not found.isfinite().all():
        raise ValueError("A patched pass gave inf or NaN: use bfloat16 or float32.")
    return found


def _each(circuits: Iterable[tuple[Edges, bool]], scene: Scene) -> Tensor:
    return torch.stack([_Pass(scene, *circuit).run() for circuit in circuits], 1)


class _Pass:
    """A receiver's input is a stream, corrected by the changes of a few senders' writes.

    Where the chosen edges are `kept` that is the corrupt stream, and otherwise this pass's own. So
    the work grows with the chosen edges, and what they do not touch is shared or not computed.
    """

    def __init__(self, scene: Scene, edges: Edges, kept: bool) -> None:
        self.scene, self.kept, self.graph = scene, kept, scene.split.graph
        self.senders, sender = np.unique(self.graph.ends[0, edges], return_inverse=True)
        self.chosen = np.zeros((len(self.graph.reach), len(self.senders)), np.float32)
        self.chosen[self.graph.receivers[edges], sender] = 1 if kept else -1
        like = scene.clean.embedding
        self.changes = like.new_empty(len(self.senders), *like.shape)  # own write less corrupt
        # Below the first corrupt edge, a pass is the clean one.
        self.first = 0 if kept else self.graph.receivers[edges].min(initial=len(self.chosen))

    def run(self) -> Float[Tensor, " prompts"]:
        scene, graph = self.scene, self.graph
        corrupt, own = scene.corrupt, scene.clean.embedding
        self._send(0, 1, (own - corrupt.embedding)[None].__getitem__)
        for n, block in enumerate(scene.split.blocks):
            heads, mlp = graph.first_sender(n), graph.first_sender(n + 1) - 1
            before = after = own
            if not self.kept or len(self._among(heads, mlp)):
                z = self._attention(n, scene.corrupt_streams[2 * n] if self.kept else own)
                self._send(heads, mlp, partial(scene.split.changes, n, z, corrupt.heads[n]))
                after = own if self.kept else own + block.written(z)
            if not self.kept or len(self._among(mlp, mlp + 1)):
                streams = scene.corrupt_streams[2 * n : 2 * n + 2] if self.kept else (before, after)
                written = self._mlp(n, streams[not graph.parallel])
                self._send(mlp, mlp + 1, (written - corrupt.mlps[n])[None].__getitem__)
                own = own if self.kept else after + written
        stream = scene.corrupt_streams[-1] if self.kept else own
        return scene.metric(self._inputs(np.array([len(self.chosen) - 1]), stream)[0])

    def _attention(self, layer: int, stream: Packed) -> Heads:
        scene, count, first = self.scene, self.graph.n_heads, self.graph.first_receiver(layer)
        if first + 3 * count <= self.first:
            return scene.clean.heads[layer]
        block, weight = scene.split.blocks[layer], scene.split.weights[layer]
        shared = scene.corrupt_projected(layer) if self.kept else block.project(stream)
        touched = self.chosen[first : first + 3 * count].any(1).reshape(3, count)
        if not touched.any():
            return scene.attend(layer, [shared])
        turns = [shared.clone() for _ in block.turns]
        for port, features in enumerate(block.features):
            for projected, turn in zip(turns, block.turns, strict=True):
                heads = np.intersect1d(np.flatnonzero(touched[port]), turn.cpu())
                if len(heads):
                    normed = block.normed(self._inputs(first + port * count + heads, stream))
                    own = features[heads]
                    values = normed @ weight[own].mT + scene.split.biases[layer][own][:, None]
                    projected[:, own] = values.transpose(0, 1)
        return scene.attend(layer, turns)

    def _mlp(self, layer: int, stream: Packed) -> Packed:
        if (receiver := self.graph.first_receiver(layer + 1) - 1) < self.first:
            return self.scene.clean.mlps[layer]
        return self.scene.mlp(layer, self._inputs(np.array([receiver]), stream)[0])

    def _inputs(
        self, receivers: Int[np.ndarray, " receivers"], stream: Packed
    ) -> Float[Tensor, "receivers tokens width"]:
        count = np.searchsorted(self.senders, self.graph.reach[receivers[0]])
        chosen = torch.from_numpy(self.chosen[receivers, :count]).to(stream)
        inputs = torch.addmm(stream.flatten(), chosen, self.changes[:count].flatten(1))
        return inputs.unflatten(1, stream.shape)

    def _among(self, first: int, end: int) -> range:
        """Where the senders from `first` to `end` are among those of the chosen edges."""
        return range(*np.searchsorted(self.senders, [first, end]))

    def _send(self, first: int, end: int, changes: Callable[[Tensor], Tensor]) -> None:
        """`changes` is asked only for those of these senders that the chosen edges need."""
        if places := self._among(first, end):
            wanted = torch.from_numpy(self.senders[places] - first)
            self.changes[places.start : places.stop] = changes(wanted)
