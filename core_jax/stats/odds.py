"""Naive Bayes weights. They are a few thousand numbers, so they are found on the host."""

import numpy as np
from jaxtyping import Float

SMOOTHING = 1.0


def log_odds(
    hits: Float[np.ndarray, " features"], n: int, other: Float[np.ndarray, " features"], m: int
) -> Float[np.ndarray, " features"]:
    """The log of how much more often each feature is in `n` texts than in `m` others.

    Both shares get the same prior, so a feature that neither side has weighs nothing.
    """
    prior = 2 * SMOOTHING / (n + m)
    return np.log((hits / max(n, 1) + prior) / (other / max(m, 1) + prior))
