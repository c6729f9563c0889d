"""Does a circuit do the task? Faithfulness, necessity and minimality, and random circuits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from core_jax.lens.nulls import relabellings
from sheaflens.measures.causal.levels import Claim, Items
from sheaflens.measures.causal.shares import Behaviour, ratio
from sheaflens.measures.nulls import rank_test
from sheaflens.measures.performance import mean_over
from sheaflens.results.answer import FEWEST_DRAWS, LARGE_SHARE, LEVEL, Answer, judge
from sheaflens.results.details.causal import CausalTests
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

MOST_DROPPED = 200
MATTERS = 0.01  # of faithfulness
NEARLY_ALL = 0.9
NOTHING = np.zeros(0, int)
QUESTIONS = {
    "faithfulness": (
        "Does the circuit alone do more of the task than random circuits of its shape?",
        "The circuit keeps {} of the behaviour when all else is corrupt",
    ),
    "necessity": (
        "Does the model need the circuit more than random circuits of its shape?",
        "The circuit takes {} of the behaviour with it when it is corrupt",
    ),
}


@dataclass(frozen=True)
class CausalEvidence:
    """`drops` is the faithfulness that is lost without each member."""

    figures: Mapping[str, Figure]
    answers: Mapping[str, Answer]
    ablation: str
    prompts: tuple[int, int]  # for the circuit's own figures, and for the comparisons
    drops: Mapping[str, Figure]

    def part(self, prefix: str) -> Part:
        tests = {f"{n}.p": Figure(t.p) for n, found in self.answers.items() for t in found.tests}
        members = list(self.drops), list(self.drops.values())
        return Part(
            {f"{prefix}.{name}": figure for name, figure in {**self.figures, **tests}.items()},
            {f"{prefix}.{name}": answer for name, answer in self.answers.items()},
            {"causal": CausalTests(prefix, self.ablation, *self.prompts, *members)},
        )


def causal_evidence(
    behaviour: Behaviour, claim: Claim, n_random: int, key: PRNGKeyArray, doubt: str | None
) -> CausalEvidence:
    """The prompts must not be those that chose the circuit.

    Faithfulness is (M_circuit − M_empty) / (M_clean − M_empty), with all outside the circuit
    corrupt. Necessity is (M_clean − M) / (M_clean − M_corrupt), with the circuit corrupt instead.
    """
    level, some = claim.level, behaviour.affordable(3, steps=0.5)
    empty, alone = level.run(some, [NOTHING, claim.items], True, "Keeping the circuit").T
    removed = level.run(some, [claim.items], False, "Removing the circuit")
    whole = some.clean - empty
    sizes = {
        "faithfulness": some.shares((alone - empty)[:, None], whole)[0],
        "necessity": some.lost(removed)[0],
    }

    exact, doubt = some.bound.model.is_exact, doubt or _unmoved(behaviour)
    # Random circuits are most of the work, and cannot lift a doubt about the task.
    circuits = [claim.items, *([] if doubt else random_circuits(claim, n_random, key))]
    without = list(claim.without) if len(claim.without) <= MOST_DROPPED else []
    few = some.affordable(2 * len(circuits) + len(without), steps=2)
    kept = level.run(few, [*circuits, *without], True, "Keeping random circuits")
    lost = few.clean[:, None] - level.run(few, circuits, False, "Removing random circuits")
    count = len(few)
    draws = {
        "faithfulness": ratio(kept[:, : len(circuits)] - empty[:count, None], whole[:count]),
        "necessity": ratio(lost, few.gap),
    }
    doubts = {"faithfulness": doubt or _stuck(some, whole), "necessity": doubt}
    answers = {n: answer(n, sizes[n], draws[n], exact, doubts[n]) for n in sizes}

    figures = {"circuit_metric": Figure.of(alone.mean()), "empty_metric": Figure.of(empty.mean())}
    for name, size in sizes.items():
        typical = Figure.of(np.median(draws[name][1:])).value if circuits[1:] else None
        figures[name] = Figure(size.value, size.low, size.high, typical)
    drops = few.shares(kept[:, :1] - kept[:, len(circuits) :], whole[:count])
    if drops:
        figures["minimality"] = Figure.of(np.mean([abs(d.value or 0) >= MATTERS for d in drops]))
    by_member = dict(zip(claim.names, drops, strict=False))
    return CausalEvidence(figures, answers, some.ablation, (len(some), count), by_member)


def random_circuits(claim: Claim, count: int, key: PRNGKeyArray) -> list[Items]:
    """Up to `count` circuits, made by numbering each layer's heads anew. No two are the same.

    They may hold some of the claim's heads. Only then is a circuit that was itself picked at random
    exchangeable with them, so that its rank is a p-value.
    """
    graph, found = claim.level.graph, {np.sort(claim.items).tobytes(): claim.items}
    for heads in relabellings(key, graph.n_layers, graph.n_heads, 10 * count):
        if len(found) > count:
            break
        items = claim.level.relabelled(claim.items, heads)
        found.setdefault(np.sort(items).tobytes(), items)
    return list(found.values())[1:]


def answer(
    name: str,
    size: Figure,
    shares: Float[np.ndarray, " circuits"] | Sequence[float],
    exact: bool = True,
    doubt: str | None = None,
) -> Answer:
    """`shares` has the circuit's figure and then the random ones', all on the same prompts."""
    (question, sentence), value = QUESTIONS[name], size.value or 0
    usable = len(shares) > 1 and np.isfinite(shares).all()
    typical = float(np.median(shares[1:])) if usable else 0
    against = f", against {typical:.1%} for a typical random one" if usable else ""
    text = f"{sentence.format(f'{value:.1%}')}{against}."
    tests = [rank_test("random circuits", shares[0], np.asarray(shares[1:]))] if usable else []
    if len(shares) <= FEWEST_DRAWS:
        doubt = doubt or (
            f"{text} But only heads can be exchanged, so it has "
            f"{len(shares) - 1} other circuits of its shape, and a test needs {FEWEST_DRAWS}."
        )
    if not exact and abs(value) < LARGE_SHARE:
        doubt = doubt or "So small an effect could be rounding: load the model in float32."
    # Draws that all but reach the whole behaviour leave the circuit no room to beat them.
    full = np.count_nonzero(np.asarray(shares[1:]) >= NEARLY_ALL)
    if tests and not tests[0].passed and shares[0] >= NEARLY_ALL and full >= LEVEL * len(shares):
        doubt = doubt or (
            f"{text} But {full} of {len(shares) - 1} random circuits, which share some of its "
            f"members, also reach {NEARLY_ALL:.0%}, so it could not stand out."
        )
    # Random circuits share its MLPs, so what they reach too is not to its credit.
    large = value - max(typical, 0) >= LARGE_SHARE
    return judge(question, tests, size=text, large=large, doubt=doubt)


def _unmoved(behaviour: Behaviour) -> str | None:
    """Twins are checked with the task's performance. Means must be checked here."""
    task = behaviour.bound.task
    gap = Figure(None) if task.has_twins else mean_over(task, behaviour.gap, behaviour.key)
    if gap.low is None or gap.high is None or gap.low > 0 or gap.high < 0:
        return None
    return (
        "The metric is no different with every site at its mean: add a corrupt twin to each prompt."
    )


def _stuck(behaviour: Behaviour, whole: Float[np.ndarray, " prompts"]) -> str | None:
    if abs(whole.mean()) > LARGE_SHARE * abs(behaviour.gap.mean()):
        return None
    return "The model does the task even with an empty circuit, so no circuit can add to it."
