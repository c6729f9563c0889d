"""The split of a space into content (H⁰) and phrasing (H¹), and the one Laplacian behind it."""

from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from core_jax.numerics import kernel, noise_floor, over_leading_axes, signs, spread
from core_jax.sheaf.restrictions import laplacian, ridge_content

WHITENING = ("ridge", "whitened", "fisher", "learned")


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False, eq=False)
class SheafFit:
    """The spectrum of L = PᵀC_W P and its two ends. Every array may have leading batch axes.

    `h0` starts with the most stable direction and `h1` with the least. P is `axes @ transform`.
    """

    eigenvalues: Float[Array, "*batch k"]
    eigenvectors: Float[Array, "*batch k k"]
    h0: Float[Array, "*batch d m"]
    h1: Float[Array, "*batch d m"]
    axes: Float[Array, "*batch d k"]
    transform: Float[Array, "*batch k k"]
    within: Float[Array, "*batch k k"]  # C_W on the axes
    variances: Float[Array, "*batch k"]  # C_T on the axes
    mean: Float[Array, "*batch d"]
    coordinate_variances: Float[Array, "*batch d"]
    rank: Int[Array, " *batch"]  # below k, H⁰ holds directions that the data never varied
    restriction: str = field(metadata={"static": True})

    def __repr__(self) -> str:
        sizes = f"d={self.h0.shape[-2]}, k={self.k}, m={self.m}"
        return f"{type(self).__name__}({sizes}, restriction={self.restriction!r})"

    @property
    def k(self) -> int:
        return self.eigenvalues.shape[-1]

    @property
    def m(self) -> int:
        return self.h0.shape[-1]

    @property
    def gap(self) -> Float[Array, " *batch"]:
        """λ_max / λ_min."""
        return spread(self.eigenvalues)

    @property
    def variance_kept(self) -> Float[Array, " *batch"]:
        """The share of the fitted vectors' variance that lies in the span of P."""
        return self.variances.sum(-1) / self.coordinate_variances.sum(-1)

    @property
    def condition(self) -> Float[Array, " *batch"]:
        """The widest range of scales that the fit had to resolve."""
        within = jnp.diagonal(self.within, axis1=-2, axis2=-1)
        return jnp.stack([self.gap, spread(self.variances), spread(within)]).max(0)

    @property
    def content(self) -> Float[Array, "*batch k m"]:
        """H⁰ in the edge space: the bottom eigenvectors of L, or the ridge map's own."""
        vectors = self.eigenvectors
        if self.restriction == "ridge":
            solve = over_leading_axes(ridge_content, vectors.ndim - 2)
            vectors = solve(self.transform, self.within, self.variances)
        return vectors[..., : self.m]

    @kernel("center")
    def embed(
        self, x: Float[Array, "*batch n d"], *, center: bool = True
    ) -> Float[Array, "*batch n m"]:
        """H⁰ coordinates. Maps that whiten keep their own scale; the others use `h0`."""
        basis = self.h0
        if self.restriction in WHITENING:
            basis = self.axes @ (self.transform @ self.content)
        mean = self.mean if self.mean.ndim == 1 else self.mean[..., None, :]
        return (x - mean if center else x) @ basis

    @kernel()
    def restrict(self, x: Float[Array, "*batch n d"]) -> Float[Array, "*batch n k"]:
        """Pᵀx, the image in the edge space."""
        return x @ self.axes @ self.transform

    @kernel()
    def energy(
        self, a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]
    ) -> Float[Array, "*batch n"]:
        """The consistency energy ‖Pᵀ(a − b)‖² of each pair."""
        return (self.restrict(a - b) ** 2).sum(-1)

    @kernel()
    def h0_energy(
        self, a: Float[Array, "*batch n d"], b: Float[Array, "*batch n d"]
    ) -> Float[Array, "*batch n"]:
        """The part of that energy in H⁰."""
        return ((self.restrict(a - b) @ self.content) ** 2).sum(-1)

    def remapped(self, transform: Float[Array, "k k"], restriction: str) -> "SheafFit":
        """The same data and axes under another map. Not batched."""
        statistics = (self.within, self.variances, self.mean, self.coordinate_variances)
        return decompose(self.axes, transform, *statistics, m=self.m, restriction=restriction)


class Ends(NamedTuple):
    """A fit's solution on the principal axes."""

    eigenvalues: Float[Array, " k"]
    eigenvectors: Float[Array, "k k"]
    content: Float[Array, "k m"]
    h0: Float[Array, "k m"]
    h1: Float[Array, "k m"]


def solve_ends(
    transform: Float[Array, "k k"],
    within: Float[Array, "k k"],
    variances: Float[Array, " k"],
    m: int,
    restriction: str,
) -> Ends:
    """Form the Laplacian, and take the m directions at each end through the transform."""
    values, vectors = jnp.linalg.eigh(laplacian(transform, within, restriction))
    bottom = vectors = vectors * signs(vectors)
    if restriction == "ridge":
        bottom = ridge_content(transform, within, variances)
    # The axes are orthonormal, so the small factor can be orthonormalised before the pull-back.
    h0, h1 = (jnp.linalg.qr(transform @ end[:, :m])[0] for end in (bottom, vectors[:, ::-1]))
    return Ends(values, vectors, bottom[:, :m], h0, h1)


def decompose(
    axes: Float[Array, "d k"],
    transform: Float[Array, "k k"],
    within: Float[Array, "k k"],
    variances: Float[Array, " k"],
    mean: Float[Array, " d"],
    coordinate_variances: Float[Array, " d"],
    *,
    m: int,
    restriction: str,
) -> SheafFit:
    """Solve on the axes, and pull H⁰ and H¹ back to the vectors' own space."""
    values, vectors, _, *ends = solve_ends(transform, within, variances, m, restriction)
    pulled_back = axes @ jnp.hstack(ends)
    h0, h1 = jnp.split(pulled_back * signs(pulled_back), 2, axis=1)
    rank = jnp.minimum(*((v > noise_floor(v)).sum() for v in (values, variances)))
    return SheafFit(
        eigenvalues=values.clip(min=0),
        eigenvectors=vectors,
        h0=h0,
        h1=h1,
        axes=axes,
        transform=transform,
        within=within,
        variances=variances,
        mean=mean,
        coordinate_variances=coordinate_variances,
        rank=rank,
        restriction=restriction,
    )
