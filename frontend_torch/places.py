"""One site at some columns of each row: its activations, and an audit's edits there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from frontend_torch.capture import token_norms, without_sinks
from frontend_torch.edits import Edits, Intervention
from frontend_torch.hooks import inference
from frontend_torch.model import Model
from frontend_torch.progress import progress
from frontend_torch.reading import read_batches
from frontend_torch.runner import Job
from frontend_torch.sites import Site
from frontend_torch.tokens import Tokens

Rows = Sequence[Float[Tensor, "#time width"]]
Bases = Float[Tensor, "edits width rank"]

FIRST_TURN = 0.1  # radians in one step of `descend`, at most


def read_columns(
    model: Model, tokens: Sequence[Tokens], sites: Sequence[Site], columns: Sequence[Sequence[int]]
) -> tuple[dict[Site, list[Tensor]], list[Float[Tensor, "time width"]]]:
    """Each row's float32 activations at its columns, and its whole stream after the last block."""
    last = Site.residual(model.n_layers)
    found: dict[Site, list[Tensor]] = {site: [torch.empty(0)] * len(tokens) for site in sites}
    streams = [torch.empty(0)] * len(tokens)
    with inference(model):
        for batch in read_batches(model, tokens, [*sites, last], title="Reading prompts"):
            for row, text in enumerate(batch.texts):
                streams[text] = batch.states[last][row, : len(tokens[text])]
                for site, rows in found.items():
                    rows[text] = batch.states[site][row, list(columns[text])].float()
    for site, rows in found.items():
        if not all(row.isfinite().all() for row in rows):
            raise ValueError(
                f"At {site.words} the model gives inf or NaN: use bfloat16 or float32."
            )
    return found, streams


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
                loss(step, torch.linalg.qr(free[chunk])[0], chunk).backward()  # type: ignore[no-untyped-call]
        optimiser.step()
    return torch.linalg.qr(free.detach())[0]
