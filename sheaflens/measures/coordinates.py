"""The coordinate test, which the paper's released code ran: raw coordinates against the next."""

from jaxtyping import Array, Float

from core_jax.subspaces.controls import coordinate_test
from sheaflens.measures.ablation import Target
from sheaflens.objects.decomposition import Decomposition
from sheaflens.objects.subspace import Subspace
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part

COORDINATES = 64


def coordinate_target(
    dec: Decomposition, a: Float[Array, "pairs d"], b: Float[Array, "pairs d"], *, profile: bool
) -> tuple[Target, Part]:
    """The target with its one control, and how much more variance the target holds."""
    count = min(COORDINATES, a.shape[1] // 4)
    basis, control, mismatch = coordinate_test(a, b, count)
    subspace = Subspace(basis, dec.layer, "coordinates", center=dec.center)
    prefix = f"influence.layer{dec.layer}" if profile else "influence"
    figures = {f"{prefix}.coordinates.variance_ratio": Figure.of(mismatch, 1)}
    target = Target(subspace, rivals={"next_coordinates": control[None]})
    return target, Part(figures, settings={"coordinates": count, "controls": 1})
