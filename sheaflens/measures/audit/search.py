"""Choose among sites on some prompts, so that the test on others holds for the whole search.

Separate prompts are not enough. The best of several chance directions is better than a typical
one on new prompts too. So each draw of a null also picks its own best site, and is tested there.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sheaflens.measures.audit.nulls import Candidate
from sheaflens.measures.nulls import rank_test
from sheaflens.results.answer import NullTest
from sheaflens.results.details.audit import LayerSearch
from sheaflens.results.part import Part
from sheaflens.running.tasks.placing import Placed, effects, shares


@dataclass(frozen=True)
class Searched:
    """`best` is the chosen candidate's place in the list."""

    best: int
    tests: Mapping[str, NullTest]
    search: LayerSearch

    def part(self) -> Part:
        return Part(details={"audit_search": self.search})


def search(
    candidates: Sequence[Candidate], choosing: Sequence[Placed], testing: Sequence[Placed]
) -> Searched:
    """Each candidate has its site's prompts for choosing, and for testing."""
    bound, test = choosing[0].bound, testing[0].bound
    sited = list(zip(candidates, choosing, strict=True))
    jobs = {("own", i): placed.swap(one.basis[None]) for i, (one, placed) in enumerate(sited)}
    for i, (one, placed) in enumerate(sited):
        jobs |= {(name, i): null.job(placed) for name, null in one.nulls.items()}
    found = effects(bound, list(jobs.values()), "Choosing a layer")
    scores = {at: shares(bound, lowered) for at, lowered in zip(jobs, found, strict=True)}
    own = [float(scores["own", i][0]) for i in range(len(sited))]
    best = int(np.argmax(own))

    jobs = {("own", best): testing[best].swap(candidates[best].basis[None])}
    for name in candidates[best].nulls:
        places = np.array([i for null, i in scores if null == name])
        picks = places[np.argmax([scores[name, i] for i in places], axis=0)]
        for i in np.unique(picks).tolist():
            jobs[name, i] = candidates[i].nulls[name].job(testing[i], picks == i)
    found = effects(test, list(jobs.values()), "Testing the choices")
    scores = {at: shares(test, lowered) for at, lowered in zip(jobs, found, strict=True)}
    tests = {
        name: rank_test(
            f"{null.words}, each at its own best layer",
            scores["own", best][0],
            np.concatenate([values for (of, _), values in scores.items() if of == name]),
        )
        for name, null in candidates[best].nulls.items()
    }
    sites = tuple(str(one.site) for one in candidates)
    return Searched(best, tests, LayerSearch(sites, tuple(own), sites[best]))
