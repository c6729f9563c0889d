"""Word overlap: the baseline that needs no model."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse


def tfidf(counts: sparse.csr_array) -> sparse.csr_array:
    """Word counts, weighted by smoothed inverse document frequency, as rows of length one."""
    frequency = (counts > 0).sum(0)
    return unit_rows(counts * (1 + np.log((1 + counts.shape[0]) / (1 + frequency))))


def word_distances(
    counts: sparse.csr_array, partners: Int[np.ndarray, "partners n"]
) -> tuple[Float[np.ndarray, " n"], Float[np.ndarray, "partners n"]]:
    """1 − cosine of each pair and of its mismatches. Rows i and n + i are a pair."""
    rows, n = tfidf(counts), partners.shape[1]
    a, b = rows[:n], rows[n:]
    cosines = np.array([(a * b[others]).sum(1) for others in (np.arange(n), *partners)])
    distances = (1 - cosines).round(9).astype(np.float32)
    return distances[0], distances[1:]


def unit_rows(matrix: sparse.sparray) -> sparse.csr_array:
    norms = np.sqrt((matrix * matrix).sum(1))
    return sparse.csr_array(matrix * (1 / np.where(norms > 0, norms, 1))[:, None])
