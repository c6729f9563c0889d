"""Read paraphrases, and fit a decomposition."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

import core_jax
from frontend_torch import Model, Pooling
from sheaflens.errors import InputError
from sheaflens.objects.decomposition import Decomposition, located
from sheaflens.running.activations import capture
from sheaflens.settings import Settings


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
