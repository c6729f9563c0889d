"""Whether the model does the task at all, judged on the first token of each answer."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

import bridge
from core_jax import bootstrap_mean, proportion
from core_jax.lens.answers import log_mass
from frontend_torch import Model
from frontend_torch.lens.writes import Recording
from frontend_torch.spans import continuation
from sheaflens.circuits import Task
from sheaflens.measures.findings import Findings


class Answers:
    """Which of the `watched` tokens are right and wrong for each prompt."""

    def __init__(self, model: Model, task: Task) -> None:
        first = cache(lambda word: continuation(model, task.separator + word)[0])
        sides = [({*map(first, p.answers)}, {*map(first, p.wrong)}) for p in task.prompts]
        self.watched: list[int] = sorted({token for a, b in sides for token in a | b})
        # A token that starts both a right and a wrong answer says nothing.
        self.right = np.array([np.isin(self.watched, list(a - b)) for a, b in sides])
        self.wrong = np.array([np.isin(self.watched, list(b - a)) for a, b in sides])

    def report(self, findings: Findings, prefix: str, found: Recording, key: PRNGKeyArray) -> None:
        if not self.watched:
            return
        paired = self.wrong.any()
        scored = self.right.any(1) & (self.wrong.any(1) | (not paired))
        if not scored.all():
            findings.notes.append(
                f"{np.sum(~scored)} prompts are not in the {prefix} figures, since their right and "
                "wrong answers start with the same token. The criteria use them."
            )
        if scored.sum() < 2:
            return
        log_probs, top = (
            np.asarray(bridge.to_jax(t))[scored] for t in (found.log_probs, found.top)
        )
        right, wrong = (log_mass(log_probs, side[scored]) for side in (self.right, self.wrong))
        hits = (self.right[scored] & (top[:, None] == self.watched)).any(1)
        findings.add(f"{prefix}.top1", proportion(hits))
        findings.add(f"{prefix}.probability", bootstrap_mean(jnp.exp(right), key=key))
        if paired:
            findings.add(f"{prefix}.accuracy", proportion(right > wrong), null=0.5)
            findings.add(
                f"{prefix}.logit_difference", bootstrap_mean(right - wrong, key=key), null=0
            )
