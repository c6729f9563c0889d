"""Metrics of a task: how much a model prefers a prompt's right answers to its wrong ones.

An answer of several tokens is read from a row that holds the prompt and all of the answer but its
last token. Answers that differ only in their last token share a row, so most prompts need one.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from frontend_torch.metrics import Metric, Output
from frontend_torch.texts.tokens import Tokens

ByRow = Float[Tensor, "rows edits *more"]
ByPrompt = Float[Tensor, "prompts edits *figures"]
Scores = Float[Tensor, "edits texts reads *more"]


class Scorer(NamedTuple):
    """`metric` scores the rows, and `combine` makes one value a prompt from what it gave."""

    metric: Metric
    combine: Callable[[ByRow], ByPrompt]


@dataclass(frozen=True)
class Answers:
    """Each prompt's right and wrong answers, as tokens. Either set may be empty."""

    right: Sequence[Sequence[Tokens]]
    wrong: Sequence[Sequence[Tokens]]

    @cached_property
    def rows(self) -> list[tuple[int, Tokens]]:
        """For each row, its prompt and the tokens that follow the prompt in it."""
        rows = []
        for prompt, answers in enumerate(self._all):
            tails = {answer[:-1] for answer in answers} or {()}
            inner = {tail[:length] for tail in tails for length in range(len(tail))}
            rows += [(prompt, tail) for tail in sorted(tails - inner)]
        return rows

    @cached_property
    def firsts(self) -> list[int]:
        """Each prompt's first row."""
        return sorted({prompt: row for row, (prompt, _) in [*enumerate(self.rows)][::-1]}.values())

    def logit_difference(self, ends: Sequence[int]) -> Scorer:
        """log P(right) − log P(wrong). `ends` has the prompt's last column in each row."""
        pairs = zip(self._all, self.firsts, strict=True)
        if not all(a[:-1] == self.rows[row][1] for answers, row in pairs for a in answers):
            return self._from_log_mass(ends, lambda right, wrong: right - wrong)
        # All that comes before the last token cancels, and so does the softmax's denominator.
        last = pad_sequence([torch.tensor([a[-1] for a in s]) for s in self._all], batch_first=True)
        vocabulary, places = last.unique(return_inverse=True)

        def score(output: Output) -> Scores:
            index = places[output.texts].to(output.logits.device)
            logits = output.logits[:, :, 0].gather(2, index.expand(len(output.logits), -1, -1))
            right, wrong = (_log_sum(logits, side[output.texts]) for side in self._sides)
            return (right - wrong)[..., None]

        columns = [[end + len(tail)] for end, (_, tail) in zip(ends, self.rows, strict=True)]
        return Scorer(Metric(score, columns, vocabulary=vocabulary), lambda values: values)

    def probability_difference(self, ends: Sequence[int]) -> Scorer:
        """P(right) − P(wrong)."""
        return self._from_log_mass(ends, lambda right, wrong: right.exp() - wrong.exp())

    def accuracy(self, ends: Sequence[int]) -> Scorer:
        """Three figures: log P(right), log P(wrong), and 1 if greedy decoding is right."""

        def combine(values: ByRow) -> ByPrompt:
            log_probs, misses = self._by_prompt(values).unbind(-1)
            masses = [_log_sum(log_probs, side[:, None]) for side in self._sides]
            greedy = ((misses < 0.5) & self._sides[0][:, None].to(misses.device)).any(-1)
            return torch.stack([*masses, greedy.float()], -1)

        return Scorer(self._by_answer(ends), combine)

    def next_token(self, ends: Sequence[int], score: Callable[[Tensor, list[int]], Any]) -> Scorer:
        """From `score(logits, prompts)`, which gets the last (edits, texts, vocab) logits."""

        def scored(output: Output) -> Scores:
            return score(output.logits[:, :, 0], [self.rows[i][0] for i in output.texts])[..., None]

        return Scorer(Metric(scored, [[end] for end in ends]), lambda values: values[self.firsts])

    @cached_property
    def _all(self) -> list[list[Tokens]]:
        return [[*right, *wrong] for right, wrong in zip(self.right, self.wrong, strict=True)]

    @cached_property
    def _sides(self) -> tuple[Bool[Tensor, "prompts answers"], Bool[Tensor, "prompts answers"]]:
        """Which of each prompt's answers are right, and which wrong."""
        right, total = (torch.tensor(list(map(len, s)))[:, None] for s in (self.right, self._all))
        places = torch.arange(int(total.max()))
        return places < right, (places >= right) & (places < total)

    @cached_property
    def _targets(self) -> Int[Tensor, "rows reads answers"]:
        """The tokens of the answers that each row scores, and −1 elsewhere."""
        reads, count = max(len(tail) for _, tail in self.rows) + 1, self._sides[0].shape[1]
        targets, scored = [], set[tuple[int, int]]()
        for prompt, tail in self.rows:
            row = [(-1,) * reads] * count
            for place, answer in enumerate(self._all[prompt]):
                if answer[:-1] == tail[: len(answer) - 1] and (prompt, place) not in scored:
                    scored.add((prompt, place))
                    row[place] = (*answer, *[-1] * (reads - len(answer)))
            targets.append(row)
        return torch.tensor(targets).mT

    def _by_answer(self, ends: Sequence[int]) -> Metric:
        """Each answer's log-probability, and how many of its tokens are not the likeliest."""
        reads = torch.tensor([len(tail) + 1 for _, tail in self.rows])

        def score(output: Output) -> Scores:
            logits = output.logits
            targets = self._targets[output.texts, : logits.shape[2]].to(logits.device)
            chosen = logits.gather(3, targets.clamp(min=0).expand(len(logits), -1, -1, -1))
            misses = chosen < logits.amax(-1, keepdim=True)
            both = torch.stack([chosen - logits.logsumexp(-1, keepdim=True), misses.float()], -1)
            # The runner takes a mean over the reads, and these are to be summed.
            counts = reads[output.texts].to(logits.device)[:, None, None, None]
            return torch.where(targets[..., None] >= 0, both * counts, 0)

        spans = zip(ends, reads.tolist(), strict=True)
        return Metric(score, [range(end, end + count) for end, count in spans])

    def _by_prompt(self, values: ByRow) -> Float[Tensor, "prompts edits answers 2"]:
        owners = torch.tensor([prompt for prompt, _ in self.rows], device=values.device)
        return values.new_zeros(len(self.right), *values.shape[1:]).index_add(0, owners, values)

    def _from_log_mass(self, ends: Sequence[int], of: Callable[[Tensor, Tensor], Tensor]) -> Scorer:
        def combine(values: ByRow) -> ByPrompt:
            log_probs = self._by_prompt(values)[..., 0]
            return of(*(_log_sum(log_probs, side[:, None]) for side in self._sides))

        return Scorer(self._by_answer(ends), combine)


