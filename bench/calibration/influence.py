"""Influence, on one pool of effects from which every trial draws its target, texts and controls.

Each case is judged by the one null that it is about. A real answer must beat the others as well,
so these rates of "yes" are upper bounds.
"""

from collections.abc import Iterator

import jax
import numpy as np

import bridge
import core_jax
import frontend_torch as ft
import sheaflens as sl
from bench.calibration import Rate, Trial
from frontend_torch.effects import effect_metric
from sheaflens.measures.ablation import Ablator, Effects, Family
from sheaflens.measures.influence_answers import Case, answers_for
from sheaflens.results.answer import anywhere
from sheaflens.results.details.influence import REFITS

TEXTS, CONTROLS, LAYERS = 16, 19, 5
POOL, PLANTED = 100, 20
GAINS = (1.25, 1.5, 2.0)


def rates(trial: Trial) -> Iterator[Rate]:
    model, pairs, rng = trial.model, sl.read_pairs(trial.pairs), np.random.default_rng(trial.seed)
    dec, key = sl.decompose(model, pairs[:200]), jax.random.key(trial.seed)
    h1 = sl.Subspace(dec.h1, dec.layer, center=dec.center)
    tokens = ft.tokenize(model, [a for a, _ in pairs[200 : 200 + TEXTS]])
    stream = ft.capture_streams(model, tokens, [h1.site])[h1.site]
    ablator = Ablator(model, stream, effect_metric("within_kl", stream, trial.seed))
    bases = core_jax.draw_controls(
        "variance_matched", h1.basis, ablator.spectrum(h1), key=key, count=POOL
    ).write
    pool = ablator.against(h1, bases)
    refits = ablator.against(h1, dec.scrambled(key, POOL // 2)[1])

    def case(family: str, found: Family, chosen: np.ndarray, own: np.ndarray | None = None) -> Case:
        """The first of `chosen` stands in the target's place, and the texts are resampled."""
        (target, *others), texts = chosen, rng.integers(TEXTS, size=TEXTS)
        energy = found.energy_ratio[others] / found.energy_ratio[target]
        controls = {family: Family(found.effects[texts][:, others], energy, energy)}
        own = found.effects[:, target] if own is None else own
        return Case("h1", h1.site, Effects(own[texts], controls, 0.0))

    def drawn(size: int) -> np.ndarray:
        return rng.permutation(size)[: CONTROLS + 1]

    def answers(cases: list[Case]) -> list[sl.Answer]:
        return [answer for answer, _ in answers_for(cases)]

    def rate(name: str, make, null: bool = True) -> Rate:
        return Rate.of("influence", name, (make() for _ in range(trial.count)), null=null)

    def profile() -> sl.Answer:
        layers = rng.permutation(POOL).reshape(LAYERS, CONTROLS + 1)
        found = answers([case("variance_matched", pool, chosen) for chosen in layers])
        return anywhere("Anywhere?", {str(n): answer for n, answer in enumerate(found)})

    def alone(family: str, found: Family):
        return lambda: answers([case(family, found, drawn(len(found.overlap)))])[0]

    yield rate("a control in the target's place", alone("variance_matched", pool))
    yield rate(f"a profile of {LAYERS} such tests", profile)
    yield rate("a fit on scrambled pairs", alone(REFITS, refits))
    read, center = bridge.to_torch(bases[:PLANTED]), bridge.to_torch(dec.center)
    for gain in GAINS:
        # A model that leans on a subspace this much harder feels its removal as a longer edit.
        edits = ft.Edits.ablations(read, gain * read, center)
        effects = ft.edit_effects(model, stream, edits, effect=ablator.metric).cpu().numpy()

        def planted(effects: np.ndarray = effects) -> sl.Answer:
            own = effects[:, rng.integers(PLANTED)]
            return answers([case("variance_matched", pool, PLANTED + drawn(POOL - PLANTED), own)])[
                0
            ]

        yield rate(f"a subspace used {gain:g} times as strongly", planted, null=False)
