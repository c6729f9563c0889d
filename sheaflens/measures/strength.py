"""Find the strength at which each steering vector moves the output by a given KL."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Bool, Float

import core_jax
import frontend_torch as ft
from core_jax.subspaces.directions import random_directions
from frontend_torch.metrics import divergence
from sheaflens.objects.origin import Origin
from sheaflens.objects.vectors import Vector, summed
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.exchanges import Passage, read_steered

ALPHA_RANGE = (1e-3, 10.0)
NEAR_RANGE = (1e-7, 1e3)  # wider, since a vector from a file has any length at α = 1
TOLERANCE = 0.02
MOST_ROUNDS = 14


@dataclass(frozen=True)
class Matched:
    """Rescaled vectors, their KL on each text, and which of them could not reach the budget."""

    vectors: list[Vector]
    kl: Float[np.ndarray, "vectors texts"]
    missed: Bool[np.ndarray, " vectors"]

    @property
    def doubt(self) -> str | None:
        """Why random pushes that were matched so cannot decide an answer, if they cannot."""
        missed = int(self.missed.sum())
        return f"{missed} random pushes reach that KL at no strength." if missed else None

    def part(self, names: Sequence[str], seed: int) -> Part:
        reached = core_jax.bootstrap_mean(self.kl.T.astype(np.float32), key=jax.random.key(seed))
        figures = {}
        for i, name in enumerate(names):
            figures[f"steering.{name}.kl"] = Figure.of(reached[i])
            figures[f"steering.{name}.alpha"] = Figure.of(self.vectors[i].alpha)
        return Part(figures)


@dataclass(frozen=True)
class Meter:
    """Measures KL(unsteered ‖ steered) of each token of the texts' replies, with no generation.

    A text without a reply is read at the token that would follow it.
    """

    model: ft.Model
    texts: Sequence[Passage]
    origin: Origin
    positions: ft.Positions

    def kl(self, vectors: Sequence[Vector]) -> Float[np.ndarray, "vectors texts"]:
        replies = (text.reply for text in self.texts)
        metric = divergence([range(r.start - 1, max(r.start, r.stop - 1)) for r in replies])
        return read_steered(self.model, self.texts, vectors, metric, self.origin, self.positions)

    def match(
        self, vectors: Sequence[Vector], budget: float, tolerance: float = TOLERANCE, *, near: bool
    ) -> Matched:
        """Rescale all the vectors at once, until each one's mean KL is the budget's.

        If their strengths are `near` already, each step follows KL ∝ α^p, with p = 2 at first and
        then as measured, which takes two or three rounds. Otherwise each step halves log α's range.
        """
        bounds = NEAR_RANGE if near else ALPHA_RANGE
        low, high = (np.full(len(vectors), bound) for bound in bounds)
        alphas = np.abs([v.alpha for v in vectors]) if near else np.sqrt(low * high)
        scaled, kl = list(vectors), np.zeros((len(vectors), len(self.texts)))
        missed, before = np.ones(len(vectors), bool), None
        for _ in range(MOST_ROUNDS):
            for i in (rest := np.flatnonzero(missed).tolist()):
                scaled[i] = vectors[i].with_alpha(math.copysign(alphas[i], vectors[i].alpha))
            kl[rest] = self.kl([scaled[i] for i in rest])
            ratio = np.maximum(kl.mean(1) / budget, 1e-12)
            if not (missed := np.abs(ratio - 1) > tolerance).any():
                break
            low = np.where(missed & (ratio < 1), alphas, low)
            high = np.where(missed & (ratio > 1), alphas, high)
            step, before = _power_step(alphas, ratio, before), (alphas, ratio)
            alphas = np.where(near & (low < step) & (step < high), step, np.sqrt(low * high))
        return Matched(scaled, kl, missed)


def random_pushes(vector: Vector, count: int, seed: int) -> list[Vector]:
    """Vectors at the same sites and of the same lengths, each in one random direction."""
    drawn = [
        random_directions(
            jax.random.fold_in(jax.random.key(seed), 2**30 + i), count, part.origin.width
        )
        for i, part in enumerate(vector.parts)
    ]
    return [
        summed(
            replace(part, direction=row, method="push")
            for part, row in zip(vector.parts, rows, strict=True)
        )
        for rows in zip(*drawn, strict=True)
    ]


def _power_step(
    alphas: Float[np.ndarray, " vectors"],
    ratio: Float[np.ndarray, " vectors"],
    before: tuple[Float[np.ndarray, " vectors"], Float[np.ndarray, " vectors"]] | None,
) -> Float[np.ndarray, " vectors"]:
    power = np.full(len(alphas), 2.0)
    if before:
        moved = np.log(alphas / before[0])
        np.divide(np.log(ratio / before[1]), moved, out=power, where=moved != 0)
    return alphas * np.clip(ratio ** (-1 / power.clip(0.5, 4)), 1 / 8, 8)
