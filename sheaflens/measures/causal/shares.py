"""A task's behaviour on some prompts, and an edit's effect as a share of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from core_jax import bootstrap_ratio
from frontend_torch import Site
from frontend_torch.contrast import Contrast
from frontend_torch.patching import one_at_a_time, patched
from sheaflens.results.figure import Figure
from sheaflens.running.tasks import BoundTask

Values = Float[np.ndarray, "prompts edits"]

# Floating-point operations in one step of a default run, and how much more a GPU may do.
STEP = 1e12
GPU_FACTOR = 300
FEWEST_PROMPTS = 12
RESAMPLES = 2000
AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Behaviour:
    """Each prompt's metric, clean and wholly corrupt. With `thrifty`, costly steps take a part."""

    bound: BoundTask
    clean: Float[np.ndarray, " prompts"]
    corrupt: Float[np.ndarray, " prompts"]
    key: PRNGKeyArray
    thrifty: bool = True

    @classmethod
    def of(cls, bound: BoundTask, key: PRNGKeyArray, thrifty: bool = True) -> Behaviour:
        if bound.task.has_twins:
            return cls(bound, bound.clean, bound.corrupt, key, thrifty)
        job = one_at_a_time([Site.residual(bound.model.n_layers)])
        means = patched(contrast(bound), [job])[0][:, 0].cpu().numpy()
        return cls(bound, bound.clean, means, key, thrifty)

    def __len__(self) -> int:
        return len(self.bound)

    @cached_property
    def contrast(self) -> Contrast:
        return contrast(self.bound)

    @property
    def ablation(self) -> str:
        twins = self.bound.task.has_twins
        return "its value on the twin" if twins else "its mean at that distance from the end"

    @property
    def gap(self) -> Float[np.ndarray, " prompts"]:
        return self.clean - self.corrupt

    def take(self, prompts: Sequence[int]) -> Behaviour:
        rows = list(prompts)
        if rows == list(range(len(self))):
            return self
        bound = self.bound.take(rows)
        return Behaviour(bound, self.clean[rows], self.corrupt[rows], self.key, self.thrifty)

    def affordable(self, passes: float, steps: float) -> Behaviour:
        """The first prompts: as many as can each have so many patched passes in so many steps."""
        tokens = passes * self.contrast.n_live / len(self)
        count = affordable(self.bound, tokens, steps) if self.thrifty else len(self)
        return self.take(range(min(count, len(self))))

    def lost(self, edited: Values) -> list[Figure]:
        """(M_clean − M_edited) / (M_clean − M_corrupt) for each edit."""
        return self.shares(self.clean[:, None] - edited, self.gap)

    def shares(self, parts: Values, whole: Float[np.ndarray, " prompts"]) -> list[Figure]:
        """Ratios of means, with intervals that resample the task's units."""
        units = np.array(self.bound.task.units)
        if not (whole.mean() and parts.size):
            return [Figure(None)] * parts.shape[1]
        if len(set(units)) < 2:
            return list(map(Figure.of, parts.mean(0) / whole.mean()))
        # Blocks of one width are compiled once, however many figures there are.
        count, figures = parts.shape[1], []
        padded = np.pad(parts, ((0, 0), (0, -count % AT_ONCE)))
        for block in np.hsplit(padded, padded.shape[1] // AT_ONCE):
            wholes = np.broadcast_to(whole[:, None], block.shape)
            found = jax.device_get(
                bootstrap_ratio(block, wholes, key=self.key, clusters=units, n_resamples=RESAMPLES)
            )
            figures += [Figure.of(found[i]) for i in range(AT_ONCE)]
        return figures[:count]


def contrast(bound: BoundTask) -> Contrast:
    twins = bound.twins.tokens if bound.task.has_twins else None
    rows = bound.tokens, bound.ends, bound.owners
    return Contrast(bound.model, *rows, bound.scorer, twins, bound.aligned)


def affordable(bound: BoundTask, tokens: float, steps: float) -> int:
    """How many prompts fit, if each sends so many tokens through the model.

    It depends on the model's shape and not on a clock, so a run repeats exactly.
    """
    model = bound.model
    work = steps * STEP * (GPU_FACTOR if model.device.type == "cuda" else 1)
    return max(FEWEST_PROMPTS, int(work / (tokens * 24 * model.n_layers * model.width**2)))


def ratio(
    parts: Float[np.ndarray, "prompts *edits"], whole: Float[np.ndarray, " prompts"]
) -> np.ndarray:
    """A ratio of means, which is NaN if there is no behaviour."""
    return parts.mean(0) / (whole.mean() or np.nan)
