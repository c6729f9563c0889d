"""Which model, layer and protocol a decomposition or a vector belongs to."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sheaflens.errors import InputError
from sheaflens.protocols import Protocol, get_protocol

if TYPE_CHECKING:
    from frontend_torch import Model

# Rounding to bfloat16 moves weights by about 0.2%.
SAME_WEIGHTS = 0.01


@dataclass(frozen=True)
class Origin:
    """A field is None where an imported file does not say."""

    layer: int
    width: int
    model: str | None = None
    model_type: str | None = None
    n_layers: int | None = None
    fingerprint: tuple[float, ...] | None = None
    protocol: str = "default"
    pooling: str = "mean"
    token_norm: float | None = None

    @classmethod
    def of(cls, model: Model, layer: int, protocol: str, pooling: str, token_norm: float) -> Origin:
        identity = (model.name, model.config.model_type, model.n_layers, model.fingerprint)
        return cls(layer, model.width, *identity, protocol, pooling, token_norm)

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Origin:
        fingerprint = fields["fingerprint"]
        return cls(**{**fields, "fingerprint": fingerprint and tuple(fingerprint)})

    @property
    def rules(self) -> Protocol:
        return get_protocol(self.protocol)

    def check(self, model: Model, what: str) -> None:
        """Refuse another model. The same weights under another name or precision are accepted."""
        if self.width != model.width:
            fault = f"has width {self.width}, but {model.name} has width {model.width}"
        elif self.n_layers not in (None, model.n_layers):
            fault = f"is for {self.n_layers} layers, but {model.name} has {model.n_layers}"
        elif self.model_type not in (None, model.config.model_type):
            fault = f"is for a {self.model_type} model, not a {model.config.model_type} model"
        elif self.fingerprint and not _close(self.fingerprint, model.fingerprint):
            fault = f"was made with {self.model}, whose weights differ from those of {model.name}"
        else:
            model.layer(self.layer)
            return
        raise InputError(f"This {what} {fault}: make it again with this model.")


def _close(a: tuple[float, ...], b: tuple[float, ...]) -> bool:
    return len(a) == len(b) and math.dist(a, b) <= SAME_WEIGHTS * math.hypot(*a)
