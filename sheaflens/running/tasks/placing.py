"""A bound task at one site and position, with its activations as JAX arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array, ArrayLike, Bool, Float
from torch import Tensor

import bridge
from core_jax.subspaces.interchange import other_half_means
from frontend_torch import Job, Site
from frontend_torch.passes.batching import chunks
from frontend_torch.places import Place, Rows, not_sinks, shift_gradients
from sheaflens.running.tasks.binding import BoundTask
from sheaflens.running.tasks.encoding import Position

Bases = Float[Array, "edits d m"]
AnyBases = Float[ArrayLike, "edits d m"]


@dataclass(frozen=True, eq=False)
class Placed:
    """The *source* of an edit is the twin's activation or, without twins, the mean."""

    bound: BoundTask
    position: Position
    place: Place

    @property
    def site(self) -> Site:
        return self.place.site

    @cached_property
    def vectors(self) -> Float[Array, "prompts d"]:
        """Each prompt's activation, or its mean over the edited tokens."""
        return self._pooled(self.place.own)

    @cached_property
    def sources(self) -> Float[Array, "prompts d"]:
        return self._pooled(self.place.twin) if self.place.twin else self.means

    @cached_property
    def tokens(self) -> Float[Array, "tokens d"]:
        """Every edited activation of the prompts and their twins."""
        sides = filter(None, (self.place.own, self.place.twin))
        rows = [self.place.picked(side, row) for side in sides for row in self.bound.answers.firsts]
        return bridge.to_jax(torch.cat(rows))

    @cached_property
    def half(self) -> Bool[np.ndarray, " prompts"]:
        """Two halves that are balanced by class, and keep each prompt with its twin."""
        families, classes = self.bound.task.families, self.bound.task.classes
        ranked = dict.fromkeys(family for _, family in sorted(zip(classes, families, strict=True)))
        return np.isin(families, list(ranked)[::2])

    @cached_property
    def means(self) -> Float[Array, "prompts d"]:
        """For each prompt, the site's mean on the other half of the prompts."""
        return other_half_means(self.vectors, jnp.asarray(self.half))

    def swap(self, read: AnyBases, write: AnyBases | None = None, *, to_mean: bool = False) -> Job:
        """Move each subspace to the source: an interchange, or an ablation with `to_mean`."""
        reads = bridge.to_torch(jnp.asarray(read))
        writes = reads if write is None else bridge.to_torch(jnp.asarray(write))
        return self.place.swap(reads, writes, self._source(to_mean))

    def whole(self, then: Bases | None = None) -> Job:
        """Replace the whole site by the source. Each subspace of `then` is a further edit."""
        return self.place.replace(
            self._source(False), None if then is None else bridge.to_torch(then)
        )

    def add(self, vectors: Float[ArrayLike, "edits prompts d"]) -> Job:
        return self.place.add(bridge.to_torch(jnp.asarray(vectors))[:, self.bound.owners])

    def take(self, prompts: Sequence[int]) -> Placed:
        """Some of the prompts, which must be in ascending order."""
        chosen = set(prompts)
        rows = [row for row, owner in enumerate(self.bound.owners) if owner in chosen]
        return replace(self, bound=self.bound.take(prompts), place=self.place.take(rows))

    @property
    def rows_in_memory(self) -> int:
        """How many prompts, times edits, may be kept at once for a backward pass."""
        model, columns = self.bound.model, self.place.columns
        rerun = sum(len(row) - min(at) for row, at in zip(self.bound.tokens, columns, strict=True))
        blocks = max(1, model.n_layers - self.site.block)
        return max(1, 2 * model.token_budget * len(self.bound) // (rerun * blocks))

    def gradients(self) -> Float[Array, "prompts d"]:
        """How each prompt's metric moves with a vector that is added here."""

        def of(some: Placed) -> Tensor:
            return shift_gradients(
                some.place,
                lambda job: some.bound.measure([job], gradients=True)[0],
                some.bound.owners,
            )

        count = len(self.bound)
        parts = (self.take(range(count)[part]) for part in chunks(count, self.rows_in_memory))
        return bridge.to_jax(torch.cat(list(map(of, parts))))

    def _source(self, to_mean: bool) -> Rows:
        if self.place.twin and not to_mean:
            return self.place.twin
        return self.bound.by_row(list(bridge.to_torch(self.means)[:, None]))

    def _pooled(self, rows: Rows) -> Float[Array, "prompts d"]:
        ends, firsts = self.bound.ends, self.bound.answers.firsts
        pooled = [self.place.picked(rows, row, ends[row]).mean(0) for row in firsts]
        return bridge.to_jax(torch.stack(pooled))


def place(
    bound: BoundTask,
    sites: Sequence[Site],
    positions: Sequence[Position],
    *,
    twins: bool = True,
    edits: bool = True,
) -> list[Placed]:
    """The task at each position of each site, from one pass of the prompts and one of the twins.

    The position "all" leaves out attention sinks. `edits` says that edits will follow.
    """
    columns = [bound.columns(position) for position in positions]
    streams = [Site.residual(site.block) for site in sites if "all" in positions]
    own = _read(bound, [*sites, *streams], columns, keep=edits)
    other = None
    if twins and bound.task.has_twins:
        other = _read(bound.twins, sites, [bound.twin_columns(p) for p in positions], keep=False)
    found = []
    for site in sites:
        for i, position in enumerate(positions):
            edited = columns[i]
            if position == "all":
                edited = list(map(not_sinks, own[Site.residual(site.block)][i]))
            here = Place(site, edited, own[site][i], other[site][i] if other else None)
            found.append(Placed(bound, position, here))
    return found


def _read(
    bound: BoundTask, sites: Sequence[Site], columns: Sequence[Sequence[Sequence[int]]], keep: bool
) -> dict[Site, list[Rows]]:
    """By site, then by position, then by row."""
    by_row = list(zip(*columns, strict=True))
    found = bound.runner.read(sites, [[c for at in row for c in at] for row in by_row], keep=keep)
    sizes = [list(map(len, row)) for row in by_row]
    return {
        site: list(zip(*map(Tensor.split, rows, sizes), strict=True))
        for site, rows in found.items()
    }


def effects(
    bound: BoundTask, jobs: Sequence[Job], title: str
) -> list[Float[np.ndarray, "prompts edits"]]:
    """How far each edit of each job lowers each prompt's metric."""
    return [
        bound.clean[:, None] - found.cpu().numpy() for found in bound.measure(jobs, title=title)
    ]


def behaviour(bound: BoundTask) -> Float[np.ndarray, " prompts"]:
    """What effects are shares of: the gap to the twins or, without twins, the metric itself."""
    return bound.clean - bound.corrupt if bound.task.has_twins else bound.clean


def shares(
    bound: BoundTask, lowered: Float[np.ndarray, "prompts edits"]
) -> Float[np.ndarray, " edits"]:
    """Each edit's share of the behaviour, as a ratio of means."""
    return lowered.mean(0) / (behaviour(bound).mean() or 1)
