"""A decomposition that knows its model, layer and protocol."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

import core_jax
from frontend_torch import Model, Pooling
from sheaflens.capture import capture
from sheaflens.errors import InputError
from sheaflens.origin import Origin
from sheaflens.settings import Settings


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Decomposition(core_jax.Decomposition):
    origin: Origin = field(metadata={"static": True})

    @property
    def layer(self) -> int:
        return self.origin.layer

    @property
    def model(self) -> str | None:
        return self.origin.model

    @property
    def center(self) -> Float[Array, " d"]:
        """What an ablation moves toward under this decomposition's protocol."""
        return self.mean if self.origin.rules.center else jnp.zeros_like(self.mean)

    @property
    def core(self) -> core_jax.Decomposition:
        """The arrays alone, so that one compiled kernel serves every layer and model."""
        names = (f.name for f in fields(core_jax.Decomposition))
        return core_jax.Decomposition(**{name: getattr(self, name) for name in names})


def decompose(
    model: Model,
    pairs: Sequence[Sequence[str]],
    layer: int | None = None,
    k: int | None = None,
    m: int | None = None,
    *,
    restriction: str = "pca",
    protocol: str = "default",
    pooling: Pooling = "mean",
    negatives: Sequence[Sequence[str]] | None = None,
    seed: int = 0,
) -> Decomposition:
    """Fit H⁰ and H¹ on all the pairs given, or on groups of two or more paraphrases.

    For N pairs, k defaults to min(128, 2N/3) and m to min(20, k/4). The contrastive map uses
    `negatives`, which default to the labelled non-paraphrases that `read_pairs` found.
    """
    settings = Settings(layer, k, m, restriction, protocol, pooling, seed=seed)
    if any(isinstance(group, str) or len(group) < 2 for group in pairs):
        raise InputError("Give a list of pairs, or of groups of two or more paraphrases.")
    k, m = settings.dimensions(sum(len(group) - 1 for group in pairs), model.width)
    layer = model.layer(layer)
    if negatives is None:
        negatives = getattr(pairs, "negatives", ())
    others = sides(negatives if restriction == "contrastive" else ())
    grouped = any(len(group) > 2 for group in pairs)
    lists = [[text for group in pairs for text in group]] if grouped else sides(pairs)
    (*x, c, d), origin = capture(model, [*lists, *others], [layer], protocol, pooling)[layer]
    differences, key = c - d if len(c) else None, jax.random.key(seed)
    if grouped:
        ids = jnp.array([i for i, group in enumerate(pairs) for _ in group])
        fitted = core_jax.fit_groups(x[0], ids, k, m, restriction, negatives=differences, key=key)
    else:
        fitted = core_jax.fit_sheaf(x[0], x[1], k, m, restriction, negatives=differences, key=key)
    return located(fitted, origin)


def sides(pairs: Sequence[Sequence[str]]) -> list[list[str]]:
    return [[pair[0] for pair in pairs], [pair[1] for pair in pairs]]


def located(fitted: core_jax.Decomposition, origin: Origin) -> Decomposition:
    check_rank(fitted)
    return Decomposition(**vars(fitted), origin=origin)


def check_rank(fitted: core_jax.Decomposition) -> None:
    if (rank := int(jax.device_get(fitted.rank).min())) < fitted.k:
        raise InputError(
            f"The paraphrases differ along only {rank} of the k = {fitted.k} directions, so H⁰ "
            "would be meaningless: remove repeated or identical pairs, or lower k."
        )
