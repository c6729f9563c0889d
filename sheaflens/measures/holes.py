"""Holes in clouds of activations against Gaussian nulls, and the Laplacian's kernel."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import core_jax
from core_jax.topology import nulls
from core_jax.topology.matching import check_kernel
from core_jax.topology.persistence import persistence_of_each, rips_persistence
from frontend_torch.progress import progress
from sheaflens.errors import InputError
from sheaflens.measures.findings import Findings

Clouds = Mapping[int, Float[Array, "points k"]]  # by layer

KERNEL_K = 128


def cloud_of(x: Float[Array, "points d"], k: int, layer: int) -> Float[Array, "points k"]:
    try:
        return nulls.principal_cloud(x, k)
    except ValueError as error:
        raise InputError(f"Layer {layer}: {error}") from None


def measure_holes(
    findings: Findings, clouds: Clouds, levels: Sequence[int], draws: int, key: PRNGKeyArray
) -> None:
    """One diagram gives both the grid and the persistence: with identity maps, dim H¹ = k · b₁."""
    points, k = next(iter(clouds.values())).shape
    isotropic_key, matched_key = jax.random.split(key)
    isotropic = persistence_of_each(
        nulls.isotropic_clouds(isotropic_key, (draws, points, k)), levels
    )
    chance = k * np.array([draw.betti for draw in isotropic])
    for level, column in zip(levels, chance.T, strict=True):
        findings.add(f"topology.isotropic.p{level}.nonzero", core_jax.proportion(column > 0))
    findings.details["diagrams"] = diagrams = {}
    nonzero = 0
    for layer in progress(list(clouds), "Drawing null clouds"):
        name, seen = f"topology.layer{layer}", rips_persistence(clouds[layer], levels)
        drawn = nulls.matched_clouds(jax.random.fold_in(matched_key, layer), clouds[layer], draws)
        matched = persistence_of_each(drawn, levels)
        expected = k * np.mean([draw.betti for draw in matched], axis=0)
        for i, level in enumerate(levels):
            findings.add(f"{name}.p{level}.h1", k * seen.betti[i], null=chance[:, i].mean())
            findings.add(f"{name}.p{level}.matched_h1", expected[i])
        findings.add(f"{name}.persistence", seen.total)
        for family, null in (("isotropic", isotropic), ("matched", matched)):
            ratio = nulls.ratio_to_null(seen.total, [draw.total for draw in null])
            findings.add(f"{name}.persistence.{family}", ratio, null=1)
        diagrams[layer] = {"seen": seen.bars, "matched": matched[0].bars}
        nonzero += int(np.count_nonzero(seen.betti))
    findings.add("topology.grid.nonzero", nonzero, null=len(clouds) * (chance > 0).mean(0).sum())


def measure_kernel(
    findings: Findings, a: Float[Array, "pairs d"], b: Float[Array, "pairs d"], layer: int
) -> None:
    n = len(a) // 3
    k = min(KERNEL_K, 4 * n - 1, a.shape[1])
    findings.settings.update(kernel_layer=layer, kernel_pairs=n, kernel_k=k)
    for name, value in check_kernel(a, b, k)._asdict().items():
        findings.add(f"topology.kernel.{name}", value)
