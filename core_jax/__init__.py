"""All the mathematics: arrays in, arrays out, jitted and batched."""

from core_jax.bootstraps import (
    bootstrap,
    bootstrap_crossed,
    bootstrap_mean,
    bootstrap_ratio,
    bootstrap_unpaired_ratio,
)
from core_jax.comparisons import auc, cohens_d, cohens_h, holm, mann_whitney, mcnemar, proportion
from core_jax.controls import Controls, draw_controls, random_subspaces, token_spectrum
from core_jax.decomposition import Decomposition
from core_jax.discrimination import discriminate, mismatched_energy
from core_jax.fit import fit_groups, fit_sheaf
from core_jax.intervals import Interval
from core_jax.lens.gromov import gromov_hausdorff
from core_jax.lens.transport import wasserstein
from core_jax.stability import disjoint_fits, overlap, refit_eigenvalues, spectrum_intervals
from core_jax.streaming import SheafFitter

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
    "refit_eigenvalues",
    "spectrum_intervals",
    "token_spectrum",
    "wasserstein",
]
