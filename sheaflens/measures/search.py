"""Choose a layer and a strength: a screen without generation, then a ladder of strengths."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool

from sheaflens.data.prompts import SteeringPrompt
from sheaflens.data.traits import Exchange, Trait
from sheaflens.measures.steering_scores import facts_kept
from sheaflens.measures.strength import Meter
from sheaflens.measures.trait_gain import Tryout
from sheaflens.objects.comparison import Search
from sheaflens.objects.vectors import Vector
from sheaflens.results.details.steering import Point, Screened, SearchedPoints
from sheaflens.results.part import Part
from sheaflens.running.exchanges import Passage, encode_trait
from sheaflens.running.generation import Steering, encode_prompts

METERED_PROMPTS = 4
METERED_CHOICES = 16  # an A/B question gives one token to measure, and a reply gives dozens
SCREENED_PAIRS = 6
SCREEN_SHARE = 1 / 4  # of the KL budget
SCREEN_TOLERANCE = 0.15
# Multiples of the screen's strength. KL grows about as α², so each rung doubles it.
LADDER = (0.5, 0.7, 1.0, 1.4, 1.85)
LOWER_RUNGS = (0.35, 0.25, 0.12)  # tried only if every rung of the ladder does too much damage
FACT_TOKENS = 16
MOST_CHOOSING_FACTS = 64  # on 32, a point that kept 91% went on to keep 69% of the others
FEWEST_CHOOSING_FACTS = 5


@dataclass(frozen=True)
class KnownFacts:
    """Facts that the unsteered model states within a few greedy tokens."""

    tryout: Tryout
    facts: Sequence[SteeringPrompt]

    @classmethod
    def among(cls, tryout: Tryout, facts: Sequence[SteeringPrompt]) -> "KnownFacts":
        decoding = replace(tryout.decoding, max_new_tokens=FACT_TOKENS, temperature=0.0)
        asked = cls(replace(tryout, decoding=decoding), facts)
        known = zip(facts, asked.kept([None])[0], strict=True)
        return replace(asked, facts=[fact for fact, stated in known if stated])

    def split(self) -> tuple["KnownFacts", "KnownFacts"]:
        """Those to choose on, and the others. Too few to choose on are all held out."""
        count = min(MOST_CHOOSING_FACTS, 2 * len(self.facts) // 3)
        count *= count >= FEWEST_CHOOSING_FACTS
        return replace(self, facts=self.facts[:count]), replace(self, facts=self.facts[count:])

    def kept(self, steerings: Sequence[Steering | None]) -> Bool[np.ndarray, "steerings facts"]:
        if not self.facts:
            return np.zeros((len(steerings), 0), bool)
        answers = [fact.answer or "" for fact in self.facts]
        rows = self.tryout.generate(self.facts, steerings)
        return np.stack([facts_kept(row, answers) for row in rows])


@dataclass(frozen=True)
class Ladder:
    """What was screened and tried, with the vector of each point, and the meter of their KL."""

    screened: Sequence[Screened]
    points: Sequence[Point]
    vectors: Sequence[Vector]
    meter: Meter

    @property
    def chosen(self) -> int | None:
        """The point within the budget that should gain most and, of equals, does the least."""
        within = [i for i, point in enumerate(self.points) if point.within]
        return max(within, key=lambda i: (self._expected(i), -self.points[i].kl), default=None)

    def _expected(self, index: int) -> float:
        """Halfway from a point's own gain to its layer's line through zero.

        On a few prompts one changed word outweighs a step in strength, so the best gain alone
        would often pick a weak point by luck.
        """
        own = self.points[index]
        same = [
            (p.alpha, p.gain) for p in self.points if p.place == own.place and p.gain is not None
        ]
        alphas, gains = np.array(same).T
        return float((own.gain or 0) + own.alpha * (alphas @ gains) / (alphas @ alphas)) / 2

    def part(self) -> Part:
        found = SearchedPoints(tuple(self.screened), tuple(self.points), self.chosen)
        return Part(details={"search": found})


def place_of(vector: Vector) -> str:
    return ", ".join(part.site.words for part in vector.parts)


def choose(
    tryout: Tryout,
    candidates: Sequence[Vector],
    trait: Trait,
    prompts: Sequence[SteeringPrompt],
    facts: KnownFacts,
    search: Search,
) -> Ladder:
    """Try the candidates, one for each layer, on the choosing prompts and facts."""
    (unsteered,), rows = tryout.run(prompts, [None])
    meter = _meter(tryout, prompts, [one.tokens for row in rows for one in row])
    screened, finalists = _screen(tryout, candidates, trait, meter, search)
    points: list[Point] = []
    tried: list[Vector] = []

    def attempt(vectors: Sequence[Vector]) -> list[bool]:
        """Try these in shared batches. Those past the KL budget generate nothing."""
        kl = meter.kl(vectors).mean(1).tolist()
        mild = [vector for vector, value in zip(vectors, kl, strict=True) if value <= search.kl]
        gains = iter((tryout.run(prompts, mild)[0] - unsteered).mean(1).tolist() if mild else ())
        hits = iter(facts.kept(mild) if mild else ())
        for vector, value in zip(vectors, kl, strict=True):
            gain, kept = (next(gains), next(hits)) if value <= search.kl else (None, np.zeros(0))
            share = float(kept.mean()) if len(kept) else None
            within = gain is not None and (share is None or share >= search.keep)
            points.append(Point(place_of(vector), vector.alpha, value, gain, share, within))
        tried.extend(vectors)
        return [point.within for point in points[-len(vectors) :]]

    if search.alphas:
        attempt([v.with_alpha(alpha) for v in finalists for alpha in sorted(set(search.alphas))])
        return Ladder(screened, points, tried, meter)
    climbing = finalists
    for rung in LADDER:
        if climbing:
            within = attempt([vector * rung for vector in climbing])
            climbing = [vector for vector, ok in zip(climbing, within, strict=True) if ok]
    for rung in LOWER_RUNGS:
        if not any(point.within for point in points):
            attempt([vector * rung for vector in finalists])
    return Ladder(screened, points, tried, meter)


def _meter(
    tryout: Tryout, prompts: Sequence[SteeringPrompt], replies: Sequence[tuple[int, ...]]
) -> Meter:
    """KL is read on the unsteered model's own replies, or at the answers of A/B questions."""
    if tryout.scorer is None:
        texts = [matching for matching, _ in tryout.choices(prompts[:METERED_CHOICES])]
    else:
        asked, add_bos = [p.text for p in prompts[:METERED_PROMPTS]], tryout.origin.rules.add_bos
        starts = encode_prompts(tryout.model, asked, add_bos, tryout.decoding)
        pairs = zip(starts, replies, strict=False)
        texts = [Passage(a + b, range(len(a), len(a) + len(b))) for a, b in pairs]
    return Meter(tryout.model, texts, tryout.origin, tryout.decoding.positions)


