"""Steering vectors and ablations: what `generate` and `steer` apply."""

import math
from collections.abc import Sequence, Sized
from dataclasses import dataclass, replace
from typing import Literal, cast

import jax
import numpy as np
from jaxtyping import Array, Float

import bridge
from core_jax.sheaf.directions import DIRECTED, steering_direction
from core_jax.subspaces import directions
from frontend_torch import Edits, Model, Pooling
from sheaflens.errors import InputError, check_choice, check_kind
from sheaflens.objects.decomposition import Decomposition
from sheaflens.objects.origin import Origin
from sheaflens.running.activations import capture

METHODS = (*DIRECTED, "random")
# A direction this much shorter than the activations is rounding, not a difference of style.
NEGLIGIBLE = 1e-5


@dataclass(frozen=True, eq=False)
class SteeringVector:
    """A vector to add at its layer. Its length is |alpha| × `scale`."""

    direction: Float[Array, " d"]  # of unit length
    alpha: float
    scale: float
    method: str
    origin: Origin
    seed: int = 0

    def __post_init__(self) -> None:
        if not math.isfinite(self.alpha):
            raise InputError(f"alpha must be a finite number, not {self.alpha}.")
        if self.direction.shape != (self.origin.width,):
            raise InputError(
                f"The vector has shape {self.direction.shape}, not width {self.origin.width}."
            )
        if not 0 < np.linalg.norm(self.direction) * self.scale < math.inf:
            raise InputError("The vector is zero, inf or NaN, so it has no direction to steer in.")

    def __repr__(self) -> str:
        place = f"layer={self.layer}, d={self.origin.width}"
        return f"SteeringVector({self.method!r}, alpha={self.alpha:g}, {place})"

    @property
    def layer(self) -> int:
        return self.origin.layer

    @property
    def vector(self) -> Float[Array, " d"]:
        return directions.with_length(self.direction, self.alpha * self.scale)

    def with_alpha(self, alpha: float) -> "SteeringVector":
        return replace(self, alpha=alpha)

    def edits(self, n_prompts: int = 1) -> Edits:
        """The `random` method draws a fresh direction for each prompt."""
        rows = self.direction[None]
        if self.method == "random" and n_prompts > 1:
            rows = _random(self.seed, n_prompts, self.origin.width)
        vectors = directions.with_length(rows, self.alpha * self.scale)
        return Edits.shifts(bridge.to_torch(vectors)[None])


@dataclass(frozen=True, eq=False)
class Ablation:
    """The removal of H⁰ or H¹ from every token."""

    dec: Decomposition
    subspace: Literal["h0", "h1"]

    def __post_init__(self) -> None:
        check_choice("subspace", self.subspace, ("h0", "h1"))

    @property
    def origin(self) -> Origin:
        return self.dec.origin

    def edits(self, n_prompts: int = 1) -> Edits:
        basis = bridge.to_torch(getattr(self.dec, self.subspace))[None]
        return Edits.ablations(basis, basis, bridge.to_torch(self.dec.center))


@dataclass(frozen=True, eq=False)
class Style:
    """Δ between two styles at one layer, and the length that α multiplies."""

    delta: Float[Array, " d"]
    scale: float

    def vector(self, dec: Decomposition, method: str, alpha: float, seed: int) -> SteeringVector:
        check_choice("method", method, METHODS)
        if method == "random":
            direction = _random(seed, 1, dec.origin.width)[0]
        else:
            direction = steering_direction(method, dec.core, self.delta)
            if np.linalg.norm(direction) <= NEGLIGIBLE * self.scale:
                raise InputError(
                    f"The {method} vector is zero: give target and source texts that differ."
                )
        unit = directions.with_length(direction, 1.0)
        return SteeringVector(unit, alpha, self.scale, method, dec.origin, seed)


def steering_vector(
    model: Model,
    dec: Decomposition,
    *,
    target: Sequence[str],
    source: Sequence[str],
    method: str = "h0_removed",
    alpha: float = 0.3,
    prompts: Sequence[str] = (),
    seed: int = 0,
) -> SteeringVector:
    """A vector from the `source` texts' style toward the `target` texts', at the layer of `dec`.

    Its length is α × the median token norm (under the paper's protocol, the mean pooled norm),
    measured on `prompts` if given and otherwise on the target and source texts.
    """
    check_choice("method", method, METHODS)
    check_kind("dec", dec, Decomposition, "what decompose returns, which sets the layer")
    check_kind("source", source, Sized, "texts, such as styles.source_texts")
    if method == "mean_of_differences" and len(target) != len(source):
        raise InputError("mean_of_differences needs as many target as source texts: use caa.")
    return read_style(model, dec.origin, target, source, prompts).vector(dec, method, alpha, seed)


def read_style(
    model: Model,
    origin: Origin,
    target: Sequence[str],
    source: Sequence[str],
    prompts: Sequence[str] = (),
) -> Style:
    origin.check(model, "decomposition")
    if not (len(target) and len(source)):
        raise InputError("Give at least one target text and one source text.")

    def read(*lists: Sequence[str]) -> tuple[list[Float[Array, "texts d"]], float]:
        pooling = cast(Pooling, origin.pooling)
        arrays, here = capture(model, lists, [origin.layer], origin.protocol, pooling)[origin.layer]
        if origin.rules.pooled_length:
            return arrays, float(directions.mean_norm(jax.numpy.concatenate(arrays)))
        return arrays, cast(float, here.token_norm)

    arrays, scale = read(target, source)
    return Style(directions.mean_difference(*arrays), read(prompts)[1] if len(prompts) else scale)


def _random(seed: int, count: int, width: int) -> Float[Array, "count d"]:
    return directions.random_directions(jax.random.key(seed), count, width)
