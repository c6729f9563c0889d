"""Fit H⁰ for retrieval, with the map that does best on validation facts, and test it."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from core_jax import SheafFit
from core_jax.sheaf.fit import Choice, fit_each
from core_jax.subspaces.retrieval import retrieve
from sheaflens.measures.facts import FactRows, FactSplit
from sheaflens.measures.pairs import PairVectors
from sheaflens.measures.retrieval import paraphrase_erasure, retrieve_facts
from sheaflens.objects.decomposition import Decomposition, located
from sheaflens.objects.origin import Origin
from sheaflens.protocols import get_protocol
from sheaflens.results.details.retrieval import Candidate
from sheaflens.results.part import Part
from sheaflens.running.fitting import differences
from sheaflens.settings import MAPS, Settings, supported_k

WIDE_K = 384


@dataclass(frozen=True)
class Paraphrases:
    """Vectors to fit on: pairs (a, b), or (x,) in `groups`."""

    sides: tuple[Float[Array, "n d"], ...]
    groups: Int[np.ndarray, " n"] | None = None
    negatives: Float[Array, "others d"] | None = None

    def fit_each(self, choices: Sequence[Choice], seed: int) -> list[SheafFit]:
        return fit_each(self.sides, self.groups, choices, self.negatives, jax.random.key(seed))

    def fit(self, choice: Choice, seed: int, origin: Origin) -> Decomposition:
        (fitted,) = self.fit_each([choice], seed)
        return located(fitted, origin, self.sides, groups=self.groups, negatives=self.negatives)


def chooses_map(settings: Settings) -> bool:
    return settings.restriction is None and settings.protocol == "default"


def fact_differences(facts: FactSplit, settings: Settings) -> int:
    """How many independent differences the smallest fit on these facts will see."""
    smallest = facts.training.sample().split()[0] if chooses_map(settings) else facts.training
    return smallest.differences(get_protocol(settings.protocol).all_edges)


def study_facts(
    x: Float[Array, "texts d"],
    facts: FactSplit,
    settings: Settings,
    origin: Origin,
    pairs: PairVectors | None = None,
) -> Part:
    """The whole retrieval study, on activations that have been read.

    Args:
        x: The activations of `facts.texts`.
        facts: From `split_facts`.
        settings: Unless they name a map, the default protocol chooses the map and k.
        origin: Where `x` was read.
        pairs: Fit on these, in place of the training facts.

    Returns:
        The figures and answers, the choice that was made, and the decomposition.
    """
    all_edges = get_protocol(settings.protocol).all_edges
    if pairs is None:
        smallest, labelled = fact_differences(facts, settings), None
    else:
        smallest = differences(pairs.split.fitted) if pairs.split else len(pairs.fitted[0])
        labelled = (pairs.fitted, pairs.held_out_negatives)

    def paraphrases(part: FactRows) -> Paraphrases:
        if pairs is None:
            return Paraphrases(*part.paraphrases(x, all_edges))
        return Paraphrases(pairs.fitted, negatives=pairs.negatives)

    choice, details = Choice(settings.map, *settings.dimensions(smallest, x.shape[1])), {}
    if chooses_map(settings):
        sample = facts.training.sample()
        inner, validation = sample.split() if pairs is None else (sample, sample)
        wide = min(WIDE_K, supported_k(smallest), x.shape[1])
        ks = sorted({choice.k, max(choice.k, wide)}) if settings.k is None else [choice.k]
        tried = _candidates(paraphrases(inner), ks, choice.m, x, validation, settings.seed)
        details["validation"] = tried
        if tried:  # otherwise the fit itself will say why
            best = max(tried, key=lambda one: round(one.easy, 6))  # the simpler wins a tie
            choice = Choice(best.restriction, best.k, choice.m)
    dec = paraphrases(facts.training).fit(choice, settings.seed, origin)
    erasure = paraphrase_erasure(labelled, x, facts.training)
    chosen = {**choice._asdict(), "fitted_on": "facts" if pairs is None else "pairs"}
    return Part.join(
        Part(details=details, settings=chosen, artifacts={"decomposition": dec}),
        retrieve_facts(dec, erasure, x, facts.test, settings.seed).part(),
    )


def _candidates(
    fitted: Paraphrases,
    ks: Sequence[int],
    m: int,
    x: Float[Array, "texts d"],
    validation: FactRows,
    seed: int,
) -> list[Candidate]:
    # Training is the slow part, and it gains from every dimension.
    choices = [Choice(name, k, m) for k in ks for name in MAPS if name != "learned" or k == ks[-1]]
    lookup, texts = validation.lookup(seed), x[validation.rows]
    return [
        Candidate(name, k, float(np.asarray(retrieve(fit.embed(texts), lookup))[:, 0].mean()))
        for (name, k, _), fit in zip(choices, fitted.fit_each(choices, seed), strict=True)
        if fit.rank == k
    ]
