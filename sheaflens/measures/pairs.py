"""The activations of a split of pairs."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
from jaxtyping import Array, Float

import core_jax
from frontend_torch import Model
from sheaflens.measures.splits import PairSplit
from sheaflens.objects.decomposition import Decomposition, located
from sheaflens.objects.origin import Origin
from sheaflens.running.activations import capture
from sheaflens.running.fitting import sides
from sheaflens.settings import Settings

Vectors = tuple[Float[Array, "pairs d"], Float[Array, "pairs d"]]


@dataclass(frozen=True)
class PairVectors:
    """A split at one layer. Parts that were not read have no rows."""

    fitted: Vectors
    held_out: Vectors
    held_out_negatives: Vectors
    negatives: Float[Array, "others d"] | None  # differences, for the contrastive map
    split: PairSplit | None = field(default=None, kw_only=True)  # None: no sentence is shared

    def solve(self, k: int, m: int, restriction: str, seed: int) -> core_jax.SheafFit:
        key, (a, b) = jax.random.key(seed), self.fitted
        return core_jax.fit_sheaf(a, b, k, m, restriction, negatives=self.negatives, key=key)


@dataclass(frozen=True)
class ModelVectors(PairVectors):
    origin: Origin

    def fit(self, k: int, m: int, restriction: str, seed: int) -> Decomposition:
        return self.located(self.solve(k, m, restriction, seed))

    def located(self, fitted: core_jax.SheafFit) -> Decomposition:
        """A fit of these pairs, as one that can be used on the model."""
        return located(fitted, self.origin, self.fitted, negatives=self.negatives)


def read_split(
    model: Model, split: PairSplit, layers: Sequence[int], settings: Settings, *, held_out: bool
) -> dict[int, ModelVectors]:
    """Read the fitted pairs, and the held-out ones if asked, at every layer in one pass."""
    tested = (split.held_out, split.held_out_negatives) if held_out else ([], [])
    lists = [
        side for part in (split.fitted, *tested, split.fitted_negatives) for side in sides(part)
    ]
    captured = capture(model, lists, layers, settings.protocol, settings.pooling)
    return {
        layer: ModelVectors((a, b), (c, d), (e, f), g - h if len(g) else None, origin, split=split)
        for layer, ((a, b, c, d, e, f, g, h), origin) in captured.items()
    }
