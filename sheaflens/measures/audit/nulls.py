"""The edits that an audited direction must beat."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from core_jax.subspaces.bases import overlap
from core_jax.subspaces.controls import TokenSpectrum, draw_controls, token_spectrum
from core_jax.subspaces.interchange import shaped_subspaces
from frontend_torch import Job, Site
from sheaflens.running.tasks.placing import Bases, Placed

NEAR = 0.5  # a draw that overlaps the direction by more is no edit elsewhere
SAME = 0.9


class Null(NamedTuple):
    """A null's draws, as edits. `near` is the share of them that are nearly the direction."""

    words: str
    read: Bases
    write: Bases
    near: float = 0.0

    def job(self, placed: Placed, draws: slice | np.ndarray = slice(None)) -> Job:
        return placed.swap(np.asarray(self.read)[draws], np.asarray(self.write)[draws])


@dataclass(frozen=True, eq=False)
class Candidate:
    """A basis at a site, with the nulls that have been drawn for it, by their names in figures."""

    name: str
    site: Site
    basis: Float[Array, "d m"]
    nulls: Mapping[str, Null] = field(default_factory=dict)


def refit_null(basis: Float[Array, "d m"], refits: Bases) -> dict[str, Null]:
    near = float(np.mean(np.asarray(overlap(refits, basis)) > NEAR))
    return {"shuffled": Null("refits on shuffled labels", refits, refits, near)}


def spectrum_of(placed: Placed) -> TokenSpectrum:
    return token_spectrum(placed.tokens, jnp.asarray(np.asarray(placed.tokens).mean(0)))


def matched_nulls(
    basis: Float[Array, "d m"], spectrum: TokenSpectrum, count: int, key: PRNGKeyArray
) -> dict[str, Null]:
    """Random mixtures of the activations, directions that hold as much variance, and random pushes.

    A fit to meaningless labels is such a mixture, and the other two alone let it pass too often.
    A null is left out if its draws can only be near copies of the direction, as when that is the
    site's main axis.
    """
    mixture_key, variance_key, norm_key = jax.random.split(key, 3)
    nulls = {}
    mixed = shaped_subspaces(spectrum, mixture_key, count, basis.shape[1])
    if np.median(shared := np.asarray(overlap(mixed, basis))) <= SAME:
        near = float(np.mean(shared > NEAR))
        nulls["mixtures"] = Null("random mixtures of the activations", mixed, mixed, near)
    alike = draw_controls(
        "variance_matched", basis, spectrum, key=variance_key, count=count, steady=True
    )
    if alike.matched and np.quantile(np.asarray(alike.overlap), 0.9) <= NEAR:
        words = "directions that hold as much variance"
        nulls["variance_matched"] = Null(words, alike.read, alike.write)
    pushes = draw_controls("norm_matched", basis, spectrum, key=norm_key, count=count)
    nulls["norm_matched"] = Null("random pushes of the same size", pushes.read, pushes.write)
    return nulls
