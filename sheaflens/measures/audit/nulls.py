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
    """Directions that hold as much variance, and pushes as long in random directions.

    Only a direction's near copies hold as much variance as the site's main axis. Random mixtures
    of the activations then stand in, unless the site varies along nothing else.
    """
    variance_key, norm_key = jax.random.split(key)
    pushes = draw_controls("norm_matched", basis, spectrum, key=norm_key, count=count)
    nulls = {"norm_matched": Null("random pushes of the same size", pushes.read, pushes.write)}
    alike = draw_controls("variance_matched", basis, spectrum, key=variance_key, count=count)
    words, bases = "directions that hold as much variance", alike.read
    if not alike.matched or np.quantile(np.asarray(alike.overlap), 0.9) > NEAR:
        words = "random mixtures of the activations"
        bases = shaped_subspaces(spectrum, variance_key, count, basis.shape[1])
    if not np.median(np.asarray(overlap(bases, basis))) <= SAME:
        return nulls
    return {"variance_matched": Null(words, bases, bases), **nulls}
