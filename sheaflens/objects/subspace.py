"""An orthonormal basis at a site, whoever found it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import frontend_torch as ft
from core_jax.subspaces.bases import orthonormal
from sheaflens.errors import InputError
from sheaflens.objects.origin import Origin


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Subspace:
    """A direction or a subspace at one site of a model.

    Args:
        array: a vector (d,) or columns (d, m), of any scale, from NumPy, torch or JAX. Only their
            span is kept, and a single vector keeps its sign. A `SteeringVector` also serves.
        site: a `Site`, or a layer of the residual stream. A `SteeringVector` brings its own.
        name: what results call it.
        center: the point (d,) that an ablation moves toward. By default it is the mean
            activation of the texts on which the subspace is tested.
        origin: the model and protocol that it was found with, if sheaflens found it.

    Example:
        >>> u = Subspace(classifier.coef_[0], Site.residual(8), name="tense")
        >>> influence(model, u, texts).answers["influence.tense"].outcome
    """

    basis: Float[Array, "d m"]
    site: ft.Site
    name: str
    center: Float[Array, " d"] | None
    origin: Origin | None

    def __init__(
        self,
        array: Any,
        site: ft.Site | int | None = None,
        name: str = "subspace",
        *,
        center: Any = None,
        origin: Origin | None = None,
    ) -> None:
        if hasattr(array, "subspace") and hasattr(array, "direction"):
            own = array.subspace()
            array, site, origin = own.basis, own.site if site is None else site, own.origin
        if site is None or not isinstance(name, str) or not name.strip():
            raise InputError("A subspace needs a site, such as Site.residual(8), and a name.")
        columns = _on_host(array, name)
        if columns.ndim == 1 or (columns.ndim == 2 and len(columns) == 1):
            columns = columns.reshape(-1, 1)
        if columns.ndim != 2 or not 0 < columns.shape[1] <= len(columns):
            raise InputError(
                f"{name} has shape {columns.shape}: give a vector (d,) or columns (d, m), and "
                "transpose an array whose directions are its rows."
            )
        try:
            basis = jnp.asarray(orthonormal(columns), jnp.float32)
        except ValueError as error:
            raise InputError(f"{name} gives no basis, since {error}: correct the array.") from None
        if center is not None:
            center = jnp.asarray(_on_host(center, "center"), jnp.float32)
            if center.shape != (len(basis),) or not np.isfinite(center).all():
                raise InputError(f"The center of {name} must be {len(basis)} finite numbers.")
        site = site if isinstance(site, ft.Site) else ft.Site.residual(site)
        vars(self).update(basis=basis, site=site, name=name, center=center, origin=origin)

    def __repr__(self) -> str:
        return f"Subspace({self.name!r}, {self.site!r}, d={self.width}, m={self.rank})"

    @property
    def width(self) -> int:
        return self.basis.shape[0]

    @property
    def rank(self) -> int:
        return self.basis.shape[1]

    def site_in(self, model: ft.Model) -> ft.Site:
        """Its site, checked against the model. At a head, the stream's width means its write."""
        site, width = self.site, ft.site_width(model, self.site)
        if site.kind == "head" and self.width == model.width != width:
            return ft.Site("head_write", site.block, site.index)
        if self.width != width:
            raise InputError(
                f"{self.name} has width {self.width}, but in {model.name} {site.words} has width "
                f"{width}: give a direction for this model and site."
            )
        return site


def _on_host(array: Any, name: str) -> Float[np.ndarray, "..."]:
    if hasattr(array, "detach"):  # a torch tensor, of any precision and on any device
        array = array.detach().cpu().double()
        return array.numpy()
    try:
        return np.asarray(array, np.float64)
    except (TypeError, ValueError):
        kind = type(array).__name__
        raise InputError(f"{name} cannot be a {kind}: give an array, such as fit.h1.") from None
