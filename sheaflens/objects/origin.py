"""Which model, site and protocol a decomposition or a vector belongs to."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from frontend_torch.sites import Site
from sheaflens.errors import InputError
from sheaflens.protocols import Protocol, get_protocol

if TYPE_CHECKING:
    from frontend_torch import Model

# Distances between two models' embeddings, as shares of their length. Rounding to bfloat16 moves
# them by about 0.002, and models that were trained apart lie about 1.4 from each other.
SAME_WEIGHTS = 0.01
RELATED_WEIGHTS = 0.7


@dataclass(frozen=True)
class Origin:
    """A field is None where an imported or older file does not say.

    `place` names the site if it is not the residual stream at `layer`, and `width` is the site's.
    """

    layer: int
    width: int
    model: str | None = None
    model_type: str | None = None
    n_layers: int | None = None
    fingerprint: tuple[float, ...] | None = None
    protocol: str = "default"
    pooling: str = "mean"
    token_norm: float | None = None
    place: str | None = None
    vocabulary: int | None = field(default=None, compare=False)
    weights: str | None = field(default=None, compare=False)

    @classmethod
    def at(cls, site: Site, width: int, **known: Any) -> Origin:
        """The origin of an array that no model is known for."""
        place = None if site.kind == "residual" else str(site)
        return cls(site.block, width, place=place, **known)

    @classmethod
    def of(
        cls, model: Model, layer: int | Site, protocol: str, pooling: str, token_norm: float
    ) -> Origin:
        """The origin of what was read from this model, at a layer or any other site."""
        from frontend_torch import as_site, site_width
        from frontend_torch.loading.marks import weights_mark

        site = as_site(model, layer)
        return cls.at(
            site,
            site_width(model, site),
            model=model.name,
            model_type=model.config.model_type,
            n_layers=model.n_layers,
            fingerprint=model.fingerprint,
            protocol=protocol,
            pooling=pooling,
            token_norm=token_norm,
            vocabulary=model.config.vocab_size,
            weights=weights_mark(model),
        )

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Origin:
        fingerprint = fields["fingerprint"]
        return cls(**{**fields, "fingerprint": fingerprint and tuple(fingerprint)})

    @property
    def rules(self) -> Protocol:
        return get_protocol(self.protocol)

    @property
    def site(self) -> Site:
        return Site.parse(self.place) if self.place else Site.residual(self.layer)

    def check(self, model: Model, what: str) -> tuple[str, ...]:
        """Refuse a model of another shape or of unrelated weights. A fine-tune is accepted.

        Args:
            model: The model that is about to be used.
            what: The thing's name in messages, such as "vector".

        Returns:
            A note for the result if the weights are not the very ones that it was made with.
        """
        from frontend_torch import as_site, site_width
        from frontend_torch.loading.marks import weights_mark

        if self.n_layers not in (None, model.n_layers):
            fault = f"is for {self.n_layers} layers, but {model.name} has {model.n_layers}"
        elif self.model_type not in (None, model.config.model_type):
            fault = f"is for a {self.model_type} model, not a {model.config.model_type} model"
        elif self.width != (width := site_width(model, as_site(model, self.site))):
            fault = f"has width {self.width}, but {model.name} has width {width}"
        elif (distance := self._distance(model)) > RELATED_WEIGHTS:
            fault = f"was made with {self.model}, whose weights differ wholly from {model.name}'s"
        elif distance > SAME_WEIGHTS or (self.weights and self.weights != weights_mark(model)):
            return (
                f"The {what} was made with other weights ({self.model}): {model.name} is a "
                "fine-tune of them, or a copy at another precision.",
            )
        else:
            return ()
        raise InputError(f"This {what} {fault}: make it again with this model.")

    def _distance(self, model: Model) -> float:
        """Added tokens move the rows that a fingerprint samples, so then it says nothing."""
        if not self.fingerprint or self.vocabulary not in (None, model.config.vocab_size):
            return 0.0
        if len(self.fingerprint) != len(model.fingerprint):
            return math.inf
        return math.dist(self.fingerprint, model.fingerprint) / (math.hypot(*self.fingerprint) or 1)
