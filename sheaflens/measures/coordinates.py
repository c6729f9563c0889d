"""The target and the control of the coordinate test, which the paper's released code ran."""

from core_jax.subspaces.controls import coordinate_test
from frontend_torch import Stream
from sheaflens.measures.findings import Findings
from sheaflens.measures.influence import Target, spectrum_of
from sheaflens.measures.pairs import Vectors
from sheaflens.objects.decomposition import Decomposition

COORDINATES = 64


def coordinate_targets(
    findings: Findings, prefix: str, fitted: Vectors, dec: Decomposition, stream: Stream
) -> dict[str, Target]:
    """Also records how much more variance the target holds than its control."""
    count = findings.settings["coordinates"] = min(COORDINATES, findings.model.width // 4)
    basis, control, mismatch = coordinate_test(*fitted, spectrum_of(stream, dec.center), count)
    findings.add(f"{prefix}.coordinates.variance_ratio", mismatch, null=1)
    return {"coordinates": Target(basis, {"next_coordinates": control})}
