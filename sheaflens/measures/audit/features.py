"""Many directions at one site: one ranked table, corrected for their number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.subspaces.interchange import best_of_turned, first_order
from sheaflens.measures.audit.nulls import Candidate, matched_nulls, spectrum_of
from sheaflens.measures.audit.verdict import answer, share_name
from sheaflens.measures.nulls import rank_test
from sheaflens.measures.performance import share_over
from sheaflens.results.answer import NullTest
from sheaflens.results.details.audit import Feature, Features
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.tasks.placing import Placed, behaviour, effects, shares

MOST_TESTED = 10  # against matched controls of their own
MOST_LISTED = 100


@dataclass(frozen=True)
class Ranked:
    """The listed features in order of their shares, with each one's tests."""

    placed: Placed
    candidates: Sequence[Candidate]
    shares: Sequence[Figure]
    tests: Sequence[Mapping[str, NullTest]]
    total: int

    @property
    def best(self) -> int:
        """The feature that stands for the audit: the first to beat every null, if any does."""
        tested = [i for i, tests in enumerate(self.tests) if "norm_matched" in tests]
        return min(tested, key=lambda i: not all(test.passed for test in self.tests[i].values()))

    def part(self, doubt: str | None) -> Part:
        rows, figures = [], dict[str, Figure]()
        for one, share, tests in zip(self.candidates, self.shares, self.tests, strict=True):
            outcome = answer(self.placed, one, share, tests, doubt).outcome
            p: float | None = max(test.p for test in tests.values())
            if "norm_matched" not in tests and outcome in ("yes", "small"):
                outcome, p = "inconclusive", None
            rows.append(Feature(one.name, share, p, outcome))
            stem = f"audit.{one.name.replace(' ', '.')}"
            figures |= {f"{stem}.{share_name(self.placed.bound)}": share, f"{stem}.p": Figure(p)}
        tested = sum("norm_matched" in tests for tests in self.tests)
        return Part(figures, details={"audit_features": Features(tuple(rows), self.total, tested)})


def rank_features(
    directions: Float[Array, "features d"],
    names: Sequence[str],
    testing: Placed,
    choosing: Placed | None,
    count: int,
    keys: tuple[PRNGKeyArray, PRNGKeyArray],
) -> Ranked:
    """Test unit directions. With prompts for `choosing`, only the most promising are run.

    Each of those must then also beat the best of as many random directions, chosen in that way.
    """
    bound, (draw_key, key) = testing.bound, keys
    order, lucky = np.arange(len(directions)), None
    if choosing is not None:
        deltas = (choosing.vectors - choosing.sources) * np.sign(behaviour(choosing.bound).mean())
        gradients = choosing.gradients()
        order = np.argsort(-np.asarray(first_order(directions, deltas, gradients)))[:MOST_LISTED]
        lucky = best_of_turned(directions, deltas, gradients, draw_key, count)[..., None]
    bases, spectrum = np.asarray(directions)[order, :, None], spectrum_of(testing)
    nulls = [
        matched_nulls(jnp.asarray(basis), spectrum, count, jax.random.fold_in(draw_key, i))
        for i, basis in enumerate(bases[:MOST_TESTED])
    ]
    jobs = {("own", 0): testing.swap(bases)}
    jobs |= {(n, i): null.job(testing) for i, own in enumerate(nulls) for n, null in own.items()}
    if lucky is not None:
        jobs["best_of_random", 0] = testing.swap(lucky)
    found = effects(bound, list(jobs.values()), "Testing features")
    scores = {at: shares(bound, lowered) for at, lowered in zip(jobs, found, strict=True)}
    own = scores["own", 0]
    tests: list[dict[str, NullTest]] = [{} for _ in order]
    for i, drawn in enumerate(nulls):
        for name, null in drawn.items():
            # Shares are on one scale already, so each draw's largest corrects for their number.
            largest = np.max([values for (of, _), values in scores.items() if of == name], axis=0)
            words = f"{null.words}, each the best of {len(nulls)}"
            tests[i][name] = rank_test(words, own[i], largest)
    for i in range(len(order) if lucky is not None else 0):
        words = f"winners among {len(directions):,} random directions"
        tests[i]["best_of_random"] = rank_test(words, own[i], scores["best_of_random", 0])
    ranked = sorted(range(len(order)), key=lambda i: -own[i])
    return Ranked(
        testing,
        [Candidate(names[order[i]], testing.site, jnp.asarray(bases[i])) for i in ranked],
        [share_over(bound.task, found[0][:, i], behaviour(bound), key) for i in ranked],
        [tests[i] for i in ranked],
        len(directions),
    )
