"""Plant a weak effect by scrambling only some of the cases."""

import numpy as np


def partly_scrambled(rng: np.random.Generator, n: int, kept: float) -> np.ndarray:
    """An order of n cases in which the share `kept` stay where they are."""
    order, moved = np.arange(n), rng.permutation(n)[round(kept * n) :]
    order[moved] = rng.permutation(order[moved])
    return order
