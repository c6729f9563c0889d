"""All the mathematics: arrays in, arrays out, jitted and batched."""

from core_jax.lens.gromov import gromov_hausdorff
from core_jax.lens.wasserstein import wasserstein
from core_jax.sheaf.decomposition import SheafFit
from core_jax.sheaf.discrimination import discriminate, mismatched_energy
from core_jax.sheaf.fit import fit_groups, fit_sheaf
from core_jax.sheaf.refits import scrambled_bases
from core_jax.sheaf.spectrum import refit_eigenvalues, spectrum_intervals
from core_jax.sheaf.stability import disjoint_fits
from core_jax.sheaf.streaming import SheafFitter
from core_jax.stats.bootstraps import (
    bootstrap,
    bootstrap_crossed,
    bootstrap_mean,
    bootstrap_ratio,
    bootstrap_unpaired_ratio,
)
from core_jax.stats.comparisons import (
    auc,
    cohens_d,
    cohens_h,
    holm,
    mann_whitney,
    mcnemar,
    proportion,
)
from core_jax.stats.intervals import Interval
from core_jax.stats.ranks import corrected_p, rank_p
from core_jax.subspaces.bases import overlap
from core_jax.subspaces.controls import Controls, draw_controls, random_subspaces, token_spectrum

# The manual's name for what a fit returns. `sheaflens.Decomposition` is one that knows its model.
Decomposition = SheafFit

__all__ = [
    "Controls",
    "Decomposition",
    "Interval",
    "SheafFit",
    "SheafFitter",
    "auc",
    "bootstrap",
    "bootstrap_crossed",
    "bootstrap_mean",
    "bootstrap_ratio",
    "bootstrap_unpaired_ratio",
    "cohens_d",
    "cohens_h",
    "corrected_p",
    "discriminate",
    "disjoint_fits",
    "draw_controls",
    "fit_groups",
    "fit_sheaf",
    "gromov_hausdorff",
    "holm",
    "mann_whitney",
    "mcnemar",
    "mismatched_energy",
    "overlap",
    "proportion",
    "random_subspaces",
    "rank_p",
    "refit_eigenvalues",
    "scrambled_bases",
    "spectrum_intervals",
    "token_spectrum",
    "wasserstein",
]
