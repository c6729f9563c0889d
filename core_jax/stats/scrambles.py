"""Draws for permutation tests. They are made on the host, so every device gets the same ones."""

import jax
import numpy as np
from jaxtyping import Float, Int, PRNGKeyArray

SIGN_FLIPS = 99


def scrambles(key: PRNGKeyArray, count: int, n: int, part: int = 0) -> Int[np.ndarray, "draws n"]:
    """The true order of n cases, and then `count` random ones.

    They are uniform, fixed points and all, which makes a rank among them an exact test. `part`
    numbers independent streams of one key. Asking for more keeps the first ones the same.
    """
    orders = np.tile(np.arange(n, dtype=np.int32), (1 + count, 1))
    orders[1:] = _generator(key, part).random((count, n)).argsort(1)
    return orders


def sign_flips(
    gains: Float[np.ndarray, "*tests n"], clusters: Int[np.ndarray, " n"], key: PRNGKeyArray
) -> Float[np.ndarray, "*tests draws"]:
    """The mean gain of one method over another, and then with the two swapped at random.

    All the cases of a cluster are swapped together.
    """
    ids = np.unique(clusters, return_inverse=True)[1]
    signs = np.ones((1 + SIGN_FLIPS, len(ids)))
    signs[1:] = _generator(key, 0).choice([-1, 1], (SIGN_FLIPS, ids.max() + 1))[:, ids]
    # Gains that cancel must tie with zero, whichever order they were summed in.
    return np.round(gains @ signs.T / len(ids), 7)


def _generator(key: PRNGKeyArray, part: int) -> np.random.Generator:
    return np.random.default_rng([*np.asarray(jax.random.key_data(key)).tolist(), part])
