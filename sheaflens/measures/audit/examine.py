"""Run one direction, its nulls and its evidence on the test prompts."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import PRNGKeyArray

from core_jax.subspaces.directions import random_directions
from sheaflens.measures.audit.evidence import Evidence, evidence, evidence_jobs
from sheaflens.measures.audit.nulls import Candidate
from sheaflens.measures.audit.verdict import Verdict, doubts, verdict
from sheaflens.measures.nulls import rank_test
from sheaflens.measures.performance import Performance, performance
from sheaflens.results.answer import NullTest
from sheaflens.results.part import Part
from sheaflens.running.tasks.placing import Placed, behaviour, effects, shares

NEGLIGIBLE = 1e-2  # of an activation's length: enough to change how 16 bits round


@dataclass(frozen=True)
class Examined:
    performance: Performance
    verdict: Verdict
    evidence: Evidence
    doubt: str | None

    def part(self) -> Part:
        return Part.join(self.verdict.part(), self.evidence.part(), self.performance.part())


def examine(
    placed: Placed,
    candidate: Candidate,
    key: PRNGKeyArray,
    *,
    settled: Mapping[str, NullTest] | None = None,
    with_evidence: bool = True,
) -> Examined:
    """Test the direction against its nulls. `settled` has the tests that a choice has made."""
    bound, settled = placed.bound, settled or {}
    nulls = {name: null for name, null in candidate.nulls.items() if name not in settled}
    beside = evidence_jobs(placed, candidate.basis, whole_only=not with_evidence)
    jobs = {"own": placed.swap(candidate.basis[None]), **beside}
    jobs |= {name: null.job(placed) for name, null in nulls.items()}
    if not bound.model.is_exact:
        lengths = np.linalg.norm(np.asarray(placed.vectors), axis=1, keepdims=True)
        nudge = np.asarray(random_directions(key, 1, len(candidate.basis)))
        jobs["rounding"] = placed.add((NEGLIGIBLE * lengths * nudge)[None])
    found = effects(bound, list(jobs.values()), "Testing the direction")
    lowered = dict(zip(jobs, found, strict=True))
    share = float(shares(bound, lowered["own"])[0])
    tests = {
        n: rank_test(null.words, share, shares(bound, lowered[n])) for n, null in nulls.items()
    }
    rounding = np.abs(lowered.get("rounding", 0)).mean() / abs(behaviour(bound).mean() or 1)
    does = performance(bound, key)
    doubt = does.doubt or doubts(bound, share, rounding)
    judged = verdict(placed, candidate, lowered["own"][:, 0], {**settled, **tests}, doubt, key)
    shown = evidence(placed, candidate.basis, {name: lowered[name] for name in beside}, key)
    return Examined(does, judged, shown, doubt)
