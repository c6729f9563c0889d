"""Texts to pooled activations, as JAX arrays."""

from collections.abc import Sequence
from typing import NamedTuple

from jaxtyping import Array, Float

import bridge
from frontend_torch import Model, Pooling, capture_pooled, tokenize
from sheaflens.origin import Origin
from sheaflens.protocols import get_protocol


class Captured(NamedTuple):
    """One array for each list of texts, and where they were read."""

    arrays: list[Float[Array, "texts d"]]
    origin: Origin


def activations(
    model: Model,
    texts: Sequence[str],
    layer: int | None = None,
    *,
    protocol: str = "default",
    pooling: Pooling = "mean",
) -> Float[Array, "texts d"]:
    """One float32 vector a text: the residual stream after `layer` blocks, pooled over tokens."""
    layer = model.layer(layer)
    return capture(model, [texts], [layer], protocol, pooling)[layer].arrays[0]


def capture(
    model: Model,
    lists: Sequence[Sequence[str]],
    layers: Sequence[int],
    protocol: str,
    pooling: Pooling,
) -> dict[int, Captured]:
    """Read several lists of texts at several layers in one pass. A repeated text is read once."""
    rules = get_protocol(protocol)
    encoded = [
        tokenize(model, texts, add_bos=rules.add_bos) if len(texts) or i == 0 else []
        for i, texts in enumerate(lists)
    ]
    distinct = list(dict.fromkeys(row for rows in encoded for row in rows))
    place = {row: i for i, row in enumerate(distinct)}
    pooled = capture_pooled(model, distinct, layers, pooling=pooling, skip_sinks=rules.skip_sinks)
    return {
        layer: Captured(
            [bridge.to_jax(read.vectors[[place[row] for row in rows]]) for rows in encoded],
            Origin.of(model, layer, protocol, pooling, read.token_norm),
        )
        for layer, read in pooled.items()
    }
