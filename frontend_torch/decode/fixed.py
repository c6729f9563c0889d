"""Decoding as one step of fixed shape, which a GPU replays as a graph.

The step's column is a tensor on the device. Its tokens, positions, mask and edits are read from
buffers, and it writes one column of the cache, so the host has nothing to tell it or wait for.
"""

from jaxtyping import Int
from torch import Tensor

from frontend_torch.decode import graphs
from frontend_torch.decode.agreement import agree
from frontend_torch.decode.prefill import SharingRows
from frontend_torch.decode.rows import Job, Logits
from frontend_torch.model import Model
from frontend_torch.passes.batching import out_of_memory

# Recording and checking a graph takes about as long as so many replays.
RECORDING_STEPS = 12
# A step of fewer rows takes the time needed to read the weights, however many rows it has.
LEAST_ROWS_THAT_COST = 64


class FixedRows(SharingRows):
    """Each graph is compared with an ordinary step, and gives way to those if it differs."""

    COLUMN_MULTIPLE = 16  # attention's kernels would otherwise pad the mask in every block
    ZEROED = True
    steps_between_looks = 8

    def __init__(self, model: Model, job: Job) -> None:
        super().__init__(model, job)
        self.column = self.columns.new_zeros(1)
        self.replay: graphs.Step | None = None
        self.gave_way = False

    def worth_dropping(self, count: int) -> bool:
        """Fewer rows need a new graph."""
        if self.gave_way:
            return super().worth_dropping(count)
        saved = min(count, len(self) - LEAST_ROWS_THAT_COST) / len(self)
        return saved >= 1 / 4 and saved * (self.width + self.job.steps - self.end) > RECORDING_STEPS

    def keep(self, rows: Int[Tensor, " rows"]) -> None:
        super().keep(rows)
        self.replay = None

    def finish(self, tokens: Int[Tensor, " rows"]) -> None:
        if self.replay and self.job.keep_stream:
            self.step(tokens)
        else:
            super().finish(tokens)

    def _next(self) -> Logits:
        self.column.fill_(self.end - 1)
        if self.replay:
            return self.replay()
        expected = super()._next()
        if self.gave_way:
            return expected
        try:
            self.replay = self._checked_graph(expected)
        except Exception as error:  # a step that cannot be recorded fails in any way
            if self.job.trial or out_of_memory(error):
                raise
            self.gave_way = True
            return super()._next()  # writes the column again
        return expected

    def _checked_graph(self, expected: Logits) -> graphs.Step:
        """A step may be repeated, since it only writes the same values to the same column."""
        if self.job.trial:
            with graphs.WithoutHost():
                self._fixed_step()
        replay = graphs.record(self.model, self._fixed_step)
        if not agree(self.model, replay(), expected):
            raise RuntimeError("The step of fixed shape differs from an ordinary one.")
        return replay

    def _fixed_step(self) -> Logits:
        return self._read(slice(len(self)), self.column)[:, -1]
