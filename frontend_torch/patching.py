"""Exact patching of the stream, heads and MLPs, alone or as circuits, through the runner."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from frontend_torch.contrast import Contrast
from frontend_torch.edits import Edits, Intervention
from frontend_torch.passes.anatomy import head_shape
from frontend_torch.passes.hooks import inference
from frontend_torch.progress import progress
from frontend_torch.runner import Runner
from frontend_torch.sites import Site

Columns = Sequence[Sequence[int]]  # for each row
Nodes = Bool[Tensor, "circuits layers heads_and_mlp"]

# The corrupt values of every site are held for this many batches of tokens at a time.
BATCHES_HELD = 2


@dataclass(frozen=True)
class Patch:
    """Each edit makes some equal parts of a site corrupt: its heads, or with one part all of it.

    `columns` is None for every token.
    """

    site: Site
    parts: Bool[Tensor, "edits parts"]
    columns: Columns | None = None


def patched(
    contrast: Contrast, jobs: Sequence[Sequence[Patch]], title: str = "Patching"
) -> list[Float[Tensor, "prompts edits"]]:
    """Each prompt's metric under each edit of each job. A job's patches act together."""
    model, found = contrast.model, []
    sites = list(dict.fromkeys(patch.site for job in jobs for patch in job))
    with inference(model):
        for prompts in progress(_held(contrast), title):
            rows = contrast.rows(prompts)
            sources = contrast.corrupt(rows, sites)
            edits = [[_edit(contrast, rows, p, sources[p.site]) for p in job] for job in jobs]
            runner = Runner(model, [contrast.tokens[row] for row in rows])
            values = runner.measure(edits, contrast.metric(rows), title=title)
            found.append([contrast.combine(prompts, each) for each in values])
    return [torch.cat(each) for each in zip(*found, strict=True)]


def one_at_a_time(sites: Sequence[Site], columns: Columns | None = None) -> list[Patch]:
    """A job whose edit i patches all of site i."""
    alone = torch.eye(len(sites), dtype=torch.bool)
    return [Patch(site, alone[:, i, None], columns) for i, site in enumerate(sites)]


def each_node(contrast: Contrast) -> Float[Tensor, "prompts layers heads_and_mlp"]:
    """The metric with each head or MLP corrupt at every token."""
    alone = torch.eye(head_shape(contrast.model)[0] + 1, dtype=torch.bool)
    jobs = [_block(layer, alone, None) for layer in range(contrast.model.n_layers)]
    return torch.stack(patched(contrast, jobs, "Patching each head and MLP"), 1)


def circuit_job(
    contrast: Contrast,
    members: Mapping[str | None, Nodes],
    places: Mapping[str, Sequence[int]],
    inverted: Bool[Tensor, " heads_and_mlp"] | None = None,
) -> list[Patch]:
    """A job that makes each circuit's members corrupt.

    `members` has them by position, or under None if they are at every token, and `places` gives
    each position's column in each row. Of the kinds that `inverted` marks, all but the members are
    made corrupt instead.
    """
    # Two positions can be one token in some rows, so tokens are grouped by all that name them.
    columns: dict[frozenset[str], list[list[int]]] = defaultdict(
        lambda: [[] for _ in contrast.tokens]
    )
    named = [name for name in members if name is not None]
    for row, tokens in enumerate(contrast.tokens):
        for column in range(len(tokens)):
            names = frozenset(name for name in named if places[name][row] == column)
            columns[names][row].append(column)
    nothing, job = torch.zeros_like(next(iter(members.values()))), []
    for names, where in columns.items():
        nodes = torch.stack([members.get(name, nothing) for name in (None, *names)]).any(0)
        nodes = nodes if inverted is None else nodes ^ inverted
        for layer in range(nodes.shape[1]):
            job += [p for p in _block(layer, nodes[:, layer], where) if p.parts.any()]
    return job or _block(nothing.shape[1] - 1, nothing[:, -1], None)


def _block(
    layer: int, nodes: Bool[Tensor, "edits heads_and_mlp"], columns: Columns | None
) -> list[Patch]:
    return [
        Patch(Site.heads(layer), nodes[:, :-1], columns),
        Patch(Site.mlp(layer), nodes[:, -1:], columns),
    ]


def _held(contrast: Contrast) -> list[range]:
    longest = max(map(len, contrast.tokens)) * len(contrast.tokens) / len(contrast)
    size = max(1, int(BATCHES_HELD * contrast.model.token_budget / longest))
    return [range(i, min(i + size, len(contrast))) for i in range(0, len(contrast), size)]


def _edit(
    contrast: Contrast, rows: Sequence[int], patch: Patch, source: Sequence[Tensor]
) -> Intervention:
    def live(row: int) -> list[int]:
        chosen = range(len(contrast.tokens[row])) if patch.columns is None else patch.columns[row]
        return [column for column in chosen if column >= contrast.starts[row]]

    gate = patch.parts.float().repeat_interleave(source[0].shape[1] // patch.parts.shape[1], 1)
    return Intervention(patch.site, Edits.patches(gate), list(map(live, rows)), source)
