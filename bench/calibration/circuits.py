"""The answers of `locate` and the lens, on GPT-2's indirect object identification.

Under the null, a circuit is itself drawn at random. A planted effect keeps a share of a published
circuit's heads, and draws the others at random.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import jax
import numpy as np

from bench.calibration import Rate, Trial
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import Circuit, Task, generate_task, make_circuit, read_circuit
from sheaflens.measures.causal import evidence
from sheaflens.measures.causal.levels import claim
from sheaflens.measures.causal.shares import FEWEST_PROMPTS, Behaviour, ratio
from sheaflens.measures.lens import criteria
from sheaflens.measures.lens.standing import standing
from sheaflens.measures.lens.verdict import Criterion
from sheaflens.results.figure import Figure
from sheaflens.running.tasks import bind
from sheaflens.studies.lens.binding import place
from sheaflens.studies.lens.geometry import targets

DRAWS = 39
PLANTED = 10  # circuits of each size
SHARES = (0.5, 0.75, 1.0)
INHIBITION = {"S-inhibition": {"heads": ["7.3", "7.9", "8.6", "8.10"]}}


def rates(trial: Trial) -> Iterator[Rate]:
    task = generate_task("ioi", partial(continuation, trial.model), 200, trial.seed)
    yield from geometry(trial, make_circuit("S-inhibition", INHIBITION), task.split(trial.seed))
    yield from causal(trial, read_circuit("ioi"), task)


def causal(trial: Trial, circuit: Circuit, task: Task) -> Iterator[Rate]:
    """A pool of random circuits is run once. Each trial takes its draws from the pool's others."""
    rng, key = np.random.default_rng(trial.seed), jax.random.key(trial.seed)
    behaviour = Behaviour.of(bind(trial.model, task.sample(FEWEST_PROMPTS, trial.seed)), key)
    claimed = claim(trial.model, circuit)
    pool = evidence.random_circuits(claimed, trial.count, key)
    shape = claimed.level.graph.n_layers, claimed.level.graph.n_heads
    mixed = [
        claimed.level.relabelled(claimed.items, _keeping(rng, circuit, share, shape))
        for share in SHARES
        for _ in range(PLANTED)
    ]
    kept = claimed.level.run(behaviour, [evidence.NOTHING, *pool, *mixed], True, "Keeping")
    removed = claimed.level.run(behaviour, [*pool, *mixed], False, "Removing")
    found = {
        "faithfulness": ratio(kept[:, 1:] - kept[:, :1], behaviour.clean - kept[:, 0]),
        "necessity": ratio(behaviour.clean[:, None] - removed, behaviour.gap),
    }
    for name, shares in found.items():

        def answer(target, name=name, shares=shares):
            others = rng.choice(np.setdiff1d(range(len(pool)), target), DRAWS, replace=False)
            return evidence.answer(name, Figure.of(shares[target]), shares[[target, *others]])

        yield Rate.of(f"lens.{name}", "a random circuit", map(answer, range(len(pool))), null=True)
        for i, share in enumerate(SHARES):
            rows = len(pool) + i * PLANTED + np.arange(trial.count) % PLANTED
            case = f"{share:.0%} of the heads of {circuit.name}, in {PLANTED} circuits"
            yield Rate.of(f"lens.{name}", case, map(answer, rows), null=False)


def geometry(trial: Trial, circuit: Circuit, task: Task) -> Iterator[Rate]:
    """The writes of all heads in the circuit's layers are read once."""
    rng, placed = np.random.default_rng(trial.seed), place(trial.model, circuit, task)
    writes, factors = placed.record(4, trial.seed)
    shape = trial.model.n_layers, trial.model.config.num_attention_heads
    cases = [("a random circuit", 0.0, trial.count)]
    cases += [(f"{s:.0%} of the heads of {circuit.name}", s, trial.count // 10) for s in SHARES]
    for case, share, count in cases:
        answers = {"labels": [], "no labels": []}
        for _ in range(count):
            heads, key = _keeping(rng, circuit, share, shape), jax.random.key(rng.integers(1 << 31))
            sites = (
                replace(m.site, index=heads[m.site.block, m.site.index]) for m in circuit.heads
            )
            members = tuple(replace(m, site=s) for m, s in zip(circuit.heads, sites, strict=True))
            drawn = replace(placed, circuit=replace(circuit, members=members))
            sample = criteria.Sample(writes, drawn.circuits(key, DRAWS))
            curved = criteria.curvature(sample, factors, targets(task), key)
            for kind, given in zip(answers, (curved, Criterion(skipped="No labels.")), strict=True):
                answers[kind].append(standing(sample, factors, given, key, True).answer)
        for kind, found in answers.items():
            yield Rate.of("lens.geometry", f"{case}, {kind}", found, null=not share)


def _keeping(rng, circuit: Circuit, share: float, shape: tuple[int, int]) -> np.ndarray:
    """New numbers for each layer's heads, which leave this share of the circuit's as they are."""
    heads, sites = np.tile(np.arange(shape[1]), (shape[0], 1)), [m.site for m in circuit.heads]
    free = np.ones(shape, bool)
    for i in rng.permutation(len(sites))[: round(share * len(sites))]:
        free[sites[i].block, sites[i].index] = False
    for row, movable in zip(heads, free, strict=True):
        row[movable] = rng.permutation(row[movable])
    return heads
