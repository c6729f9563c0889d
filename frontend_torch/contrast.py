"""Prompts, and the corrupt activations that patching puts in place of theirs."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from jaxtyping import Float
from torch import Tensor

from frontend_torch.answers import Scorer
from frontend_torch.metrics import Metric, Output
from frontend_torch.model import Model
from frontend_torch.passes.reading import plan, read_batches
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import Tokens

BySite = dict[Site, list[Float[Tensor, "time width"]]]  # a tensor a row


@dataclass(frozen=True, eq=False)
class Contrast:
    """The model runs *rows*. `owners` has each row's prompt, and `ends` that prompt's last column.

    A token's corrupt value is that of the `aligned` column of its row's twin. Without `twins` it is
    the mean over all rows at the same distance from the end, and the first token is left alone.
    """

    model: Model
    tokens: Sequence[Tokens]
    ends: Sequence[int]
    owners: Sequence[int]
    scorer: Scorer
    twins: Sequence[Tokens] | None
    aligned: Sequence[Sequence[int]]
    _means: dict[Site, Tensor] = field(default_factory=dict, repr=False)

    def __len__(self) -> int:
        return self.owners[-1] + 1

    @cached_property
    def starts(self) -> list[int]:
        """Each row's first token that can differ from its corrupt value. No patch acts earlier."""
        if self.twins is None:
            return [min(1, end) for end in self.ends]
        rows = zip(self.tokens, self.twins, self.aligned, self.ends, strict=True)
        return [
            next((t for t in range(end) if aligned[t] != t or row[t] != twin[t]), end)
            for row, twin, aligned, end in rows
        ]

    @property
    def n_live(self) -> int:
        """How many tokens a patched pass must compute."""
        return sum(map(len, self.tokens)) - sum(self.starts)

    def rows(self, prompts: Sequence[int]) -> list[int]:
        return [row for prompt in prompts for row in self._rows[prompt]]

    def batches(self, budget: int) -> list[list[int]]:
        """Prompts whose rows, padded, hold about `budget` tokens."""
        longest = [max((self.tokens[row] for row in rows), key=len) for rows in self._rows]
        each = max(1, budget // max(map(len, self._rows)))
        return [prompts for _, prompts in plan(self.model, longest, share=False, budget=each)]

    def metric(self, rows: Sequence[int]) -> Metric:
        """The metric for these rows alone."""
        whole = self.scorer.metric

        def score(output: Output) -> Tensor:
            return whole.score(output._replace(texts=[rows[i] for i in output.texts]))

        return replace(whole, score=score, columns=[whole.columns[row] for row in rows])

    def combine(
        self, prompts: Sequence[int], values: Float[Tensor, "rows edits *more"]
    ) -> Float[Tensor, "prompts edits"]:
        """From what `metric` gave for the rows of these prompts."""
        every = values.new_zeros(len(self.tokens), *values.shape[1:])
        every[self.rows(prompts)] = values
        return self.scorer.combine(every)[list(prompts)]

    def clean(self, rows: Sequence[int], sites: Sequence[Site]) -> BySite:
        return _read(self.model, [self.tokens[row] for row in rows], sites)

    def corrupt(self, rows: Sequence[int], sites: Sequence[Site]) -> BySite:
        """What stands in for each token of these rows. Call it under `inference`."""
        if self.twins is None:
            self._find_means([site for site in sites if site not in self._means])
            return {site: [self._means[site][self._distances(i)] for i in rows] for site in sites}
        found = _read(self.model, [self.twins[row] for row in rows], sites)
        return {
            site: [each[list(self.aligned[row])] for row, each in zip(rows, values, strict=True)]
            for site, values in found.items()
        }

    @cached_property
    def _rows(self) -> list[list[int]]:
        rows: list[list[int]] = [[] for _ in range(len(self))]
        for row, prompt in enumerate(self.owners):
            rows[prompt].append(row)
        return rows

    @cached_property
    def _farthest(self) -> int:
        """Greater distances share this one's mean, or a long prompt's would be its own value."""
        return max(0, min(self.ends) - 1)

    def _distances(self, row: int) -> Tensor:
        return (self.ends[row] - torch.arange(len(self.tokens[row]))).clamp(0, self._farthest)

    def _find_means(self, sites: Sequence[Site]) -> None:
        if not sites:
            return
        firsts = [rows[0] for rows in self._rows]
        prompts = [self.tokens[row][: self.ends[row] + 1] for row in firsts]
        sums: dict[Site, Tensor] = {}
        counts = torch.zeros(self._farthest + 1)
        for batch in read_batches(self.model, prompts, sites, title="Reading means"):
            spans = [slice(self.starts[firsts[i]], len(prompts[i])) for i in batch.texts]
            pairs = zip(batch.texts, spans, strict=True)
            distances = torch.cat([self._distances(firsts[i])[span] for i, span in pairs])
            counts += distances.bincount(minlength=len(counts))
            for site, states in batch.states.items():
                values = torch.cat([states[i, span] for i, span in enumerate(spans)]).float()
                total = sums.setdefault(site, values.new_zeros(len(counts), values.shape[1]))
                total.index_add_(0, distances.to(values.device), values)
        self._means.update({s: total / counts[:, None].to(total) for s, total in sums.items()})


def _read(model: Model, tokens: Sequence[Tokens], sites: Sequence[Site]) -> BySite:
    found: dict[Site, dict[int, Tensor]] = {site: {} for site in sites}
    for batch in read_batches(model, tokens, sites) if sites else ():
        for site in sites:
            for i, states in zip(batch.texts, batch.states[site], strict=True):
                found[site][i] = states[: len(tokens[i])]
    return {site: [rows[i] for i in range(len(tokens))] for site, rows in found.items()}
