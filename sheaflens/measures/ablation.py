"""Ablate subspaces and their controls at one site, and keep every text's effect."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array, Float, PRNGKeyArray

import bridge
import core_jax
import frontend_torch as ft
from core_jax.subspaces.controls import FAMILIES, TokenSpectrum, as_controls
from frontend_torch.effects import negligible_edit
from sheaflens.objects.subspace import Subspace

Bases = Float[Array, "count d m"]


@dataclass(frozen=True)
class Target:
    """A subspace to ablate.

    `refits` draws this many bases that the same method finds in scrambled data. `rivals` are given
    controls by family, which take the place of drawn ones.
    """

    subspace: Subspace
    refits: Callable[[int], Bases | None] | None = None
    rivals: Mapping[str, Bases] = field(default_factory=dict)


@dataclass(frozen=True)
class Family:
    """One kind of control. It has no effects if it could not be matched to its target."""

    effects: Float[np.ndarray, "texts controls"] | None
    energy_ratio: Float[np.ndarray, " controls"]
    overlap: Float[np.ndarray, " controls"]
    stopped: bool = False  # before all its controls had run, since they could change nothing

    def extended(self, more: "Family") -> "Family":
        names = ("effects", "energy_ratio", "overlap")
        effects, energy_ratio, overlap = (
            np.concatenate([getattr(self, name), getattr(more, name)], -1) for name in names
        )
        return Family(effects, energy_ratio, overlap)


@dataclass(frozen=True)
class Effects:
    """`floor` is the mean effect of an edit too small to matter: what rounding alone gives."""

    own: Float[np.ndarray, " texts"]
    families: Mapping[str, Family]
    floor: float


class Ablator:
    """Runs ablations on the texts of one stream. See `draw_controls` for `steady`."""

    def __init__(
        self, model: ft.Model, stream: ft.Stream, metric: ft.Metric, steady: bool = True
    ) -> None:
        self.model, self.stream, self.metric, self.steady = model, stream, metric, steady
        self._spectra: dict[bytes, TokenSpectrum] = {}

    def against_controls(
        self, targets: Sequence[Target], families: Sequence[str], count: int, key: PRNGKeyArray
    ) -> list[Effects]:
        """A family's draws do not depend on which other families or targets are asked for."""
        keys = dict(zip(FAMILIES, jax.random.split(key, len(FAMILIES)), strict=True))
        drawn = [self._controls(target, families, count, keys) for target in targets]
        edits: dict[object, ft.Edits] = {"floor": negligible_edit(self.stream, self.model.is_exact)}
        for i, (target, controls) in enumerate(zip(targets, drawn, strict=True)):
            u = target.subspace
            edits[i] = self._edits(u, u.basis[None], u.basis[None])
            for family, one in controls.items():
                if family != "variance_matched" or one.matched:
                    edits[self._owner(i, u, family)] = self._edits(u, one.read, one.write)
        moved = dict(zip(edits, self._run(list(edits.values())), strict=True))
        return [
            Effects(
                moved[i][:, 0],
                {
                    family: _family(moved.get(self._owner(i, target.subspace, family)), one)
                    for family, one in controls.items()
                },
                float(moved["floor"].mean()),
            )
            for i, (target, controls) in enumerate(zip(targets, drawn, strict=True))
        ]

    def against(self, subspace: Subspace, bases: Bases) -> Family:
        """The effects of other subspaces, ablated as this one is."""
        controls = as_controls(bases, subspace.basis, self.spectrum(subspace))
        return _family(self._run([self._edits(subspace, bases, bases)])[0], controls)

    def spectrum(self, subspace: Subspace) -> TokenSpectrum:
        center = self._center(subspace)
        if (key := np.asarray(center).tobytes()) not in self._spectra:
            tokens = bridge.to_jax(self.stream.kept_states())
            self._spectra[key] = core_jax.token_spectrum(tokens, center)
        return self._spectra[key]

    def _controls(
        self, target: Target, families: Sequence[str], count: int, keys: Mapping[str, PRNGKeyArray]
    ) -> dict[str, core_jax.Controls]:
        basis, spectrum = target.subspace.basis, self.spectrum(target.subspace)
        if target.rivals:
            return {
                name: as_controls(bases, basis, spectrum) for name, bases in target.rivals.items()
            }
        draw = partial(core_jax.draw_controls, count=count, steady=self.steady)
        return {name: draw(name, basis, spectrum, key=keys[name]) for name in families}

    def _center(self, subspace: Subspace) -> Float[Array, " d"]:
        if subspace.center is not None:
            return jnp.asarray(subspace.center)
        return bridge.to_jax(self.stream.mean)

    def _owner(self, number: int, subspace: Subspace, family: str) -> object:
        """Uniform subspaces of one rank and centre are the same for every target, and run once."""
        shared = (subspace.rank, np.asarray(self._center(subspace)).tobytes())
        return shared if family == "random" else (number, family)

    def _edits(self, subspace: Subspace, read: Bases, write: Bases) -> ft.Edits:
        return ft.Edits.ablations(*map(bridge.to_torch, (read, write, self._center(subspace))))

    def _run(self, parts: Sequence[ft.Edits]) -> list[Float[np.ndarray, "texts edits"]]:
        moved = ft.edit_effects(self.model, self.stream, ft.Edits.join(parts), effect=self.metric)
        return [part.numpy() for part in torch.split(moved.cpu(), list(map(len, parts)), 1)]


def _family(
    effects: Float[np.ndarray, "texts controls"] | None, controls: core_jax.Controls
) -> Family:
    return Family(effects, np.asarray(controls.energy_ratio), np.asarray(controls.overlap))
