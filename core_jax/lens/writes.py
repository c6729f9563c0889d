"""What heads and MLPs write to the residual stream, in coordinates that keep its lengths."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from core_jax.numerics import kernel, over_leading_axes

Chosen = Int[Array, " chosen"]


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Writes:
    """Every head that a circuit could choose, and the MLPs, which all circuits share."""

    heads: Float[Array, "*rows heads head_dim"]
    mlps: Float[Array, "*rows mlps d"]
    bases: Float[Array, "heads d head_dim"]  # orthonormal: from a head's coordinates to the stream

    @kernel()
    def joined(self, chosen: Chosen) -> Float[Array, "*rows width"]:
        """The chosen heads and then the MLPs, side by side."""
        parts = (self.heads[..., chosen, :], self.mlps)
        return jnp.concatenate([jax.lax.collapse(part, part.ndim - 2) for part in parts], -1)

    @kernel()
    def summed(self, chosen: Chosen) -> Float[Array, "*rows d"]:
        heads = jnp.einsum("...hk,hdk->...d", self.heads[..., chosen, :], self.bases[chosen])
        return heads + self.mlps.sum(-2)

    def separate(self, chosen: Chosen) -> list[Float[Array, "*rows _"]]:
        return [*jnp.unstack(self.heads[..., chosen, :], axis=-2), *jnp.unstack(self.mlps, axis=-2)]


@kernel()
def isometric(
    z: Float[Array, "n places heads head_dim"],
    w_o: Float[Array, "places heads head_dim d"],
    mlps: Float[Array, "n mlps d"],
) -> Writes:
    """With W_Oᵀ = QR, the write z·W_O has the coordinates z·Rᵀ in the orthonormal basis Q.

    Raw z changes under W_V → W_V·A, W_O → A⁻¹·W_O, which leaves the model as it was. These
    coordinates only rotate. Head h of place s gets the index s · heads + h.
    """
    q, r = over_leading_axes(jnp.linalg.qr, 2)(w_o.mT)
    heads = jnp.einsum("nshk,shjk->nshj", z, r)
    return Writes(jax.lax.collapse(heads, 1, 3), mlps, jax.lax.collapse(q, 0, 2))


@kernel()
def pulled_back(writes: Writes, gradients: Float[Array, "n passes places_and_mlps d"]) -> Writes:
    """Gradients in the stream, at each attention place and then each MLP, in the writes' bases."""
    places = gradients.shape[2] - writes.mlps.shape[1]
    total, d, head_dim = writes.bases.shape
    bases = writes.bases.reshape(places, total // max(places, 1), d, head_dim)
    heads = jnp.einsum("npsd,shdk->npshk", gradients[:, :, :places], bases)
    return Writes(jax.lax.collapse(heads, 2, 4), gradients[:, :, places:], writes.bases)
