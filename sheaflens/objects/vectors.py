"""Steering vectors, their sums, and ablations: what `generate` and `steer` apply."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import bridge
from core_jax.subspaces import directions
from frontend_torch import Edits, Model, Site
from sheaflens.errors import InputError, check_choice, check_kind
from sheaflens.objects.decomposition import Decomposition
from sheaflens.objects.origin import Origin
from sheaflens.objects.subspace import Subspace


class Additive(ABC):
    """What is added to a model: `v + w` steers with both, and `0.5 * v` half as hard."""

    __array_ufunc__ = None  # so that a NumPy number on the left defers to `__rmul__`

    @property
    @abstractmethod
    def parts(self) -> tuple[SteeringVector, ...]:
        """One vector for each site, in the order in which a pass reaches them."""

    @abstractmethod
    def __mul__(self, factor: float) -> Self: ...

    @property
    def layers(self) -> tuple[int, ...]:
        return tuple(part.layer for part in self.parts)

    def __rmul__(self, factor: float) -> Self:
        return self * factor

    def __truediv__(self, divisor: float) -> Self:
        return self * (1 / divisor)

    def __neg__(self) -> Self:
        return self * -1

    def __add__(self, other: Additive) -> Vector:
        check_kind("What is added to a vector", other, Additive, "another steering vector")
        return summed([*self.parts, *other.parts])

    def __radd__(self, other: Any) -> Additive:
        return self if isinstance(other, int) and other == 0 else self + other  # `sum` starts at 0

    def __sub__(self, other: Additive) -> Vector:
        return self + -other


@dataclass(frozen=True, eq=False)
class SteeringVector(Additive):
    """A vector to add at one site. Its length is |alpha| × `scale`.

    `steering_vector` and `load` make one, and `.vector` is the array that is added.
    """

    direction: Float[Array, " d"]  # of unit length
    alpha: float
    scale: float
    method: str
    origin: Origin
    seed: int = 0

    def __post_init__(self) -> None:
        vars(self).update(alpha=finite(self.alpha), scale=float(self.scale), seed=int(self.seed))
        if self.direction.shape != (self.origin.width,):
            raise InputError(
                f"The vector has shape {self.direction.shape}, not width {self.origin.width}."
            )
        if not 0 < np.linalg.norm(self.direction) * self.scale < math.inf:
            raise InputError("The vector is zero, inf or NaN, so it has no direction to steer in.")

    def __repr__(self) -> str:
        place = self.origin.place or f"layer={self.layer}"
        return (
            f"SteeringVector({self.method!r}, alpha={self.alpha:g}, {place}, d={self.origin.width})"
        )

    def __mul__(self, factor: float) -> Self:
        return self.with_alpha(self.alpha * finite(factor))

    @property
    def parts(self) -> tuple[SteeringVector, ...]:
        return (self,)

    @property
    def layer(self) -> int:
        return self.origin.layer

    @property
    def site(self) -> Site:
        return self.origin.site

    @property
    def vector(self) -> Float[Array, " d"]:
        return directions.with_length(self.direction, self.alpha * self.scale)

    def with_alpha(self, alpha: float) -> Self:
        """The same direction at the strength `alpha`. A negative one steers away."""
        return replace(self, alpha=alpha)

    def subspace(self, name: str | None = None) -> Subspace:
        """The direction as a `Subspace` called `name`, to test with `influence` or to ablate."""
        pushed = self.direction * math.copysign(1, self.alpha)
        return Subspace(pushed, self.site, name or self.method, origin=self.origin)

    def edits(self, n_prompts: int = 1) -> Edits:
        """The `random` method draws a fresh direction for each prompt."""
        rows = self.direction[None]
        if self.method == "random" and n_prompts > 1:
            key = jax.random.key(self.seed)
            rows = directions.random_directions(key, n_prompts, self.origin.width)
        vectors = directions.with_length(rows, self.alpha * self.scale)
        return Edits.shifts(bridge.to_torch(vectors)[None])


@dataclass(frozen=True, eq=False)
class VectorSum(Additive):
    """Vectors at several sites, which steer together. Adding vectors makes one."""

    vectors: tuple[SteeringVector, ...]

    def __mul__(self, factor: float) -> Self:
        return replace(self, vectors=tuple(part * factor for part in self.vectors))

    @property
    def parts(self) -> tuple[SteeringVector, ...]:
        return self.vectors

    @property
    def alpha(self) -> float:
        """The strength of the strongest part."""
        return max((part.alpha for part in self.vectors), key=abs)

    def with_alpha(self, alpha: float) -> Self:
        """The strongest part at the strength `alpha`, and the others in proportion."""
        if self.alpha == 0:
            return replace(self, vectors=tuple(part.with_alpha(alpha) for part in self.vectors))
        return self * (finite(alpha) / self.alpha)


Vector = SteeringVector | VectorSum


def summed(vectors: Iterable[SteeringVector]) -> Vector:
    """All the vectors as one. Those at one site become a single vector."""
    vectors = list(vectors)
    protocol = shared_protocol([vector.origin for vector in vectors])
    at: dict[Site, SteeringVector] = {}
    # Where an imported vector meets one of ours, ours says which model the sum is for.
    for vector in sorted(vectors, key=lambda v: (v.site.stage, v.origin.model is None)):
        vector = replace(vector, origin=replace(vector.origin, protocol=protocol))
        at[vector.site] = _added(at[vector.site], vector) if vector.site in at else vector
    return VectorSum(tuple(at.values())) if len(at) > 1 else at[vectors[0].site]


def shared_protocol(origins: list[Origin], asked: str | None = None) -> str:
    """The one protocol of these origins. An array that we did not read follows the others."""
    named = {origin.protocol for origin in origins if origin.model} | ({asked} if asked else set())
    if len(named) > 1:
        raise InputError(
            f"Steering made under the {' and '.join(sorted(named))} protocols cannot be mixed: "
            "use the protocol that each vector was made under."
        )
    return next(iter(named), origins[0].protocol if origins else "default")


def _added(one: SteeringVector, other: SteeringVector) -> SteeringVector:
    if one.origin.width != other.origin.width:
        raise InputError(
            f"Vectors of width {one.origin.width} and {other.origin.width} cannot be added: make "
            "both with one model."
        )
    total = one.vector + other.vector
    length = float(np.linalg.norm(total))
    direction = total / length if length else one.direction
    return replace(one, direction=direction, alpha=length / one.scale, method="sum")


def finite(alpha: Any) -> float:
    """A strength as a plain number, from any library's scalar."""
    try:
        if math.isfinite(alpha):
            return float(alpha)
    except TypeError:
        pass
    raise InputError(f"alpha must be a finite number, not {alpha!r:.40}.")


