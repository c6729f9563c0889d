"""From the effects of ablations to answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float

from frontend_torch import Site
from sheaflens.measures.ablation import Effects
from sheaflens.measures.nulls import rank_tests
from sheaflens.results.answer import LARGE_RATIO, Answer, NullTest, judge
from sheaflens.results.details.influence import NULLS, REFITS, TARGETS

# Rounding adds to both sides of a ratio. Below this share it moves the ratio by a few percent.
MOST_ROUNDING = 0.05
IN_FLOAT32 = ": load the model with dtype float32, in nf4 if it is large"


@dataclass(frozen=True)
class Case:
    """One target at one site. `exact` says that the model computed in float32 or better."""

    name: str
    site: Site
    effects: Effects
    exact: bool = True

    @property
    def deciding(self) -> list[str]:
        """Random subspaces are not matched in size, so they decide only if nothing else can."""
        matched = [family for family in self.effects.families if family not in ("random", REFITS)]
        kept = (REFITS,) if matched else ("random", REFITS)
        return matched + [family for family in kept if family in self.effects.families]

    def scaled(self, family: str) -> Float[np.ndarray, " own_then_draws"] | None:
        """The mean effects of the target and of each control, over the controls' mean."""
        found = self.effects.families[family]
        if found.effects is None:
            return None
        draws = found.effects.mean(0, dtype=np.float64)
        if family == REFITS:  # they hold other amounts of variance, and an effect grows with that
            draws = draws / found.energy_ratio
        return np.append(self.effects.own.mean(dtype=np.float64), draws) / (draws.mean() or 1)


def answers_for(cases: Sequence[Case]) -> Iterator[tuple[Answer, dict[str, float]]]:
    """Each case's answer, and its p against each family."""
    for case, tests in zip(cases, _tests(cases), strict=True):
        deciding = [tests[family] for family in case.deciding if family in tests]
        sized = [test for test in deciding if test.null != NULLS[REFITS]]
        least = min((test.statistic for test in sized), default=None)
        rivals = "its strongest family of controls" if len(sized) > 1 else "its controls"
        size = (
            f"Removing it at {case.site.words} has {least:.3g} times the effect of {rivals}."
            if sized
            else ""
        )
        answer = judge(
            f"Does {TARGETS.get(case.name, case.name)} move the output more than its controls do?",
            deciding,
            size=size,
            large=least is None or least >= LARGE_RATIO,
            doubt=_doubt(case, all(test.passed for test in deciding)),
        )
        yield answer, {family: test.p for family, test in tests.items()}


def worth_refitting(cases: Sequence[Case]) -> list[int]:
    """The cases whose name beats its controls somewhere. A profile is tested whole or not at all,
    since choosing its layers by their effects would bias the next test."""
    found = zip(cases, answers_for(cases), strict=True)
    names = {case.name for case, (answer, _) in found if answer.outcome in ("yes", "small")}
    return [i for i, case in enumerate(cases) if case.name in names]


def _tests(cases: Sequence[Case]) -> list[dict[str, NullTest]]:
    """The tests of one name at several sites are corrected together."""
    tests: list[dict[str, NullTest]] = [{} for _ in cases]
    for name, family in dict.fromkeys((c.name, f) for c in cases for f in c.effects.families):
        rows = {
            i: values
            for i, case in enumerate(cases)
            if case.name == name and family in case.effects.families
            if (values := case.scaled(family)) is not None
        }
        if rows:
            # Layers draw from one key. Turning each one's draws keeps them from rising together.
            draws = [np.roll(row[1:], turn) for turn, row in enumerate(rows.values())]
            own = [row[0] for row in rows.values()]
            for i, test in zip(
                rows, rank_tests(NULLS[family], own, draws, logarithmic=True), strict=True
            ):
                tests[i][family] = replace(
                    test,
                    draws=tuple(rows[i][1:].tolist()),
                    stopped=cases[i].effects.families[family].stopped,
                )
    return tests


def _doubt(case: Case, passed: bool) -> str | None:
    families = [case.effects.families[family].effects for family in case.deciding]
    least = min(x.mean() for x in (case.effects.own, *families) if x is not None)
    if not (case.exact or case.effects.floor):  # the probe of rounding was itself rounded away
        return f"Rounding hides a small edit at this site altogether{IN_FLOAT32}."
    # In float32 a target that is lost in rounding has plainly not beaten its controls.
    if case.effects.floor > MOST_ROUNDING * least and (passed or not case.exact):
        advice = "" if case.exact else IN_FLOAT32
        return (
            f"Rounding alone has an effect of {case.effects.floor:.2g}, too near the {least:.2g} "
            f"that was measured{advice}."
        )
    if passed and REFITS in case.deciding and families[-1] is None:
        return (
            "It beats its controls, but so can a fit on scrambled pairs, and this decomposition no "
            "longer holds its pairs: make it again with decompose."
        )
    if passed and any(effects is None for effects in families):
        return "No other subspace holds as much variance, so its effect may be its size alone."
    return None
