"""Directions that a user brings: one, one for each layer, or many features."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Float

from frontend_torch import Model, Site, site_width
from sheaflens.errors import InputError, check_choice
from sheaflens.objects.subspace import Subspace

ROWS = ("features", "subspace", "layers", "blocks")


class Dictionary(NamedTuple):
    """Many unit directions at one site, each to be tested alone."""

    site: Site
    directions: Float[np.ndarray, "features d"]
    names: Sequence[str]
    zeros: int  # how many were left out


@dataclass(frozen=True, eq=False)
class Directions:
    """Arrays by their site, or under None if their file gives none. `read_directions` makes one.

    A `persona` file has a row for each layer, but its last is taken after the final norm.
    """

    name: str
    arrays: Mapping[Site | None, Float[np.ndarray, "..."]] = field(repr=False)
    rows: str | None = None
    features: Sequence[int] | None = None
    persona: bool = False

    def __post_init__(self) -> None:
        if self.rows is not None:
            check_choice("kind of rows", self.rows, ROWS)

    @classmethod
    def of(cls, item: Any, name: str | None = None) -> Directions:
        """From a Subspace, steering vectors, a list of directions, or an array."""
        if isinstance(item, Directions):
            return item
        parts = item if isinstance(item, list | tuple) else getattr(item, "parts", [item])
        if not (parts and all(isinstance(p, Subspace) or hasattr(p, "subspace") for p in parts)):
            array = (
                item.detach().cpu().double().numpy()
                if hasattr(item, "detach")
                else np.asarray(item)
            )
            if array.dtype.kind not in "fiu":
                raise InputError(
                    f"The direction cannot be a {type(item).__name__}: give a Subspace, an array, "
                    "a file, or mean_difference, probe or das."
                )
            return cls(name or "the direction", {None: array})
        found = [part if isinstance(part, Subspace) else Subspace(part) for part in parts]
        by_site = {one.site: np.asarray(one.basis).T for one in found}
        name = name or (found[0].name if len(found) == 1 else "the directions")
        if len(by_site) == len(found):
            return cls(name, by_site, "subspace")  # type: ignore[arg-type]
        if len(by_site) > 1 or {one.basis.shape for one in found} != {(found[0].width, 1)}:
            raise InputError("Give directions of one site, or one subspace for each site.")
        return cls(name, {found[0].site: np.stack([one.basis[:, 0] for one in found])}, "features")

    @property
    def sha256(self) -> str:
        hashed = hashlib.sha256()
        for array in self.arrays.values():
            hashed.update(np.ascontiguousarray(array).data)
        return hashed.hexdigest()

    def at(
        self, model: Model, sites: Sequence[Site], *, every: bool
    ) -> list[Subspace] | Dictionary:
        """A subspace for each of the sites, or many features at one.

        With no `sites`, the file's own are used. With `every`, sites that it lacks are passed over.
        """
        arrays, rows = self._by_site(model, sites)
        lacking = [site for site in sites if site not in arrays]
        chosen = [site for site in sites or arrays if site in arrays]
        if not chosen or (lacking and not every):
            own = ", ".join(site.words for site in list(arrays)[:4]) + ", …" * (len(arrays) > 4)
            why = " Its last row is after the final norm." * (self.persona and rows == "layers")
            raise InputError(f"{self.name} is for {own}, not {lacking[0].words}: use its own.{why}")
        if rows == "features":
            if len(chosen) > 1:
                raise InputError(f"{self.name} holds many features: give one layer (--layer).")
            return self._features(model, chosen[0], arrays[chosen[0]])
        if self.features is not None:
            raise InputError(
                f"{self.name} holds no features to choose from: leave that option out."
            )
        if len(chosen) > 1:  # a difference at the embedding is often exactly zero
            chosen = [site for site in chosen if arrays[site].any()] or chosen
        found = [Subspace(arrays[site].T, site, self.name) for site in chosen]
        return [Subspace(one.basis, one.site_in(model), self.name) for one in found]

    def _by_site(self, model: Model, sites: Sequence[Site]) -> tuple[dict[Site, np.ndarray], str]:
        """Each site's directions, as rows, and what the rows of the file are."""
        if None not in self.arrays:
            return {
                s: np.atleast_2d(a) for s, a in self.arrays.items() if s
            }, self.rows or "subspace"
        array = np.atleast_2d(self.arrays[None].squeeze())
        if array.ndim > 2 or array.size == 0:
            raise InputError(
                f"{self.name} has shape {array.shape}: give (d,), (d, m) or (rows, d)."
            )
        width = site_width(model, sites[0]) if sites else model.width
        rows = self.rows or self._guess(model, array, width)
        if array.shape[1] != width and len(array) == width:
            array = array.T
        if not sites and not (
            self.rows in ("layers", "blocks") or (rows == "layers" and self.persona)
        ):
            raise InputError(f"{self.name} does not say its layer: give layer (--layer) or site.")
        if rows not in ("layers", "blocks"):
            return dict.fromkeys(sites, array), rows
        kind, first = sites[0] if sites else Site.residual(0), int(rows == "blocks")
        if len(array) != model.n_layers + 1 - first:
            raise InputError(
                f"{self.name} has {len(array)} rows, but {model.name} has "
                f"{model.n_layers + 1 - first} {rows}: give directions for this model."
            )
        array = array[:-1] if self.persona and rows == "layers" else array
        start = first if kind.kind == "residual" else 0
        return {
            Site(kind.kind, start + i, kind.index): row[None] for i, row in enumerate(array)
        }, rows

    def _guess(
        self, model: Model, array: np.ndarray, width: int
    ) -> Literal["features", "subspace", "layers"]:
        if self.features is not None:
            return "features"
        if len(array) == 1 or array.shape[1] != width:
            if len(array) > 1 and len(array) != width:
                raise InputError(
                    f"{self.name} has shape {array.shape}, but in {model.name} the site has width "
                    f"{width}: give a direction for this model and site."
                )
            return "subspace"
        if len(array) in (width, model.n_layers):
            raise InputError(
                f"The {len(array)} rows of {self.name} can be read in several ways: say which with "
                "rows (--rows) features, subspace, or blocks if row i is the output of block i."
            )
        return "layers" if len(array) == model.n_layers + 1 else "features"

    def _features(self, model: Model, site: Site, array: np.ndarray) -> list[Subspace] | Dictionary:
        numbers = np.arange(len(array)) if self.features is None else np.unique(self.features)
        if not (
            numbers.size
            and numbers.dtype.kind in "iu"
            and 0 <= numbers[0] <= numbers[-1] < len(array)
        ):
            raise InputError(f"{self.name} has features 0 to {len(array) - 1}: choose among those.")
        site = Subspace(np.ones(array.shape[1]), site, self.name).site_in(model)
        if len(numbers) == 1:
            return [Subspace(array[numbers[0]], site, f"feature {numbers[0]} of {self.name}")]
        array = array if self.features is None else array[numbers]
        sizes = np.maximum(array.max(1), -array.min(1))
        if not np.isfinite(sizes).all() or not sizes.any():
            why = "is all zero" if not sizes.any() else "holds inf or NaN"
            raise InputError(f"{self.name} {why}: correct the array.")
        scaled = (array[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32, copy=False)
        scaled /= np.sqrt(np.einsum("fd,fd->f", scaled, scaled))[:, None]
        names = [f"feature {number}" for number in numbers[sizes > 0]]
        return Dictionary(site, scaled, names, len(numbers) - len(names))
