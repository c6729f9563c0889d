"""Holes: in Gaussian clouds with the covariance of real layers, and in real clouds with a ring."""

from collections.abc import Iterator

import jax
import numpy as np

import sheaflens as sl
from bench.calibration import Rate, Trial
from sheaflens.measures.holes import cloud_of, find_holes

POOL, POINTS, K, DRAWS = 200, 40, 8, 39
RADII = (1.0, 2.0, 4.0)  # in units of the cloud's root mean square radius


def rates(trial: Trial) -> Iterator[Rate]:
    rng, depth = np.random.default_rng(trial.seed), trial.model.n_layers
    texts = list(dict.fromkeys(a for a, _ in sl.read_pairs(trial.pairs)))[:POOL]
    layers = sorted({depth // 3, 2 * depth // 3})
    read = {n: np.asarray(sl.activations(trial.model, texts, n)) for n in layers}
    read = {n: x - x.mean(0) for n, x in read.items()}

    def answer(points: dict[int, np.ndarray]) -> sl.Answer:
        clouds = {n: cloud_of(np.float32(x), K, n) for n, x in points.items()}
        key = jax.random.key(rng.integers(2**31))
        return find_holes(clouds, [], DRAWS, key).part().answers["topology"]

    def gaussian() -> sl.Answer:
        weights = rng.normal(size=(POINTS, len(texts)))  # shared, as the layers' sentences are
        return answer({n: weights @ x for n, x in read.items()})

    def with_ring(radius: float) -> sl.Answer:
        rows, angles = rng.permutation(len(texts))[:POINTS], rng.uniform(0, 2 * np.pi, POINTS)
        points = {n: x[rows] for n, x in read.items()}
        x = points[layers[-1]]
        plane = np.linalg.qr(rng.normal(size=(x.shape[1], 2)))[0]
        size = radius * np.sqrt((x * x).sum(1).mean())
        x += size * np.c_[np.cos(angles), np.sin(angles)] @ plane.T
        return answer(points)

    case = f"Gaussian clouds at {len(layers)} layers"
    yield Rate.of("topology", case, (gaussian() for _ in range(trial.count)), null=True)
    for radius in RADII:
        found = (with_ring(radius) for _ in range(max(1, trial.count // 4)))
        yield Rate.of("topology", f"a ring of {radius:g} radii at one layer", found, null=False)