@dataclass(frozen=True, eq=False)
class Ablation:
    """The removal of a subspace from every token, to pass as `steering`.

    Args:
        dec: A `Subspace` or a `SteeringVector`, which is moved to its `center`, or to zero if it
            has none. Or a decomposition, whose protocol says what it is moved toward.
        subspace: For a decomposition, "h0" or "h1".

    Example:
        >>> generate(model, ["The keys"], Ablation(Subspace(weights, Site.mlp(8))))
    """

    dec: Decomposition | Subspace | SteeringVector
    subspace: Literal["h0", "h1"] | None = None

    def __post_init__(self) -> None:
        fix = "a Subspace or what decompose returns; wrap a bare fit as Subspace(fit.h1, site)"
        check_kind("What is ablated", self.dec, Decomposition | Subspace | SteeringVector, fix)
        if isinstance(self.dec, Decomposition):
            check_choice("subspace", str(self.subspace), ("h0", "h1"))
        elif self.subspace is not None:
            raise InputError(f"Only a decomposition has an {self.subspace}: give nothing more.")

    def placed(self, model: Model) -> tuple[Origin, Edits]:
        """Where it acts in this model, and the edit."""
        of = self.dec.subspace() if isinstance(self.dec, SteeringVector) else self.dec
        if isinstance(of, Decomposition):
            origin, basis = of.origin, getattr(of, str(self.subspace))
        else:
            origin, basis = subspace_origin(model, of), of.basis
        center = jnp.zeros(len(basis), jnp.float32) if of.center is None else of.center
        columns = bridge.to_torch(basis)[None]
        return origin, Edits.ablations(columns, columns, bridge.to_torch(center))


def subspace_origin(model: Model, subspace: Subspace) -> Origin:
    """What is known of a subspace, at the site that it has in this model."""
    here, known = Origin.at(subspace.site_in(model), subspace.width), subspace.origin
    if known is None or known.site == here.site:
        return known or here
    return replace(known, layer=here.layer, place=here.place, token_norm=None)
