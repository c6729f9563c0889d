"""The runner of edited passes.

Each text runs once unedited. An edit then reruns only the blocks from the lowest edited one, and
only the tokens from the first edited one to the last that is read. A route that does not match
the model's plain pass is not taken: see `routes`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from frontend_torch.edits import Intervention
from frontend_torch.metrics import Metric, Output
from frontend_torch.model import Model
from frontend_torch.passes import routes
from frontend_torch.passes.batching import LEAST_SHARED, chunks, halving
from frontend_torch.passes.hooks import differentiable, inference, run, starting_at
from frontend_torch.passes.prefixes import Prefix, following
from frontend_torch.passes.reading import SHARED_TOKENS_A_TOKEN, Batch, plan, read_batches
from frontend_torch.passes.taps import at_site, site_width
from frontend_torch.passes.trimming import head_at, head_for, pick, trimmed
from frontend_torch.progress import progress
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import Tokens, pad, sorted_batches

# Interventions that act together: a job's edit i is edit i of each. An empty job edits nothing.
Job = Sequence[Intervention]
Values = Float[Tensor, "texts edits *more"]

WIDTHS_A_TOKEN = 16  # about the memory of one token's activations


@dataclass(frozen=True)
class _Rerun:
    """A job, and the part of the model and of each text that it must rerun."""

    job: Job
    n_edits: int
    layer: int
    spans: Sequence[range]


class Runner:
    """Runs edits on these texts.

    `streams` gives layers' unedited states, a tensor a text, where those are already known. With
    `remember`, the unedited passes are kept for later calls, as a search or a training loop needs.
    """

    def __init__(
        self,
        model: Model,
        tokens: Sequence[Tokens],
        *,
        streams: Mapping[int, Sequence[Float[Tensor, "time width"]]] | None = None,
        remember: bool = False,
    ) -> None:
        self.model, self.tokens, self.streams = model, tokens, streams or {}
        self._remembered: dict[object, list[Batch]] | None = {} if remember else None

    def measure(
        self,
        jobs: Sequence[Job],
        metric: Metric,
        *,
        gradients: bool = False,
        title: str = "Editing",
    ) -> list[Values]:
        """The metric of each text under each edit, in float32, for each job.

        With `gradients`, the values can be differentiated with respect to the edits and sources.
        """
        found: dict[int, Values] = {}
        with inference(self.model):
            reruns = [self._rerun(job, metric) for job in jobs]
            for batch in self._clean(reruns, title):
                for number, rerun in enumerate(reruns):
                    step = partial(self._step, rerun, batch, metric, gradients)
                    for part in self._steps(rerun, batch, metric):
                        for texts, edits, values in halving(step, *part):
                            shape = (len(self.tokens), rerun.n_edits, *values.shape[2:])
                            if number not in found:
                                found[number] = values.new_zeros(shape)
                            with torch.set_grad_enabled(gradients):
                                found[number][texts, edits] = values
        if any(values.isnan().any() or values.isposinf().any() for values in found.values()):
            raise ValueError(
                "An edit gave inf or NaN logits: make it smaller, or load the model in bfloat16 or "
                "float32."
            )
        return [found[number] for number in range(len(reruns))]

    def _rerun(self, job: Job, metric: Metric) -> _Rerun:
        model, counts = self.model, {len(one.edits) for one in job} - {1}
        if len(counts) > 1:
            raise ValueError(f"A job's interventions have {sorted(counts)} edits: give one number.")
        for one in job:
            if (width := site_width(model, one.site)) != (given := one.edits.shift.shape[-1]):
                raise ValueError(f"An edit has width {given}, but {one.site.words} has {width}.")
        layer = min((one.site.block for one in job), default=model.n_layers)
        layer = layer if routes.can_start_at(model, layer) else 0
        routes.can_pad(model, max(map(len, self.tokens)))  # one trial then serves every width
        spans = []
        for i, (row, reads) in enumerate(zip(self.tokens, metric.columns, strict=True)):
            if not (len(reads) and min(reads) >= 0 and max(reads) < len(row)):
                raise ValueError(f"Text {i + 1} is read at none of its {len(row)} tokens.")
            first = min(
                min(reads), *(min(one.columns[i], default=len(row)) for one in job), len(row)
            )
            end = max(reads) + 1
            if not routes.can_pad(model, len(row)):
                first, end = 0, len(row)
            share = layer < model.n_layers and first >= max(2, LEAST_SHARED * end)
            spans.append(range(first if share and routes.can_share(model) else 0, end))
        return _Rerun(job, max(counts, default=1), layer, spans)

    def _clean(self, reruns: Sequence[_Rerun], title: str) -> Iterator[Batch]:
        """The unedited states that the reruns start from, a batch at a time."""
        model, layers = self.model, sorted({rerun.layer for rerun in reruns} - {0})
        keep = any(span.start for rerun in reruns for span in rerun.spans)
        if not keep and all(layer in self.streams for layer in layers):
            # Small batches cost nothing here, and let the bar move.
            budget = max(model.token_budget // 8, model.token_budget // reruns[0].n_edits)
            for _, texts in progress(plan(model, self.tokens, budget=budget, share=False), title):
                rows = {Site.residual(n): [self.streams[n][i] for i in texts] for n in layers}
                yield Batch(texts, {s: pad_sequence(r, batch_first=True) for s, r in rows.items()})
            return
        sites = list(map(Site.residual, layers))
        batches = read_batches(model, self.tokens, sites, keep=keep, title=title)
        if self._remembered is None:
            yield from batches
            return
        if (key := (*layers, keep)) not in self._remembered:
            self._remembered[key] = list(batches)
        yield from self._remembered[key]

    def _steps(
        self, rerun: _Rerun, batch: Batch, metric: Metric
    ) -> Iterator[tuple[list[int], slice]]:
        """Texts that start at one token share a pass, with as many edits as the budget allows."""
        model, groups = self.model, defaultdict(list)
        budget, rows = model.token_budget, rerun.n_edits + metric.relative
        narrow = metric.vocabulary is not None and routes.can_narrow(model)
        per_read = 0 if narrow else model.config.vocab_size / (WIDTHS_A_TOKEN * model.width)

        def cost(i: int) -> int:
            span = rerun.spans[i]
            shared = span.start // SHARED_TOKENS_A_TOKEN
            return len(span) + shared + int(per_read * len(metric.columns[i]))

        for i in batch.texts:
            groups[rerun.spans[i].start].append(i)
        for texts in groups.values():
            for places in sorted_batches(list(map(cost, texts)), budget // rows):
                some = [texts[place] for place in places]
                most = budget // cost(some[0]) - metric.relative
                if not routes.can_pad(model, len(self.tokens[some[0]])):
                    most = 1
                yield from ((some, edits) for edits in chunks(rerun.n_edits, most))

    def _step(
        self,
        rerun: _Rerun,
        batch: Batch,
        metric: Metric,
        gradients: bool,
        texts: list[int],
        edits: slice,
    ) -> Values:
        model, copies = self.model, edits.stop - edits.start + metric.relative
        span = range(rerun.spans[texts[0]].start, max(rerun.spans[i].stop for i in texts))
        ids, _ = pad([self.tokens[i][span.start : span.stop] for i in texts], model.device)
        rows = torch.tensor([batch.texts.index(i) for i in texts]).repeat(copies)
        reads = [tuple(metric.columns[i]) for i in texts]
        columns, counted = pad(reads, torch.device("cpu"))
        prefix = Prefix(batch.stored or {}, rows, span.start) if span.start else None
        if not routes.can_pad(model, span.stop):
            routes.settle(model)
        inside_last = any(o.site.stage > (model.n_layers - 1, 0) for o in rerun.job)
        trim = rerun.layer < model.n_layers and not (inside_last or gradients)
        with differentiable(model) if gradients else ExitStack(), ExitStack() as stack:
            if rerun.layer:
                clean = batch.states[Site.residual(rerun.layer)][:, span.start : span.stop]
                stack.enter_context(starting_at(model, rerun.layer, clean[rows.to(clean.device)]))
            for one in rerun.job:
                change = one.change(edits, texts, span, metric.relative)
                stack.enter_context(at_site(model, one.site, change))
            places = (columns - span.start).repeat(copies, 1)
            logits = logits_at(
                model, ids.repeat(copies, 1), places, metric.vocabulary, trim, prefix
            )
            logits = logits.unflatten(0, (copies, len(texts)))
            clean, edited = logits[: int(metric.relative)], logits[int(metric.relative) :]
            scores = metric.score(Output(edited, clean, texts, columns)).to(model.device)
            counted = counted.to(scores.device).view(*counted.shape, *[1] * (scores.ndim - 3))
            return (torch.where(counted, scores, 0).sum(2) / counted.sum(1)).transpose(0, 1).float()


def logits_at(
    model: Model,
    ids: Int[Tensor, "rows time"],
    columns: Int[Tensor, "rows reads"],
    vocabulary: Int[Tensor, " tokens"] | None = None,
    trim: bool = False,
    prefix: Prefix | None = None,
) -> Float[Tensor, "rows reads vocab"]:
    """One pass's float32 logits at `columns`. With `trim`, the last block is right only there."""
    picked = routes.can_pick(model)
    narrowed = vocabulary is not None and routes.can_narrow(model)
    with ExitStack() as stack:
        if picked:
            stack.enter_context(head_at(model, columns))
        if vocabulary is not None and narrowed:
            stack.enter_context(head_for(model, vocabulary))
        if trim and 2 * columns.shape[1] <= ids.shape[1] and routes.can_trim(model):
            stack.enter_context(trimmed(model, columns))
        logits = run(model, ids, **following(model, prefix))
    logits = logits if picked else pick(logits, columns)
    return (logits if vocabulary is None or narrowed else logits[..., vocabulary]).float()
