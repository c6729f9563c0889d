"""The test of one direction: its share of the behaviour, among the shares of its nulls."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from sheaflens.measures.audit.nulls import Candidate
from sheaflens.measures.performance import mean_over, share_over
from sheaflens.results.answer import LARGE_SHARE, LEVEL, Answer, NullTest, judge
from sheaflens.results.details.audit import Effects, Outlier
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.tasks import BoundTask
from sheaflens.running.tasks.placing import Placed, behaviour

OUTLIERS = 10
ROUNDING_FACTOR = 3
FEWEST_FAMILIES = 4  # of prompts that share no text
# Below this share of the behaviour, float32 rounding could give an effect either sign.
NOTHING = 1e-4


def share_name(bound: BoundTask) -> str:
    return "recovered" if bound.task.has_twins else "lost"


@dataclass(frozen=True)
class Verdict:
    """`lowered` is how far the direction's edit lowers each prompt's metric."""

    lowered: Float[np.ndarray, " prompts"]
    figures: Mapping[str, Figure]
    answer: Answer
    effects: Effects

    def part(self) -> Part:
        figures = {f"audit.{name}": figure for name, figure in self.figures.items()}
        return Part(figures, {"audit": self.answer}, {"audit_effects": self.effects})


def verdict(
    placed: Placed,
    candidate: Candidate,
    lowered: Float[np.ndarray, " prompts"],
    tests: Mapping[str, NullTest],
    doubt: str | None,
    key: PRNGKeyArray,
) -> Verdict:
    bound, task = placed.bound, placed.bound.task
    share = share_over(task, lowered, behaviour(bound), key)
    figures, edited = {share_name(bound): share}, bound.clean - lowered
    if (
        task.has_twins
        and bound.metric in ("logit_difference", "probability_difference")
        and task.prompts[0].wrong
    ):
        figures["flipped"] = mean_over(task, (bound.clean > 0) & (edited < 0), key)
    for name, test in tests.items():
        low, middle, high = np.quantile(test.draws, [0.025, 0.5, 0.975]).tolist()
        figures[name], figures[f"{name}.p"] = (
            Figure(middle, low, high, span="draws"),
            Figure(test.p),
        )
    figures["p"] = Figure(max(test.p for test in tests.values()))
    backward = lowered / (behaviour(bound).mean() or 1)
    outliers = tuple(
        Outlier(*(*task.prompts[i].texts, "")[:2], float(bound.clean[i]), float(edited[i]))  # type: ignore[call-arg,arg-type]
        for i in backward.argsort()[:OUTLIERS]
        if backward[i] < -NOTHING
    )
    figures["wrong_way"] = mean_over(task, backward < -NOTHING, key)
    effects = Effects(tuple(bound.clean.tolist()), tuple(edited.tolist()), outliers)
    return Verdict(lowered, figures, answer(placed, candidate, share, tests, doubt), effects)


def answer(
    placed: Placed,
    candidate: Candidate,
    share: Figure,
    tests: Mapping[str, NullTest],
    doubt: str | None,
) -> Answer:
    """Yes, if the direction beats every null and carries a twentieth of the behaviour."""
    value, twins = share.value or 0.0, placed.bound.task.has_twins
    large = value >= LARGE_SHARE
    interval = (
        "" if share.low is None or share.high is None else f" [{share.low:.1%}, {share.high:.1%}]"
    )
    size = (
        f"It carries {value:.1%}{interval} of the change from a prompt to its twin."
        if twins
        else f"It carries {value:.1%}{interval} of the behaviour, by its ablation."
    )
    failed = [name for name, test in tests.items() if not test.passed]
    near = [candidate.nulls[name] for name in failed if name in candidate.nulls]
    if large and failed and len(near) == len(failed) and all(n.near > 2 * LEVEL for n in near):
        doubt = doubt or (
            f"{size} But {near[0].near:.0%} of the {near[0].words} are nearly the same direction, "
            "so they cannot test it: give prompts that also vary in other ways."
        )
    if large and not failed and (share.low or 0) <= 0:
        doubt = doubt or f"{size} The interval includes zero: give more prompts."
    question = f"Does the model use {candidate.name} at {where(placed)}?"
    return judge(question, list(tests.values()), size=size, large=large, doubt=doubt)


def where(placed: Placed) -> str:
    named = {"end": "the last token", "all": "every token", "changed": "the changed token"}
    return (
        f"{placed.site.words}, on {named.get(str(placed.position), f'position {placed.position}')}"
    )


def doubts(bound: BoundTask, share: float, rounding: float) -> str | None:
    """Why these prompts, this metric or this precision could not show an effect.

    `rounding` is the share of the behaviour that a negligible edit moves a prompt by.
    """
    if bound.metric == "kl":
        return (
            "KL has no sign, so any damage counts as an effect: give answers or twins, and use "
            "another metric."
        )
    if (count := len(set(bound.task.families))) < FEWEST_FAMILIES:
        return f"The test has only {count} prompts that share no text: give more prompts."
    if not bound.model.is_exact and abs(share) < ROUNDING_FACTOR * rounding:
        return (
            f"Its share of the behaviour is {share:.1%}, and rounding alone moves a prompt "
            f"by {rounding:.1%}: load the model in float32."
        )
    return None
