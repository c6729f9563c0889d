"""One site at some columns of each row: its activations, and an audit's edits there."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor

from frontend_torch.capture import token_norms, without_sinks
from frontend_torch.edits import Edits, Intervention
from frontend_torch.passes import routes
from frontend_torch.passes.hooks import inference
from frontend_torch.passes.reading import Batch, read_batches
from frontend_torch.progress import progress
from frontend_torch.runner import Job, Runner
from frontend_torch.sites import Site

Rows = Sequence[Float[Tensor, "#time width"]]
Bases = Float[Tensor, "edits width rank"]

MOST_KEPT = 2**27  # numbers: half a gigabyte in float32
FIRST_TURN = 0.1  # radians in one step of `descend`, at most


class ReadingRunner(Runner):
    """A runner whose reading of activations also serves as its unedited pass."""

    _kept: Sequence[Batch] = ()

    def read(
        self, sites: Sequence[Site], columns: Sequence[Sequence[int]], *, keep: bool
    ) -> dict[Site, list[Float[Tensor, "columns width"]]]:
        """Each row's float32 activations at its columns.

        With `keep`, what edits at these sites start from is kept too, if it takes little memory.
        """
        model, tokens, lowest = self.model, self.tokens, min(site.block for site in sites)
        starts = {Site.residual(n) for n in (model.n_layers, *(site.block for site in sites))}
        numbers = len(tokens) * max(map(len, tokens)) * model.width
        numbers *= len(starts) + 2 * (model.n_layers - lowest)
        found: dict[Site, list[Tensor]] = {site: [torch.empty(0)] * len(tokens) for site in sites}
        last, kept = [torch.empty(0)] * len(tokens), []
        with inference(model):
            keep = keep and numbers <= MOST_KEPT and routes.can_share(model)
            wanted = [*sites, *(starts if keep else [Site.residual(model.n_layers)])]
            for batch in read_batches(model, tokens, wanted, keep=keep, title="Reading prompts"):
                for row, text in enumerate(batch.texts):
                    last[text] = batch.states[Site.residual(model.n_layers)][
                        row, : len(tokens[text])
                    ]
                    for site, rows in found.items():
                        rows[text] = batch.states[site][row, list(columns[text])].float()
                if keep:
                    stored = {n: kv for n, kv in (batch.stored or {}).items() if n >= lowest}
                    kept.append(Batch(batch.texts, {s: batch.states[s] for s in starts}, stored))
        for site, rows in found.items():
            if not all(row.isfinite().all() for row in rows):
                raise ValueError(f"The model gives inf or NaN at {site.words}: use float32.")
        self.streams, self._kept = {model.n_layers: last}, kept
        return found

    def _clean(self, reruns: Sequence[Any], title: str) -> Iterator[Batch]:
        if self._kept and all(Site.residual(one.layer) in self._kept[0].states for one in reruns):
            return iter(progress(self._kept, title))
        return super()._clean(reruns, title)


def not_sinks(stream: Float[Tensor, "time width"]) -> list[int]:
    """The columns of a row that are no attention sinks, or its last if all are."""
    norms = token_norms(stream)[None]
    kept = without_sinks(norms, torch.ones_like(norms, dtype=torch.bool))[0]
    return kept.nonzero()[:, 0].tolist() or [len(stream) - 1]


@dataclass(frozen=True)
class Place:
    """`own` and `twin` hold a row's one vector, or one for each of its tokens."""

    site: Site
    columns: Sequence[Sequence[int]]
    own: Rows
    twin: Rows | None

    @property
    def width(self) -> int:
        return self.own[0].shape[1]

    def picked(self, rows: Rows, row: int, end: int | None = None) -> Float[Tensor, "tokens width"]:
        """One row's vectors at the edited columns, up to column `end` where that leaves any."""
        columns = list(self.columns[row])
        early = [column for column in columns if end is None or column <= end]
        return rows[row] if len(rows[row]) == 1 else rows[row][early or columns]

    def take(self, rows: Sequence[int]) -> "Place":
        twin = self.twin and [self.twin[row] for row in rows]
        return Place(self.site, [self.columns[r] for r in rows], [self.own[r] for r in rows], twin)

    def swap(self, read: Bases, write: Bases, source: Rows) -> Job:
        """h ← h + write · readᵀ(source − h)."""
        edits = Edits.ablations(read, write, read.new_zeros(self.width))
        return [Intervention(self.site, edits, self.columns, source)]

    def replace(self, source: Rows, then: Bases | None = None) -> Job:
        """h ← source. The subspaces in `then` are further edits, each swapped alone."""
        edits = Edits.patches(torch.ones(1, self.width))
        if then is not None:
            edits = Edits.join([edits, self.swap(then, then, source)[0].edits])
        return [Intervention(self.site, edits, self.columns, source)]

    def add(self, vectors: Float[Tensor, "edits #rows width"]) -> Job:
        return [Intervention(self.site, Edits.shifts(vectors), self.columns)]


def shift_gradients(
    place: Place, measure: Callable[[Job], Float[Tensor, "prompts 1"]], owners: Sequence[int]
) -> Float[Tensor, "prompts width"]:
    """The gradient of each prompt's metric, for a vector added at all of its edited columns."""
    with torch.enable_grad():
        shifts = torch.zeros(1, owners[-1] + 1, place.width, requires_grad=True)
        values = measure(place.add(shifts[:, list(owners)]))
        if not values.requires_grad:
            raise ValueError("The metric gives no gradient: compute it with torch's operations.")
        return torch.autograd.grad(values.sum(), shifts)[0][0]


def descend(
    start: Bases, loss: Callable[[int, Bases, slice], Tensor], steps: int, chunks: Sequence[slice]
) -> Bases:
    """Train orthonormal bases with Adam, at a rate that falls to zero.

    `loss(step, bases, chunk)` sums the losses of some of them. Each is trained as if it were alone.
    """
    free = start.detach().clone().requires_grad_()
    rate = FIRST_TURN / free.shape[1] ** 0.5
    # Adam divides by each gradient's size, so its epsilon must lie below that of any metric.
    optimiser = torch.optim.Adam([free], eps=1e-20)
    for step in progress(range(steps), "Training directions"):
        optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
        optimiser.zero_grad()
        with torch.enable_grad():
            for chunk in chunks:
                loss(step, torch.linalg.qr(free[chunk])[0], chunk).backward()
        optimiser.step()
    return torch.linalg.qr(free.detach())[0]