def _screen(
    tryout: Tryout, candidates: Sequence[Vector], trait: Trait, meter: Meter, search: Search
) -> tuple[list[Screened], list[Vector]]:
    """Bring the layers to one KL, and keep those that most favour the target texts' tokens."""
    count = len(candidates)
    preferences: list[float | None] = [None] * count
    if search.alphas and count <= search.finalists:
        return [], list(candidates)
    vectors = meter.match(candidates, SCREEN_SHARE * search.kl, SCREEN_TOLERANCE, near=True).vectors
    if count > search.finalists:
        # Without their system prompts, so that the vector must do the instruction's work.
        one, other = (
            tuple(Exchange(item.question, item.reply) for item in side[:SCREENED_PAIRS])
            for side in trait.sides
        )
        few = replace(trait, target=one, source_texts=other)
        rules, chat = tryout.origin.rules, tryout.decoding.chat
        target, source = encode_trait(tryout.model, few, rules.add_bos, chat)
        found = tryout.likelihoods([*target, *source], [None, *vectors])
        gaps = found[:, : len(target)].mean(1) - found[:, len(target) :].mean(1)
        preferences = (gaps[1:] - gaps[0]).tolist()
    # Ties go to the middle layers.
    order = sorted(range(count), key=lambda i: (-round(preferences[i] or 0, 5), abs(2 * i - count)))
    best = sorted(order[: search.finalists])
    screened = [
        Screened(place_of(v), v.alpha, preferences[i], i in best) for i, v in enumerate(vectors)
    ]
    return screened, [vectors[i] for i in best]
