"""The closed-form fits in NumPy and SciPy, torch and scikit-learn, as peers and as references."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import torch
from sklearn.decomposition import PCA

from bench.harness import BY_HAND
from core_jax.sheaf.restrictions import CCA_RIDGE, CONTRASTIVE_RIDGE, RIDGE, SHRINKAGE


class Fit(NamedTuple):
    eigenvalues: Any
    h0: Any
    h1: Any
    axes: Any
    transform: Any = None

    @property
    def map(self) -> Any:
        return self.axes if self.transform is None else self.axes @ self.transform


def paraphrase_like(
    pairs: int, d: int, seed: int, spread: float = 1
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs with an offset and a power-law spectrum, as pooled activations have."""
    rng = np.random.default_rng(seed)
    scales = rng.permutation(10 * np.arange(1, d + 1, dtype=np.float32) ** -0.5)
    noise = spread * scales * rng.uniform(0.2, 0.6, d).astype(np.float32)
    shared, a, b = (rng.standard_normal((pairs, d), np.float32) for _ in range(3))
    shared *= scales
    shared += rng.standard_normal(d, np.float32)
    for side in (a, b):
        side *= noise
        side += shared
    return a, b


def svd_axes(x: np.ndarray, k: int) -> np.ndarray:
    return scipy.linalg.svd(x, full_matrices=False, check_finite=False)[2][:k].T


def covariance_axes(x: np.ndarray, k: int) -> np.ndarray:
    d = x.shape[1]
    return scipy.linalg.eigh(x.T @ x, subset_by_index=(d - k, d - 1), check_finite=False)[1]


def gram_axes(x: np.ndarray, k: int) -> np.ndarray:
    values, vectors = np.linalg.eigh(x @ x.T)
    return x.T @ (vectors[:, -k:] / np.sqrt(values[-k:]))


def sklearn_axes(x: np.ndarray, k: int) -> np.ndarray:
    """Its exact solver. The randomised one that it picks by default misses H⁰ altogether."""
    solver = "covariance_eigh" if len(x) >= x.shape[1] else "full"
    return PCA(k, svd_solver=solver).fit(x).components_.T


def numpy_fit(
    axes_of: Callable[[np.ndarray, int], np.ndarray],
    a: np.ndarray,
    b: np.ndarray,
    k: int,
    m: int,
    restriction: str = "pca",
) -> Fit:
    x = np.concatenate([a, b])
    x -= x.mean(0)
    axes, n = axes_of(x, k), len(a)
    delta = (a - b) @ axes
    within = delta.T @ delta / n
    if restriction == "pca":
        values, vectors = np.linalg.eigh(within)
        return Fit(values, axes @ vectors[:, :m], axes @ vectors[:, -m:], axes)
    z = x @ axes
    if restriction == "ridge":
        transform = np.diag((z.var(0) + RIDGE * z.var(0).mean()) ** -0.5)
    elif restriction in ("whitened", "fisher"):
        transform = np.diag(z.var(0) ** -0.5)
        within = _ridge(within, SHRINKAGE * (restriction == "whitened"))
    else:
        if restriction == "cca":
            za, zb = z[:n] - z[:n].mean(0), z[n:] - z[n:].mean(0)
            cross = za.T @ zb
            matrix = cross @ np.linalg.solve(_ridge(zb.T @ zb, CCA_RIDGE), cross.T)
            metric = _ridge(za.T @ za, CCA_RIDGE)
        else:
            matrix, metric = 2 * z.T @ z - within, _ridge(within, CONTRASTIVE_RIDGE)
        inverse = np.linalg.inv(np.linalg.cholesky(metric))  # staying in NumPy's thread pool
        transform = inverse.T @ np.linalg.eigh(inverse @ matrix @ inverse.T)[1]
        transform /= np.linalg.norm(transform, axis=0)
    values, vectors = np.linalg.eigh(transform.T @ within @ transform)
    bottom = vectors
    if restriction == "ridge":
        noise = within / 2 + RIDGE * z.var(0).mean() * np.eye(k, dtype=z.dtype)
        bottom = np.linalg.eigh(transform @ noise @ transform)[1]
    h0, h1 = (np.linalg.qr(axes @ (transform @ v))[0] for v in (bottom[:, :m], vectors[:, -m:]))
    return Fit(values, h0, h1, axes, transform)


def torch_fit(route: str, a: torch.Tensor, b: torch.Tensor, k: int, m: int) -> Fit:
    x = torch.cat([a, b])
    x -= x.mean(0)
    if route == "svd":
        axes = torch.linalg.svd(x.T, full_matrices=False).U[:, :k]
    elif route == "covariance":
        axes = torch.linalg.eigh(x.T @ x).eigenvectors[:, -k:]
    else:
        values, vectors = torch.linalg.eigh(x @ x.T)
        axes = x.T @ (vectors[:, -k:] / values[-k:].sqrt())
    delta = (a - b) @ axes
    values, vectors = torch.linalg.eigh(delta.T @ delta / len(a))
    return Fit(values, axes @ vectors[:, :m], axes @ vectors[:, -m:], axes)


def numpy_routes(pairs: int, d: int) -> dict[str, Callable[[np.ndarray, int], np.ndarray]]:
    """The routes that stand a chance at this shape. The Gram route is ours, written by hand."""
    routes = {"scikit-learn PCA": sklearn_axes}
    if pairs < 2 * d:
        routes["SciPy SVD"] = svd_axes
    if d <= max(1024, 4 * pairs):
        routes["SciPy covariance"] = covariance_axes
    if 2 * pairs < d:
        routes["NumPy, our Gram route"] = gram_axes
    return routes


def kind_of(route: str) -> str:
    return BY_HAND if "our" in route.split() else "library"


def error_against_float64(
    a: np.ndarray, b: np.ndarray, k: int, m: int, restriction: str = "pca"
) -> Callable[[Any], float]:
    """The larger of sin θ for H⁰ and for H¹."""
    route = svd_axes if len(a) < 2 * a.shape[1] else covariance_axes
    truth = numpy_fit(route, a.astype(float), b.astype(float), k, m, restriction)
    return partial(sine_between, truth)


def sine_between(truth: Any, fit: Any) -> float:
    bases = [np.asarray(u.cpu() if torch.is_tensor(u) else u, float) for u in (fit.h0, fit.h1)]
    angles = map(scipy.linalg.subspace_angles, bases, (truth.h0, truth.h1))
    return max(np.sin(angle[0]) for angle in angles)


def tensors(*arrays: np.ndarray) -> list[torch.Tensor]:
    return [
        torch.as_tensor(x, device="cuda" if torch.cuda.is_available() else "cpu") for x in arrays
    ]


def _ridge(matrix: np.ndarray, share: float) -> np.ndarray:
    return matrix + share * np.trace(matrix) / len(matrix) * np.eye(len(matrix), dtype=matrix.dtype)
