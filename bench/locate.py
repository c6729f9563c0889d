"""Exact patching of every head, and attribution for every edge, against TransformerLens."""

import random
from collections import defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import torch

import sheaflens as sl
from bench import libraries, models
from bench.harness import BY_HAND, OURS, Contender, Row, arguments, compare, report
from frontend_torch.edges.attribution import attribute
from frontend_torch.edges.circuits import split_model
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.patching import Patch, patched
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import generate_task
from sheaflens.measures.causal.shares import contrast
from sheaflens.running.tasks import bind

PEER = libraries.TransformerLens.name


class Case:
    """IOI prompts of one length, as the peer needs, with one answer token a side.

    A `late` twin changes the second subject. Any other also changes the first word, so that no
    token can be shared with the prompt.
    """

    def __init__(self, model: sl.Model, count: int, late: bool, seed: int) -> None:
        task, rng = (
            generate_task("ioi", partial(continuation, model), 400, seed),
            random.Random(seed),
        )
        ids = partial(rng.randrange, model.config.vocab_size)
        prompts = [replace(p, answers=(ids(),), wrong=(ids(),)) for p in task.prompts]
        bound, alike = bind(model, replace(task, prompts=prompts)), defaultdict(list)
        for i, pair in enumerate(zip(bound.tokens, bound.twins.tokens, strict=True)):
            if len(pair[0]) == len(pair[1]):
                alike[len(pair[0])].append(i)
        bound = bound.take(max(alike.values(), key=len)[:count])
        twins = [row if late else (row[0], ids(), *row[2:]) for row in bound.twins.tokens]
        self.model, self.contrast = model, replace(contrast(bound), twins=twins)
        self.clean, self.corrupt = (
            torch.tensor(r, device=model.device) for r in (bound.tokens, twins)
        )
        self.answers = torch.tensor([(*p.answers, *p.wrong) for p in bound.task.prompts])
        self.name = f"{len(bound)} prompts, twins differ {'late' if late else 'throughout'}"

    def metric(self, logits, rows=slice(None)):
        right, wrong = logits.gather(1, self.answers[rows].to(logits.device)).T
        return right - wrong


def heads(case: Case, peer) -> list[Row]:
    """Error: the largest difference in the metric. The peer patches one head of each block."""
    model, (count, _) = case.model, head_shape(case.model)
    layers, alone = range(model.n_layers), torch.eye(count, dtype=torch.bool)
    ends = torch.full((len(case.clean),), -1)

    def ours():
        jobs = [[Patch(sl.Site.heads(layer), alone)] for layer in layers]
        return torch.stack(patched(case.contrast, jobs), 1)

    def hooks(layer):
        name = f"blocks.{layer}.attn.hook_z"

        def swap(z, hook):
            z[:, :, 0] = sources[name][:, :, 0]
            return z

        return [(name, swap)]

    @torch.no_grad()
    def whole_passes():
        """What its own patching functions do, but with the last logits alone."""
        last = [("unembed.hook_in", lambda x, hook: x[:, -1:])]
        passes = (peer.bridge.run_with_hooks(case.clean, fwd_hooks=hooks(n) + last) for n in layers)
        return torch.stack([case.metric(logits[:, -1]) for logits in passes], 1)[..., None]

    @torch.no_grad()
    def upper_blocks():
        found = []
        for layer in layers:
            with peer.bridge.hooks(fwd_hooks=hooks(layer)):
                stream = streams[f"blocks.{layer}.hook_in"]
                found.append(case.metric(peer.logits(case.clean, stream, layer, ends)))
        return torch.stack(found, 1)[..., None]

    contenders, exact = {OURS: Contender(ours, warm_up=lambda: None)}, ours()
    if peer:
        # Its two cached passes are left out of its time.
        with torch.no_grad():
            sources, streams = (
                peer.bridge.run_with_cache(x)[1] for x in (case.corrupt, case.clean)
            )
        contenders[PEER] = Contender(whole_passes, 1 / count, target=3)
        tuned = Contender(upper_blocks, 1 / count, kind=BY_HAND, target=None)
        contenders[f"{PEER}, upper blocks called by hand"] = tuned

    def error(found):
        return (found - exact[..., : found.shape[2]]).abs().max()

    return compare(f"all heads, {case.name}", contenders, error, repeats=1)


def edges(case: Case, peer) -> list[Row]:
    """Error: the relative distance between the first prompt's scores. The peer does that one."""
    split = split_model(case.model)
    graph = split.graph

    def ours():
        return attribute(split_model(case.model), case.contrast, [0])[0].edges[0].numpy()

    def theirs():
        from transformer_lens.tools.analysis import attribution_patching as tool

        # It takes its gradient on its second argument, so the two change places.
        return tool.attribution_patch(
            peer.bridge,
            case.corrupt[:1],
            case.clean[:1],
            lambda logits: case.metric(logits[:, -1], slice(1))[0],
            tool.EdgeAttributionConfig(granularity="edge"),
        )

    def name(node):
        if node.kind in ("embed", "logits"):
            return node.kind.replace("embed", "input")
        port = f"<{node.kind[0]}>" * node.kind.endswith("_input")
        return f"m{node.layer}" if node.head is None else f"a{node.layer}.h{node.head}{port}"

    def error(found):
        if hasattr(found, "edge_scores"):  # by edge and token
            sums = defaultdict(float)
            for (sender, receiver), score in found.edge_scores.items():
                sums[f"{name(sender)}->{name(receiver)}"] += score
            found = np.array([sums[graph.name(edge)] for edge in range(len(graph))])
        return np.linalg.norm(found - exact) / np.linalg.norm(exact)

    contenders, exact = {OURS: Contender(ours, warm_up=lambda: None)}, ours()
    if peer:
        contenders[PEER] = Contender(theirs, 1 / len(case.clean), lambda: None, target=5)
    return compare(f"{len(graph):,} edges, {case.name}", contenders, error, repeats=1)


def main(argv: list[str] | None = None) -> None:
    parser = arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--prompts", type=int, default=6)
    args = parser.parse_args(argv)
    with models.loaded(args) as model:
        peer = libraries.TransformerLens(model) if libraries.available("transformer_lens") else None
        cases = [Case(model, args.prompts, late, args.seed) for late in (True, False)]
        rows = [row for work in (heads, edges) for case in cases for row in work(case, peer)]
    report(rows, "error", args.json)


if __name__ == "__main__":
    main()
