"""Retrieval, on facts with some or all of their expressions given to other facts.

The texts that word overlap sees are always wholly scrambled, so it is at chance.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

import sheaflens as sl
from bench.calibration import Rate, Trial
from bench.calibration._mixing import by_share, partly_scrambled
from core_jax.sheaf.fit import Choice
from core_jax.subspaces.leace import Eraser
from sheaflens.measures.fact_fits import Paraphrases
from sheaflens.measures.facts import FactRows, usable
from sheaflens.measures.retrieval import Erasure, retrieve_facts
from sheaflens.running.activations import capture

FACTS, EXPRESSIONS = 80, 4
CHOICE = Choice("ridge", 32, 8)
KEPT = (0.5, 0.75, 1.0)


def rates(trial: Trial) -> Iterator[Rate]:
    rng, layer = np.random.default_rng(trial.seed), trial.model.layer(None)
    pool = usable(sl.read_facts())
    texts = [text for fact in pool for text in fact.expressions[:EXPRESSIONS]]
    (read,), origin = capture(trial.model, [texts], [layer], "default", "mean")[layer]
    x = np.asarray(read)
    unused = Erasure(Eraser(*np.zeros((3, x.shape[1]), np.float32)), "")  # no answer reads LEACE

    def answers(kept: float) -> dict[str, sl.Answer]:
        chosen = rng.permutation(len(pool))[:FACTS]
        rows = (EXPRESSIONS * chosen[:, None] + np.arange(EXPRESSIONS)).ravel()
        rows = rows[partly_scrambled(rng, len(rows), kept)]
        wrong = (rng.permutation(rows) if kept else rows).reshape(-1, EXPRESSIONS)
        facts = [replace(pool[0], expressions=tuple(texts[row] for row in own)) for own in wrong]
        training, test = FactRows.of(facts).split()
        seed = int(rng.integers(2**31))
        dec = Paraphrases(*training.paraphrases(x[rows], True)).fit(CHOICE, seed, origin)
        return dict(retrieve_facts(dec, unused, x[rows], test, seed).part().answers)

    return by_share(answers, KEPT, trial.count, "expressions")
