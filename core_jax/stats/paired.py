"""Compare two systems that were measured on the same cases."""

import numpy as np
from jaxtyping import ArrayLike, Float


def ratio_shares(x: Float[ArrayLike, " n"], y: Float[ArrayLike, " n"]) -> Float[np.ndarray, " n"]:
    """Each case's first-order share of mean(x) / mean(y). Their mean is that ratio."""
    x, y = np.asarray(x, np.float64), np.asarray(y, np.float64)
    ratio = x.mean() / y.mean()
    return ratio + (x - ratio * y) / y.mean()