def _log_sum(values: Float[Tensor, "*n answers"], chosen: Bool[Tensor, "*#n answers"]) -> Tensor:
    # A finite floor keeps the gradient of an empty set from being NaN.
    return torch.where(chosen.to(values.device), values, -1e30).logsumexp(-1)


def toward(
    log_probs: Float[Tensor, "prompts vocab"], away: Float[Tensor, "prompts vocab"] | None = None
) -> Callable[[Tensor, list[int]], Tensor]:
    """A score for `Answers.next_token`: KL(away ‖ output) − KL(log_probs ‖ output)."""

    def score(logits: Tensor, prompts: list[int]) -> Tensor:
        output = logits.log_softmax(-1)

        def divergence(reference: Tensor) -> Tensor:
            own = reference[prompts].to(output.device)
            return (own.exp() * (own - output)).sum(-1)

        return (0 if away is None else divergence(away)) - divergence(log_probs)

    return score


def on_logits(
    function: Callable[[Tensor, list[int]], Any],
) -> Callable[[Tensor, list[int]], Tensor]:
    """A score for `Answers.next_token`, from a user's function of (rows, vocab) logits."""

    def score(logits: Tensor, prompts: list[int]) -> Tensor:
        rows = logits.flatten(0, 1)
        given = function(rows, prompts * len(logits))
        values = torch.as_tensor(torch.nan if given is None else given, device=rows.device).float()
        if values.shape not in (rows.shape[:1], (len(rows), 1)):
            raise ValueError(
                f"The metric gave shape {tuple(values.shape)} for logits of shape "
                f"{tuple(rows.shape)}: return one number a row."
            )
        if rows.isfinite().all() and not values.isfinite().all():
            raise ValueError("The metric gave inf or NaN: return one finite number a row.")
        return values.reshape(logits.shape[:2])

    return score
