"""Texts to pooled activations, as JAX arrays."""

import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from jaxtyping import Array, Float

import bridge
from frontend_torch import Model, Pooled, Pooling, Site, Tokens, as_site, capture_pooled, tokenize
from frontend_torch.capture import Place
from frontend_torch.loading.digest import digest
from sheaflens.errors import InputError, check_choice
from sheaflens.objects.origin import Origin
from sheaflens.protocols import get_protocol
from sheaflens.running import cache
from sheaflens.version import VERSION

Position = Literal["all", "end"] | int | Sequence[int]


class Captured(NamedTuple):
    """One array for each list of texts, and where they were read."""

    arrays: list[Float[Array, "texts d"]]
    origin: Origin


def activations(
    model: Model,
    texts: Sequence[str],
    layer: Site | int | None = None,
    *,
    site: Site | None = None,
    position: Position = "all",
    protocol: str = "default",
    pooling: Pooling = "mean",
) -> Float[Array, "texts d"]:
    """Read one float32 vector for each text.

    Args:
        model: what `load_model` returns.
        texts: the texts to read.
        layer: the residual stream after this many blocks, or any `Site`. By default it is two
            thirds of the way up.
        site: another name for `layer`.
        position: "all" pools over the text's tokens. "end" reads the last token, and a number
            that token, counting the BOS as 0, or from the end if negative. A list gives each text
            its own number.
        protocol: "paper" pools attention sinks too, and adds no BOS.
        pooling: "mean" or "last".

    Returns:
        A JAX array of texts by the site's width.

    Example:
        >>> activations(model, ["The keys are"], Site.mlp(8), position="end").shape
        (1, 768)
    """
    if layer is not None and site is not None:
        raise InputError("Give a layer or a site, not both.")
    place, rules = as_site(model, site or layer), get_protocol(protocol)
    tokens = tokenize(model, texts, add_bos=rules.add_bos)
    columns = position_columns(tokens, position)
    skip_sinks = rules.skip_sinks and columns is None
    return bridge.to_jax(
        pooled(model, tokens, [place], pooling, skip_sinks, columns)[place].vectors
    )


def position_columns(tokens: Sequence[Tokens], position: Position) -> list[list[int]] | None:
    """Each text's token at `position`, or None for all of them."""
    if isinstance(position, str):
        check_choice("position", position, ("all", "end"))
        return None if position == "all" else [[len(row) - 1] for row in tokens]
    indices = np.asarray(position)
    if indices.dtype.kind not in "iu" or indices.shape not in ((), (len(tokens),)):
        raise InputError('A position is "all", "end", a whole number, or one for each text.')
    columns = []
    for number, (row, at) in enumerate(
        zip(tokens, np.broadcast_to(indices, len(tokens)), strict=True), 1
    ):
        if not -len(row) <= at < len(row):
            raise InputError(f"Text {number} has {len(row)} tokens, and so no position {at}.")
        columns.append([int(at) % len(row)])
    return columns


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
    everything = [row for rows in encoded for row in rows]
    ends = np.cumsum(list(map(len, encoded)))[:-1].tolist()
    found = pooled(model, everything, layers, pooling, rules.skip_sinks)
    return {
        layer: Captured(
            [bridge.to_jax(part) for part in found[layer].vectors.tensor_split(ends)],
            Origin.of(model, layer, protocol, pooling, found[layer].token_norm),
        )
        for layer in sorted(found)
    }


def pooled(
    model: Model,
    tokens: Sequence[Tokens],
    places: Sequence[Place],
    pooling: Pooling = "mean",
    skip_sinks: bool = True,
    columns: Sequence[Sequence[int]] | None = None,
) -> dict[Place, Pooled]:
    """`capture_pooled`, through the active cache. A repeated text is read once."""
    chosen = [()] * len(tokens) if columns is None else map(tuple, columns)
    asked = list(zip(tokens, chosen, strict=True))
    # Sorting makes the batches, and so the rounding and the cache key, ignore the texts' order.
    distinct = {row: i for i, row in enumerate(sorted(set(asked)))}
    rows, spans = zip(*distinct, strict=True)

    def read(places: Sequence[Place]) -> dict[Place, Pooled]:
        options: Any = {"pooling": pooling, "skip_sinks": skip_sinks, "columns": columns and spans}
        return capture_pooled(model, rows, places, **options)

    found = _cached(model, [pooling, skip_sinks, rows, spans], places, read)
    order = [distinct[row] for row in asked]
    return {place: Pooled(one.vectors[order], one.token_norm) for place, one in found.items()}


def _cached(
    model: Model,
    request: list[Any],
    places: Sequence[Place],
    read: Callable[[Sequence[Place]], dict[Place, Pooled]],
) -> dict[Place, Pooled]:
    """Read the places that the active cache lacks. Token ids stand for texts and tokenizer."""
    store = cache.active.get()
    if store is None or (weights := digest(model)) is None:
        return read(places)
    facts = json.dumps([weights, VERSION, model.token_budget, request], default=int)
    stem = hashlib.sha256(facts.encode()).hexdigest()[:32]
    keys = {place: f"{stem}-{as_site(model, place)}" for place in places}
    found = {}
    for place, key in keys.items():
        if entry := store.get(key):
            vectors = torch.tensor(entry["vectors"], device=model.device)
            found[place] = Pooled(vectors, entry["token_norm"].item())
    if missing := [place for place in keys if place not in found]:
        found |= read(missing)
    for place in missing:
        stored, norm = found[place].vectors.cpu().numpy(), np.array(found[place].token_norm)
        store.put(keys[place], {"vectors": stored, "token_norm": norm})
    return found
