"""A decomposition that knows its model, layer and protocol."""

from dataclasses import dataclass, field, fields
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from core_jax import SheafFit, scrambled_bases
from core_jax.sheaf.refits import on_axes
from frontend_torch.sites import Site
from sheaflens.errors import InputError, check_choice
from sheaflens.objects.origin import Origin
from sheaflens.objects.subspace import Subspace


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class Decomposition(SheafFit):
    """A `core_jax.SheafFit` of a model's activations, which can be used on that model.

    It keeps its texts' coordinates on the principal axes, so that it can be refitted on scrambled
    pairs without them. `core_jax.scrambled_bases` describes the last three fields.
    """

    origin: Origin = field(metadata={"static": True})
    scores: Float[Array, "n k"] | None = None
    groups: Int[Array, " n"] | None = None
    negative: Float[Array, "k k"] | None = None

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
    def core(self) -> SheafFit:
        """The arrays alone, so that one compiled kernel serves every layer and model."""
        return SheafFit(**{f.name: getattr(self, f.name) for f in fields(SheafFit)})

    def subspace(self, name: str) -> Subspace:
        """H⁰ for "h0" or H¹ for "h1", at this decomposition's layer."""
        check_choice("target", name, ("h0", "h1"))
        basis, site = self.h0 if name == "h0" else self.h1, Site.residual(self.layer)
        return Subspace(basis, site, name, center=self.center, origin=self.origin)

    def scrambled(
        self, key: PRNGKeyArray, count: int
    ) -> tuple[Float[Array, "count d m"], Float[Array, "count d m"]] | None:
        """H⁰ and H¹ of `count` refits on scrambled pairs, or None if the texts were not kept."""
        if self.scores is None:
            return None
        groups = None if self.groups is None else np.asarray(self.groups)
        return scrambled_bases(
            self.core, self.scores, key=key, count=count, groups=groups, negative=self.negative
        )


def located(
    fitted: SheafFit,
    origin: Origin,
    sides: tuple[Float[Array, "n d"], ...] | None = None,
    *,
    groups: Any = None,
    negatives: Float[Array, "others d"] | None = None,
) -> Decomposition:
    """A fit with its origin. `sides` are the fitted vectors: (a, b), or (x,) with `groups`."""
    check_rank(fitted)
    if sides is None:
        return Decomposition(**vars(fitted), origin=origin)
    negatives = negatives if fitted.restriction == "contrastive" else None
    _, _, scores, negative = on_axes(fitted.axes, fitted.mean, sides, negatives)
    ids = None if groups is None else jax.device_put(np.asarray(groups, np.int32))
    return Decomposition(
        **vars(fitted), origin=origin, scores=scores, groups=ids, negative=negative
    )


def check_rank(fitted: SheafFit) -> None:
    if (rank := int(jax.device_get(fitted.rank).min())) < fitted.k:
        raise InputError(
            f"The paraphrases differ along only {rank} of the k = {fitted.k} directions, so H⁰ "
            "would be meaningless: give more varied pairs, or lower k."
        )
