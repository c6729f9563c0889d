"""Fit a direction to a task, together with refits on shuffled labels."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from torch import Tensor

import bridge
from core_jax.subspaces.interchange import best_to_first_order
from core_jax.subspaces.probes import logistic_probes, mean_differences
from frontend_torch import Runner
from frontend_torch.passes.batching import chunks
from frontend_torch.places import descend
from sheaflens.circuits.task import Task
from sheaflens.errors import InputError, check_choice
from sheaflens.objects.subspace import Subspace
from sheaflens.running.tasks.placing import Bases, Placed, behaviour

METHODS = {
    "mean_difference": "the difference of class means",
    "probe": "a logistic probe",
    "das": "distributed alignment search (DAS)",
}
FINDINGS = {
    "mean_difference": "the mean difference",
    "probe": "the probe's direction",
    "das": "the DAS subspace",
}
MOST_RANK = 64
DEFAULT_RANK = 8  # at most, for many classes
FEWEST_IN_CLASS = 2
ROUNDING = 1e-5
DAS_STEPS = 40
DAS_BATCH = 16
DAS_START = 128  # prompts whose gradients give the first guess


@dataclass(frozen=True)
class Method:
    """A name in METHODS, or a function from activations and labels to a direction."""

    how: str | Callable[..., Any]
    rank: int | None = None

    def __post_init__(self) -> None:
        if not callable(self.how):
            check_choice("method", self.how, METHODS)
        if self.rank is not None and self.rank not in range(1, MOST_RANK + 1):
            raise InputError(f"Set rank (--rank) from 1 to {MOST_RANK}, not {self.rank}.")

    @property
    def name(self) -> str:
        return self.how if isinstance(self.how, str) else getattr(self.how, "__name__", "function")

    @property
    def words(self) -> str:
        return METHODS[self.how] if isinstance(self.how, str) else f"the function {self.name}"

    @property
    def finding(self) -> str:
        """What an answer calls its direction."""
        return FINDINGS.get(self.name, f"the direction from {self.name}")

    def by_twins(self, task: Task) -> bool:
        """Whether it learns from twins, and not from classes."""
        return self.how == "das" or len(set(task.classes)) < 2

    def check(self, task: Task) -> None:
        if self.how == "das" and not task.has_twins:
            raise task.error("DAS trains an interchange, which needs twins; add a corrupt column.")
        if not (self.by_twins(task) and task.has_twins):
            task.distinct().check_classes(FEWEST_IN_CLASS)

    def fit(self, placed: Placed, refits: int, seed: int) -> Bases:
        """The direction, followed by `refits` more on shuffled labels; zeros if nothing varies.

        Without classes, the prompts are fitted against their twins, and a shuffle swaps some pairs.
        For DAS, a shuffle reverses the effect that it asks of some pairs.
        """
        task, rng = placed.bound.task, np.random.default_rng(seed)
        if np.ptp(seen := np.asarray(placed.tokens), axis=0).max() <= ROUNDING * np.abs(seen).max():
            return jnp.zeros((1 + refits, seen.shape[1], self.rank or 1))
        signs = np.ones((1 + refits, len(task)), np.float32)
        if self.by_twins(task):
            signs[1:] = rng.choice([-1, 1], (refits, len(task)))[:, task.families]
        if self.how == "das":
            return _das(placed, signs, self._rank(1, min(placed.place.width, len(task))))
        if self.by_twins(task):
            x = jnp.concatenate([placed.vectors, placed.sources])
            return self._classes(
                x, np.hstack([signs > 0, signs < 0]).astype(int), np.arange(2), placed
            )
        rows = sorted({prompt.text: row for row, prompt in enumerate(task.prompts)}.values())
        names, labels = np.unique(np.array(task.classes)[rows], return_inverse=True)
        shuffled = np.stack([labels, *(rng.permutation(labels) for _ in range(refits))])
        return self._classes(placed.vectors[np.array(rows)], shuffled, names, placed)

    def _classes(
        self, x: Float[Array, "n d"], labels: Int[np.ndarray, "fits n"], names: Any, placed: Placed
    ) -> Bases:
        if callable(self.how):
            fits = [
                Subspace(self.how(np.array(x), names[row]), placed.site, self.name)
                for row in labels
            ]
            if {fit.basis.shape for fit in fits} != {(x.shape[1], fits[0].rank)}:
                raise InputError(
                    f"{self.name} must return one shape: (d,) or (d, m), for d = {x.shape[1]}."
                )
            return jnp.stack([fit.basis for fit in fits])
        most = min(len(names) - 1, x.shape[1])
        fit = mean_differences if self.how == "mean_difference" else logistic_probes
        return fit(x, jnp.asarray(labels), len(names), self._rank(min(most, DEFAULT_RANK), most))

    def _rank(self, default: int, most: int) -> int:
        if (self.rank or 1) > most:
            raise InputError(
                f"On this task {self.words} has a rank of at most {most}: lower rank (--rank)"
                + ("." if self.how == "das" else ", or use das.")
            )
        return int(self.rank or default)


def _das(placed: Placed, signs: Float[np.ndarray, "fits prompts"], rank: int) -> Bases:
    """Train U until its interchange moves each prompt's metric to its twin's, in least squares."""
    bound, count = placed.bound, len(placed.bound)
    wanted = signs * behaviour(bound)
    some = placed.take(range(min(count, DAS_START)))
    start = best_to_first_order(
        some.vectors - some.sources, some.gradients(), jnp.asarray(wanted[:, :DAS_START]), rank
    )
    targets = bridge.to_torch(jax.device_put(bound.clean - wanted)).T
    parts = chunks(count, DAS_BATCH)[:DAS_STEPS]
    batches = [placed.take(range(count)[part]) for part in parts]
    runners = [Runner(bound.model, batch.bound.tokens, remember=True) for batch in batches]

    def loss(step: int, bases: Tensor, fits: slice) -> Tensor:
        batch = batches[i := step % len(parts)]
        job = batch.place.swap(bases, bases, batch.place.twin or ())
        found = batch.bound.measure([job], runner=runners[i], gradients=True)[0]
        return (found - targets[parts[i], fits].to(found)).square().sum()

    fits = chunks(len(signs), placed.rows_in_memory // DAS_BATCH)
    return bridge.to_jax(descend(bridge.to_torch(start), loss, DAS_STEPS, fits))
