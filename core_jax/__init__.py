"""All the mathematics: arrays in, arrays out, jitted and batched."""

from core_jax.lens.gromov import gromov_hausdorff
from core_jax.lens.transport import wasserstein
from core_jax.sheaf.decomposition import Decomposition
from core_jax.sheaf.discrimination import discriminate, mismatched_energy
from core_jax.sheaf.fit import fit_groups, fit_sheaf
from core_jax.sheaf.stability import disjoint_fits, refit_eigenvalues, spectrum_intervals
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

__all__ = [
    "Controls",
    "Decomposition",
    "Interval",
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
    "spectrum_intervals",
    "token_spectrum",
    "wasserstein",
]
