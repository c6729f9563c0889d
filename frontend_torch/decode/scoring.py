"""How the unedited model reads continuations."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from frontend_torch.capture import capture_streams, pool, token_norms, without_sinks
from frontend_torch.edits import Edits, Intervention
from frontend_torch.metrics import log_likelihood
from frontend_torch.model import Model
from frontend_torch.runner import Runner
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import Tokens

Text = tuple[Tokens, Tokens]  # a prompt and its continuation
ByText = Sequence[Float[Tensor, "time width"]]


@dataclass(frozen=True)
class Scoring:
    """Asks for each continuation's log-likelihood and, given a `site` and `direction`, its style.

    With `skip_sinks`, the style leaves attention sinks out.
    """

    site: Site | None = None
    direction: Float[Tensor, " width"] | None = None
    skip_sinks: bool = True

    def __post_init__(self) -> None:
        if self.site is None and self.direction is not None:
            raise ValueError("A direction to score along needs its site.")

    def reusable_layer(self, unedited: int) -> int | None:
        """A layer whose states during decoding serve here, given the highest that is unedited."""
        if self.site is None or self.direction is None:
            return unedited
        usable = self.site.kind == "residual" and self.site.block <= unedited
        return self.site.block if usable else None


def score(
    model: Model, texts: Sequence[Text], scoring: Scoring, layer: int, stream: ByText | None
) -> list[tuple[float | None, float]]:
    """Each text's style and log-likelihood. Given its `stream`, only blocks from `layer` run."""
    # Edits often agree on a continuation: read it once, which also gives it one score.
    distinct = {text: row for row, text in enumerate(texts)}
    whole, starts = [p + new for p, new in distinct], [len(p) for p, _ in distinct]
    states = stream = stream and [stream[row] for row in distinct.values()]
    styles: Sequence[float | None] = [None] * len(whole)
    if scoring.site is not None and scoring.direction is not None:
        if states is None or stream is None:
            read = capture_streams(model, whole, [scoring.site], skip_sinks=False)[scoring.site]
            layer, states, stream = scoring.site.block, read.states, read.residual
        means = _mean_states(states, stream, starts, scoring.skip_sinks)
        styles = (means * scoring.direction.to(means.device)).sum(-1).tolist()
    job, streams = [], {}
    if stream is not None:
        job = [Intervention(Site.residual(layer), Edits.nothing(model.width), [[0]] * len(whole))]
        streams = {layer: stream}
    runner = Runner(model, whole, streams=streams)
    likelihoods = runner.measure([job], log_likelihood(whole, starts), title="Scoring")[0]
    scores = zip(styles, likelihoods[:, 0].tolist(), strict=True)
    return list(map(dict(zip(distinct, scores, strict=True)).__getitem__, texts))


def _mean_states(
    states: ByText, stream: ByText, starts: Sequence[int], skip_sinks: bool
) -> Float[Tensor, "texts width"]:
    """Over the new tokens. If all of those are sinks, none is left out."""
    padded = pad_sequence(list(states), batch_first=True)
    columns = torch.arange(padded.shape[1], device=padded.device)
    first, end = columns.new_tensor([list(starts), list(map(len, states))])[..., None]
    kept = fresh = (first <= columns) & (columns < end)
    if skip_sinks:
        norms = pad_sequence(list(map(token_norms, stream)), batch_first=True)
        kept = fresh & without_sinks(norms.to(padded.device), columns < end)
    return pool(padded, torch.where(kept.any(1, keepdim=True), kept, fresh))
