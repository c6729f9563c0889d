"""Texts to pooled activations, as JAX arrays."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Array, Float

import bridge
from frontend_torch import Model, Pooled, Pooling, Tokens, capture_pooled, tokenize
from frontend_torch.loading.digest import digest
from sheaflens.objects.origin import Origin
from sheaflens.protocols import get_protocol
from sheaflens.running import cache
from sheaflens.version import VERSION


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
    # Sorting makes the batches, and so the rounding and the cache key, ignore the texts' order.
    distinct = sorted({row for rows in encoded for row in rows})
    place = {row: i for i, row in enumerate(distinct)}
    pooled = _pooled(model, distinct, layers, pooling, rules.skip_sinks)
    return {
        layer: Captured(
            [bridge.to_jax(read.vectors[[place[row] for row in rows]]) for rows in encoded],
            Origin.of(model, layer, protocol, pooling, read.token_norm),
        )
        for layer, read in sorted(pooled.items())
    }


def _pooled(
    model: Model,
    tokens: Sequence[Tokens],
    layers: Sequence[int],
    pooling: Pooling,
    skip_sinks: bool,
) -> dict[int, Pooled]:
    """Read the layers that the active cache lacks. Token ids stand for texts and tokenizer."""
    store = cache.active.get()
    if store is None or (weights := digest(model)) is None:
        return capture_pooled(model, tokens, layers, pooling=pooling, skip_sinks=skip_sinks)
    facts = (weights, VERSION, model.token_budget, pooling, skip_sinks, tokens)
    key = hashlib.sha256(repr(facts).encode()).hexdigest()[:32]
    found = {}
    for layer in layers:
        if entry := store.get(f"{key}-{layer}"):
            found[layer] = Pooled(
                torch.tensor(entry["vectors"], device=model.device), entry["token_norm"].item()
            )
    if missing := [layer for layer in layers if layer not in found]:
        found |= capture_pooled(model, tokens, missing, pooling=pooling, skip_sinks=skip_sinks)
    for layer in missing:
        vectors, norm = found[layer].vectors.cpu().numpy(), np.array(found[layer].token_norm)
        store.put(f"{key}-{layer}", {"vectors": vectors, "token_norm": norm})
    return found
