"""A decomposition that knows its model, layer and protocol."""

from dataclasses import dataclass, field, fields

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

import core_jax
from sheaflens.errors import InputError
from sheaflens.objects.origin import Origin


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


def located(fitted: core_jax.Decomposition, origin: Origin) -> Decomposition:
    check_rank(fitted)
    return Decomposition(**vars(fitted), origin=origin)


def check_rank(fitted: core_jax.Decomposition) -> None:
    if (rank := int(jax.device_get(fitted.rank).min())) < fitted.k:
        raise InputError(
            f"The paraphrases differ along only {rank} of the k = {fitted.k} directions, so H⁰ "
            "would be meaningless: remove repeated or identical pairs, or lower k."
        )
