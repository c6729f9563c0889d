"""How much probability a model gives to a set of answers."""

import jax
from jaxtyping import Array, ArrayLike, Bool, Float

from core_jax.numerics import kernel


@kernel()
def log_mass(
    log_probs: Float[ArrayLike, "n tokens"], chosen: Bool[ArrayLike, "n tokens"]
) -> Float[Array, " n"]:
    """log Σ p over each row's chosen tokens. Between two single tokens it differs as logits do."""
    return jax.nn.logsumexp(log_probs, axis=1, where=chosen)
