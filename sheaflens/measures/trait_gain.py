"""How much of a trait steering gains on prompts, and whether noise could have gained as much."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Array, Float
from scipy.special import expit

import core_jax
import frontend_torch as ft
from core_jax.subspaces.directions import shuffled_lengths
from frontend_torch.metrics import log_likelihood
from sheaflens.data.prompts import SteeringPrompt
from sheaflens.data.traits import Exchange
from sheaflens.measures.nulls import rank_tests, study_keys
from sheaflens.measures.scorers import TraitScorer
from sheaflens.measures.steering_scores import share
from sheaflens.objects.origin import Origin
from sheaflens.results.answer import LARGE_SHARE, NullTest, judge
from sheaflens.results.details.steering import TraitScores
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.exchanges import Passage, encode, read_steered, where_they_differ
from sheaflens.running.extraction import Style
from sheaflens.running.generation import Memory, Steering, continuations

SHUFFLES = 199
FEWEST_EXAMPLES = 6  # of each side; fewer have too few shuffles for any rank to reach 5%
ROUNDING = 1e-6  # of a scorer's span
CHOICE = "the probability of the matching answer"

Rows = Sequence[Sequence[ft.Continuation]]


@dataclass(frozen=True)
class Tryout:
    """How steering is tried on prompts. A/B questions need no `scorer`."""

    model: ft.Model
    origin: Origin
    decoding: ft.Decoding
    scorer: TraitScorer | None = None
    memory: Memory | None = None

    @property
    def scorer_name(self) -> str:
        return self.scorer.name if self.scorer else CHOICE

    @property
    def span(self) -> float:
        return self.scorer.span if self.scorer else 1.0

    def generate(
        self,
        prompts: Sequence[SteeringPrompt],
        steerings: Sequence[Steering | None],
        score_along: Float[Array, " d"] | None = None,
    ) -> Rows:
        texts, plan = [prompt.text for prompt in prompts], (self.origin, self.decoding)
        return continuations(
            self.model, texts, steerings, *plan, score_along=score_along, memory=self.memory
        )

    def run(
        self,
        prompts: Sequence[SteeringPrompt],
        steerings: Sequence[Steering | None],
        rows: Rows = (),
    ) -> tuple[Float[np.ndarray, "steerings prompts"], Rows]:
        """Each steering's score on each prompt, and its texts. `rows` are those, if known."""
        if self.scorer is None:
            answers = [text for pair in self.choices(prompts) for text in pair]
            totals = self.likelihoods(answers, steerings) * [len(text.reply) for text in answers]
            return expit(totals[:, 0::2] - totals[:, 1::2]), rows
        rows = rows or self.generate(prompts, steerings)
        said = [Exchange(p.text, c.text) for row in rows for p, c in zip(prompts, row, strict=True)]
        return np.reshape(self.scorer.score(said), (len(rows), len(prompts))), rows

    def encode(self, exchange: Exchange) -> Passage:
        return encode(self.model, exchange, self.origin.rules.add_bos, self.decoding.chat)

    def choices(self, prompts: Sequence[SteeringPrompt]) -> list[tuple[Passage, Passage]]:
        return [
            where_they_differ(
                *(self.encode(Exchange(p.text, answer)) for answer in p.choices or ())
            )
            for p in prompts
        ]

    def likelihoods(
        self, texts: Sequence[Passage], steerings: Sequence[Steering | None]
    ) -> Float[np.ndarray, "steerings texts"]:
        """The mean log-probability of a token of each reply."""
        starts = [max(text.reply.start, 1) for text in texts]
        metric = log_likelihood([text.tokens[: text.reply.stop] for text in texts], starts)
        positions = self.decoding.positions
        return read_steered(self.model, texts, steerings, metric, self.origin, positions)


@dataclass(frozen=True)
class Gains:
    """Each variant's score on each prompt. "none" is the unsteered model."""

    scores: Mapping[str, Float[np.ndarray, " prompts"]]
    scorer: str
    span: float
    seed: int

    def part(self) -> Part:
        gains = np.stack([score - self.scores["none"] for score in self.scores.values()], 1)
        means = core_jax.bootstrap_mean(gains.astype(np.float32), key=jax.random.key(self.seed))
        means, figures = jax.device_get(means), {}
        for i, name in enumerate(self.scores):
            figures[f"steering.{name}.trait_gained"] = Figure.of(means[i], null=0)
            figures[f"steering.{name}.wrong_way"] = share(gains[:, i] < -ROUNDING * self.span)
        scores = {name: tuple(score.tolist()) for name, score in self.scores.items()}
        return Part(figures, details={"trait": TraitScores(self.scorer, scores)})


@dataclass(frozen=True)
class Confirmation:
    """Vectors' mean gains beside those of random pushes, on the same `count` prompts.

    `equal` says what the pushes share with the vectors, and `shuffled` tests the direction itself.
    """

    gains: Mapping[str, float]
    pushes: Float[np.ndarray, " pushes"]
    equal: str
    count: int
    scorer: str
    span: float
    shuffled: NullTest | None = None
    doubt: str | None = None

    def part(self, toward: str) -> Part:
        null, gains = f"random pushes of equal {self.equal}", list(self.gains.values())
        ranked = rank_tests(null, gains, [self.pushes] * len(gains))
        figures, answers = {}, {}
        for (name, gain), test in zip(self.gains.items(), ranked, strict=True):
            subject = "the chosen vector" if name == "chosen" else name
            answer = judge(
                f"Does {subject} steer new prompts toward {toward}?",
                [test, self.shuffled] if self.shuffled else [test],
                size=f"On {self.count:,} prompts it gains {gain:.3g} by {self.scorer}.",
                large=gain >= LARGE_SHARE * self.span,
                doubt=self.doubt,
            )
            if gain <= ROUNDING * self.span and answer.outcome in ("yes", "small"):
                because = f"It gains {gain:.3g}, which is no gain, though random pushes do worse."
                answer = replace(answer, outcome="no", because=because)
            answers[f"steering.{name}"] = answer
            figures[f"steering.{name}.trait_gained.p"] = Figure.of(test.p)
        if self.shuffled:
            figures["steering.shuffled_sides.p"] = Figure.of(self.shuffled.p)
        return Part(figures, answers)


def shuffled_tests(styles: Sequence[Style], paired: bool, seed: int) -> list[NullTest]:
    """Whether Δ is longer at each site than when the sides are shuffled.

    Random pushes alone would not do. A Δ from shuffled sides still lies among the directions that
    texts use, and shares its noise with any scorer that learned from the same texts.
    """
    key = study_keys(seed)[0]
    lengths = [
        np.asarray(shuffled_lengths(s.target, s.source, key, SHUFFLES, paired)) for s in styles
    ]
    null = "differences of means between shuffled sides"
    return rank_tests(null, [row[0] for row in lengths], [row[1:] for row in lengths])


def too_few_examples(style: Style) -> str | None:
    if (fewest := min(len(style.target), len(style.source))) >= FEWEST_EXAMPLES:
        return None
    return (
        f"With {fewest} texts on a side, the direction cannot be told from one between shuffled "
        f"sides: give at least {FEWEST_EXAMPLES}."
    )
