"""`audit` on directions that mean nothing, and on the real one mixed with noise."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import chain

import jax
import jax.numpy as jnp
import numpy as np

import sheaflens as sl
from bench.calibration import Rate, Trial
from bench.planted import WIDTH, planted
from core_jax.subspaces.directions import random_directions
from sheaflens.circuits import Task
from sheaflens.circuits.task.agreement import agreement
from sheaflens.measures.audit.examine import examine
from sheaflens.measures.audit.nulls import Candidate, matched_nulls, refit_null, spectrum_of
from sheaflens.measures.audit.search import search
from sheaflens.results.answer import FEWEST_DRAWS, NullTest
from sheaflens.running.directions import Method
from sheaflens.running.tasks import bind
from sheaflens.running.tasks.placing import place
from sheaflens.studies.audit import audit

SHARES = (7, 1, 2)  # of 100 prompts: to fit, to choose and to test
OVERLAPS = (0.05, 0.15, 0.4)
FEATURES = 40
SPLITS = 10


def rates(trial: Trial) -> Iterator[Rate]:
    # One split of few prompts can be lucky in all its trials, so they are spread over several.
    splits = math.gcd(SPLITS, trial.count)
    parts = [
        replace(trial, count=trial.count // splits, seed=trial.seed * splits + i)
        for i in range(splits)
    ]
    found = [list(on_activations(part, trial.model, agreement(100, part.seed))) for part in parts]
    for same in zip(*found, strict=True):
        yield replace(same[0], outcomes=tuple(chain(*(rate.outcomes for rate in same))))
    yield from on_the_built_model(trial)


def on_activations(trial: Trial, model: sl.Model, task: Task) -> Iterator[Rate]:
    """At the last token of the top three layers, where a trial reruns few blocks."""
    sites = [sl.Site.residual(model.n_layers - below) for below in (2, 1, 0)]
    fitting, choosing, testing = (
        place(bind(model, part), sites, ["end"]) for part in task.divide(SHARES, trial.seed)
    )
    spectra, method = list(map(spectrum_of, testing)), Method("mean_difference")
    seeds = range(trial.seed * trial.count, (trial.seed + 1) * trial.count)

    def shuffled(at: int, seed: int) -> Candidate:
        basis, *refits = np.asarray(method.fit(fitting[at], FEWEST_DRAWS + 1, seed))[1:]
        return Candidate("it", sites[at], jnp.asarray(basis), refit_null(basis, np.stack(refits)))

    def answer(
        one: Candidate, seed: int, at: int = 1, settled: Mapping[str, NullTest] | None = None
    ) -> sl.Answer:
        """One null at a time: once a null is not beaten, the others cannot change the answer."""
        key, tests = jax.random.key(seed), dict(settled or {})
        nulls = {**one.nulls, **matched_nulls(one.basis, spectra[at], FEWEST_DRAWS, key)}
        for name, null in nulls.items():
            next_one = replace(one, nulls={name: null})
            found = examine(testing[at], next_one, key, settled=tests, with_evidence=False)
            tests[name] = found.verdict.answer.tests[-1]
            if found.verdict.answer.outcome == "no":
                break
        return found.verdict.answer

    def searched(seed: int) -> sl.Answer:
        candidates = [shuffled(at, seed) for at in range(len(sites))]
        found = search(candidates, choosing, testing)
        return answer(candidates[found.best], seed, found.best, found.tests)

    real = np.asarray(method.fit(fitting[1], 0, 0))[0]

    def mixed(overlap: float, seed: int) -> Candidate:
        noise = np.asarray(random_directions(jax.random.key(seed + 10**6), 1, len(real))).T
        basis = sl.Subspace(overlap**0.5 * real + (1 - overlap) ** 0.5 * noise, sites[1]).basis
        return Candidate("it", sites[1], basis)

    nulls = {
        "fitted on shuffled labels": lambda seed: answer(shuffled(1, seed), seed),
        "the same, brought without refits": lambda s: answer(replace(shuffled(1, s), nulls={}), s),
        "the same, searching three layers": searched,
        "a random direction": lambda seed: answer(mixed(0, seed), seed),
    }
    for case, run in nulls.items():
        yield Rate.of("audit", case, map(run, seeds), null=True)
    for overlap in OVERLAPS:
        found = (answer(mixed(overlap, seed), seed) for seed in seeds[::10])
        yield Rate.of("audit", f"{overlap:.0%} the real direction, in noise", found, null=False)


def on_the_built_model(trial: Trial) -> Iterator[Rate]:
    """Whole audits, each with its own split and draws."""
    built, rng = planted(trial.seed), np.random.default_rng(trial.seed)

    def answers(make, count: int, **options) -> Iterator[sl.Answer]:
        options |= {"n_nulls": FEWEST_DRAWS, "evidence": False}
        for seed in range(count):
            yield audit(built.model, make(), built.task, seed=seed, **options).answers["audit"]

    def random(*shape: int) -> np.ndarray:
        """Directions with no part in the one that the model uses."""
        drawn = rng.normal(size=(*shape, WIDTH))
        return drawn - (drawn @ built.used)[..., None] * built.used

    few = max(1, trial.count // 10)
    cases = {
        "a decodable but unused direction": (answers(lambda: built.unused, few, site=0), True),
        f"the best of {FEATURES} random features": (
            answers(lambda: rng.normal(size=(FEATURES, WIDTH)), trial.count, site=1),
            True,
        ),
        "the planted direction": (answers(lambda: built.used, few, site=0), False),
        f"the same among {FEATURES} others": (
            answers(lambda: np.vstack([random(FEATURES), built.used]), few, site=1),
            False,
        ),
    }
    for case, (found, null) in cases.items():
        yield Rate.of("audit", f"built model, {case}", found, null=null)
