"""How steady H⁰ and H¹ are, and how much phrasing they hold, under each map and some rivals.

Two disjoint sets of pairs are fitted, and the second scores the first. The rivals of the ridge map
exist only here.
"""

import argparse
from collections import defaultdict

import numpy as np
import scipy.linalg

import sheaflens as sl
from bench.closed_forms import covariance_axes, gram_axes
from core_jax.sheaf.restrictions import RIDGE
from core_jax.stats.splits import clusters_of, first_of_each

K, M, SPLITS = 128, 20, 3


def subspaces(a: np.ndarray, b: np.ndarray) -> dict[str, np.ndarray]:
    """From the two sides on their principal axes."""
    delta, total, one = a - b, np.diag(np.r_[a, b].var(0)), np.eye(a.shape[1])
    noise, mean = delta.T @ delta / (2 * len(a)), total.diagonal().mean() * one
    directions = delta / np.linalg.norm(delta, axis=1, keepdims=True).clip(min=1e-30)
    even = directions.T @ directions * np.trace(noise) / len(a)
    usual = np.trace(noise) / np.trace(total)
    problems = {
        "H⁰, pca": (-noise, one),
        "H⁰, ridge": (-noise - RIDGE * mean, total + RIDGE * mean),
        "H⁰, ridge with twice the ε": (-noise - mean, total + mean),
        "H⁰, ridge on δ of unit length": (-even - RIDGE * mean, total + RIDGE * mean),
        "H¹, pca": (noise, one),
        "H¹, ridge": (noise, total + RIDGE * mean),
        "H¹, ridge with twice the ε": (noise, total + mean),
        "H¹, ridge on δ of unit length": (even, total + RIDGE * mean),
        "H¹, excess": (noise - usual * total, one),
        "H¹, excess on δ of unit length": (even - usual * total, one),
    }
    return {n: np.linalg.qr(scipy.linalg.eigh(*p)[1][:, -M:])[0] for n, p in problems.items()}


def share(a: np.ndarray, b: np.ndarray) -> float:
    return ((a - b) ** 2).sum(1).mean() / (2 * np.r_[a, b].var(0).sum())


def measure(a: np.ndarray, b: np.ndarray, size: int, seed: int = 0) -> dict[str, np.ndarray]:
    """Overlap, overlap on scrambled pairs, and phrasing share over the whole space's."""
    a, b, rng, found = (
        a.astype(float),
        b.astype(float),
        np.random.default_rng(seed),
        defaultdict(list),
    )
    route = gram_axes if 2 * size < a.shape[1] else covariance_axes
    for _ in range(SPLITS):
        halves = [(a[rows], b[rows]) for rows in rng.permutation(len(a))[: 2 * size].reshape(2, -1)]
        axes = [route(np.vstack(half) - np.vstack(half).mean(0), K) for half in halves]
        sides = [(x @ p, y @ p) for (x, y), p in zip(halves, axes, strict=True)]
        true = [subspaces(x, y) for x, y in sides]
        scrambled = [subspaces(x, y[rng.permutation(size)]) for x, y in sides]
        between = axes[0].T @ axes[1]
        for name, basis in true[0].items():
            overlaps = [
                ((u[name].T @ between @ v[name]) ** 2).sum() / M for u, v in (true, scrambled)
            ]
            inside = share(*(x @ axes[0] @ basis for x in halves[1]))
            found[name].append([*overlaps, inside / share(*halves[1])])
    return {name: np.mean(rows, 0) for name, rows in found.items()}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="openai-community/gpt2")
    parser.add_argument("--pairs", help="a file, mrpc, paws or qqp; by default the built-in sample")
    parser.add_argument("--sizes", type=int, nargs="+", default=[200], help="pairs in each fit")
    args = parser.parse_args(argv)
    given, model = sl.read_pairs(args.pairs), sl.load_model(args.model)
    pairs = [given[row] for row in first_of_each(clusters_of(given))[: 2 * max(args.sizes)]]
    if len(pairs) < 2 * max(args.sizes):
        parser.error(f"only {len(pairs)} pairs share no sentence: lower --sizes")
    a, b = (np.asarray(sl.activations(model, side)) for side in zip(*pairs, strict=True))
    print(
        "| Subspace | Pairs | Overlap | Scrambled | Share ÷ whole space's |\n|---|---|---|---|---|"
    )
    for size in args.sizes:
        for name, figures in measure(a, b, size).items():
            print(f"| {name} | {size:,} | {' | '.join(f'{x:.2f}' for x in figures)} |")


if __name__ == "__main__":
    main()
