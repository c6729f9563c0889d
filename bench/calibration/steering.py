"""Steering's answer for vectors from shuffled sides, for random pushes, and for a real style.

Each trial takes some of the built-in pairs of formal and casual sentences. The pushes have the
vector's length, as in a comparison of methods, and are drawn from one pool.
"""

from collections.abc import Iterator

import numpy as np

import sheaflens as sl
from bench.calibration import Rate, Trial
from sheaflens.data.prompts import sample_prompts
from sheaflens.data.traits import Trait
from sheaflens.measures.scorers import trait_scorer
from sheaflens.measures.strength import random_pushes
from sheaflens.measures.trait_gain import Confirmation, Tryout, shuffled_tests
from sheaflens.results.answer import FEWEST_DRAWS, NullTest
from sheaflens.running.extraction import Style, read_style

ANSWER = "steering.METHOD"
PAIRS, PROMPTS, TOKENS, POOL = 60, 16, 16, 39
ALPHA = 0.3
SWAPPED = (0.4, 0.25, 0.0)  # shares of the pairs whose sides are mixed up
NULL_TRIALS_A_PLANTED = 10  # a planted trial always generates text, and few null trials do


def rates(trial: Trial) -> Iterator[Rate]:
    model, styles, rng = trial.model, sl.read_styles(), np.random.default_rng(trial.seed)
    texts = np.array([styles.target, styles.source_texts])
    real = sl.steering_vector(model, target=texts[0], source=texts[1], alpha=ALPHA)
    whole = read_style(model, real.origin, *texts)
    read, prompts = np.stack([whole.target, whole.source]), sample_prompts(chat=False)[:PROMPTS]
    plan = (model, real.origin, sl.Decoding(TOKENS))
    plain, *pool = Tryout(*plan).generate(prompts, [None, *random_pushes(real, POOL, trial.seed)])

    def draw(swapped: float | None) -> tuple[Trait, Style, NullTest]:
        """Some pairs, with that share of them swapped, or each with even odds."""
        rows = rng.choice(texts.shape[1], PAIRS, replace=False)
        side = (
            rng.integers(2, size=PAIRS) if swapped is None else np.arange(PAIRS) < swapped * PAIRS
        )
        places = (side.astype(int), rows), (1 - side, rows)
        style = Style(*(read[at] for at in places), whole.scale, whole.origin)
        (shuffled,) = shuffled_tests([style], True, int(rng.integers(2**31)))
        return Trait.between(*(texts[at] for at in places)), style, shuffled

    def answer(trait: Trait, shuffled, row) -> sl.Answer:
        """With no `row`, one more push from the pool stands in the vector's place."""
        other, *pushes = (pool[i] for i in rng.choice(POOL, FEWEST_DRAWS + 1, replace=False))
        tryout = Tryout(*plan, trait_scorer(trait, None))
        none, own, *drawn = tryout.run(prompts, (), [plain, row or other, *pushes])[0].mean(1)
        judged = (PROMPTS, tryout.scorer_name, tryout.span, shuffled)
        tested = Confirmation({"caa": own - none}, np.array(drawn) - none, "length", *judged)
        return tested.part(trait.toward).answers["steering.caa"]

    def outcomes(swapped: float | None, count: int) -> tuple[str, ...]:
        # A direction that fails against shuffled sides gets "no" whatever its text would gain.
        passing = [one for one in (draw(swapped) for _ in range(count)) if one[2].passed]
        vectors = [style.vector(None, "caa", ALPHA, 0) for _, style, _ in passing]
        rows = Tryout(*plan).generate(prompts, vectors) if vectors else []
        found = [answer(t, test, row) for (t, _, test), row in zip(passing, rows, strict=True)]
        return (*(one.outcome for one in found), *["no"] * (count - len(found)))

    yield Rate(ANSWER, "a vector from shuffled sides", True, outcomes(None, trial.count))
    stand_ins = (answer(t, test, None) for t, _, test in (draw(0) for _ in range(trial.count)))
    yield Rate.of(ANSWER, "a random push in a real vector's place", stand_ins, null=True)
    for share in SWAPPED:
        found = outcomes(share, max(1, trial.count // NULL_TRIALS_A_PLANTED))
        yield Rate(ANSWER, f"casual style, {share:.0%} of the pairs swapped", False, found)
