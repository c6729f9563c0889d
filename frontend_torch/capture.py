"""Read activations: any set of sites in one pass, pooled or token by token."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

import torch
from jaxtyping import Bool, Float
from torch import Tensor

from frontend_torch.model import Model
from frontend_torch.passes.batching import column_mask
from frontend_torch.passes.hooks import States, inference
from frontend_torch.passes.reading import read_batches
from frontend_torch.passes.taps import as_site, site_width
from frontend_torch.sites import Site
from frontend_torch.texts.tokens import Tokens, quote

Place = TypeVar("Place", bound=Site | int)  # a number is that layer of the residual stream
Pooling = Literal["mean", "last"]
Mask = Bool[Tensor, "rows time"]

SINK_FACTOR = 10.0


@dataclass(frozen=True)
class Pooled:
    """One float32 vector a text, and the median norm of the tokens that were pooled."""

    vectors: Float[Tensor, "texts width"]
    token_norm: float


@dataclass(frozen=True)
class Stream:
    """Every token's activations at one site, a tensor a text.

    `residual` is the stream that enters the site's block, and `kept` is False at its sinks.
    """

    site: Site
    tokens: Sequence[Tokens]
    states: Sequence[Float[Tensor, "time width"]]
    kept: Sequence[Bool[Tensor, " time"]]
    residual: Sequence[Float[Tensor, "time stream_width"]]

    @cached_property
    def columns(self) -> list[list[int]]:
        """Where each text's kept tokens are."""
        return [kept.nonzero()[:, 0].tolist() for kept in self.kept]

    @cached_property
    def mean(self) -> Float[Tensor, " width"]:
        """The mean over texts of each one's mean over its kept tokens."""
        pairs = zip(self.states, self.kept, strict=True)
        return torch.stack([states[kept].float().mean(0) for states, kept in pairs]).mean(0)

    def kept_states(self) -> Float[Tensor, "tokens width"]:
        return torch.cat(list(self.states))[torch.cat(list(self.kept))].float()


class _Read(NamedTuple):
    texts: list[int]
    states: States
    residual: States
    norms: Float[Tensor, "rows time"]
    kept: Mask


def capture_pooled(
    model: Model,
    tokens: Sequence[Tokens],
    places: Sequence[Place],
    *,
    pooling: Pooling = "mean",
    skip_sinks: bool = True,
    columns: Sequence[Sequence[int]] | None = None,
) -> dict[Place, Pooled]:
    """Pool each text at each place, over its `columns` if given. Token states are not kept."""
    if pooling not in ("mean", "last"):
        raise ValueError(f"Unknown pooling {pooling!r}: use mean or last.")
    widths = {place: site_width(model, as_site(model, place)) for place in places}
    like = torch.empty(0, dtype=torch.float32, device=model.device)
    vectors = {place: like.new_empty(len(tokens), width) for place, width in widths.items()}
    norms: dict[Place, list[Tensor]] = {place: [] for place in places}
    with inference(model):
        for place, read in _read(model, tokens, places, skip_sinks, columns):
            vectors[place][read.texts] = pool(read.states, read.kept, pooling).to(model.device)
            norms[place].append(read.norms[read.kept])
    return {p: Pooled(vectors[p], torch.cat(norms[p]).median().item()) for p in places}


def capture_streams(
    model: Model,
    tokens: Sequence[Tokens],
    places: Sequence[Place],
    *,
    skip_sinks: bool = True,
    columns: Sequence[Sequence[int]] | None = None,
) -> dict[Place, Stream]:
    """Keep every token's activations at each place. Only `columns`, if given, count as kept."""
    found: dict[Place, dict[int, list[Tensor]]] = {place: {} for place in places}
    with inference(model):
        for place, read in _read(model, tokens, places, skip_sinks, columns):
            for row, text in enumerate(read.texts):
                arrays = (read.states, read.kept, read.residual)
                found[place][text] = [array[row, : len(tokens[text])] for array in arrays]
    return {
        place: Stream(
            as_site(model, place), tokens, *zip(*map(rows.get, sorted(rows)), strict=True)
        )
        for place, rows in found.items()
    }


def pool(states: States, kept: Mask, pooling: Pooling = "mean") -> Float[Tensor, "rows width"]:
    if pooling == "last":
        kept = kept & (kept.cumsum(1) == kept.sum(1, keepdim=True))
    return (
        torch.where(kept[..., None], states, 0).sum(1, dtype=torch.float32) / kept.sum(1)[:, None]
    )


def without_sinks(norms: Float[Tensor, "rows time"], real: Mask) -> Mask:
    """Leave out each text's first token, and any token above 10× its median norm."""
    median = torch.where(real, norms, torch.nan).nanmedian(1, keepdim=True).values
    return real & (real.cumsum(1) > 1) & (norms <= SINK_FACTOR * median)


def token_norms(states: Float[Tensor, "*tokens width"]) -> Float[Tensor, " *tokens"]:
    return torch.linalg.vector_norm(states.float(), dim=-1)


def _read(
    model: Model,
    tokens: Sequence[Tokens],
    places: Sequence[Place],
    skip_sinks: bool,
    columns: Sequence[Sequence[int]] | None,
) -> Iterator[tuple[Place, _Read]]:
    """Sinks are those of the residual stream: a head's own norm varies widely in ordinary use."""
    sites = {place: as_site(model, place) for place in places}
    streams = {place: Site.residual(site.block) for place, site in sites.items()}
    # On a CPU, products are as fast at half the size, and their outputs need no fresh pages.
    budget = model.token_budget // (2 if model.device.type == "cpu" else 1)
    for batch in read_batches(model, tokens, [*sites.values(), *streams.values()], budget=budget):
        rows = [tokens[i] for i in batch.texts]
        time = range(max(map(len, rows)))
        real = torch.arange(len(time)) < torch.tensor(list(map(len, rows)))[:, None]
        chosen = real if columns is None else column_mask([columns[i] for i in batch.texts], time)
        for place in sorted(sites, key=lambda place: sites[place].stage):
            states, residual = batch.states[sites[place]], batch.states[streams[place]]
            norms, kept = token_norms(states), real.to(states.device)
            overflowed = (kept & ~norms.isfinite()).any(1)
            if skip_sinks:
                sizes = norms if residual is states else token_norms(residual).to(norms.device)
                kept = without_sinks(sizes, kept)
            kept = kept & chosen.to(kept.device)
            _check(model, rows, sites[place], overflowed, ~kept.any(1))
            yield place, _Read(batch.texts, states, residual, norms, kept)


def _check(
    model: Model,
    rows: Sequence[Tokens],
    site: Site,
    overflowed: Bool[Tensor, " rows"],
    empty: Bool[Tensor, " rows"],
) -> None:
    bad = overflowed | empty
    if not bad.any():
        return
    row = int(bad.int().argmax())
    text = quote(model.tokenizer.decode(rows[row]))
    if overflowed[row]:
        place = site.words[0].upper() + site.words[1:]
        raise ValueError(f"{place} is inf or NaN on the text {text}: use bfloat16 or float32.")
    raise ValueError(f"The text {text} has only attention sinks at {site.words}: lengthen it.")
