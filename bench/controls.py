"""Variance-matched controls against a NumPy loop."""

from functools import partial

import jax
import numpy as np
from threadpoolctl import threadpool_limits

import core_jax
from bench import closed_forms, harness
from core_jax.subspaces.controls import BETA_RANGE, MATCH_TOLERANCE, MOST_STEPS

LOOPED = 100  # controls that a peer really draws


def numpy_loop(values, vectors, energy, m, count, seed, newton):
    """orth(S^β G), with β found on the eigenvectors of S, by bisection or by our Newton steps."""
    rng, logs, found, beta = np.random.default_rng(seed), np.log(values), [], 0.0
    for _ in range(count):
        gaussian, (low, high) = rng.standard_normal((len(values), m), np.float32), BETA_RANGE
        beta = beta if newton else (low + high) / 2
        for _ in range(MOST_STEPS):
            weights = np.exp((beta * (logs - logs[m - 1 if beta > 0 else -m])).clip(-20, 9))
            basis = np.linalg.qr(weights[:, None] * gaussian)[0]
            shares = np.einsum("ij,ij->i", basis, basis)
            held = float(shares @ values)
            if abs(held / energy - 1) <= MATCH_TOLERANCE:
                break
            low, high = (low, beta) if held > energy else (beta, high)
            if newton:
                rates = shares * (1 - shares)
                slope = 2 * (rates * (logs - rates @ logs / rates.sum())) @ values / held
                beta = float(beta - np.log(held / energy) / slope)
            if not (newton and low < beta < high):
                beta = (low + high) / 2
        found.append(basis.T)
    return (np.concatenate(found) @ vectors.T).reshape(count, m, -1).mT


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--count", type=int, default=1000)
    parser.add_argument("--width", type=int, default=768)
    args = parser.parse_args(argv)
    a, b = closed_forms.paraphrase_like(2 * args.width, args.width, args.seed)
    k = min(128, args.width // 2)
    dec = core_jax.fit_sheaf(a, b, k, min(20, k // 4))
    spectrum, looped = core_jax.token_spectrum(a, dec.mean), min(LOOPED, args.count)
    tokens = a.astype(float) - np.asarray(dec.mean)
    energy = float(((tokens @ np.asarray(dec.h1)) ** 2).sum() / len(a))

    def ours():
        key = jax.random.key(args.seed)
        return core_jax.draw_controls(
            "variance_matched", dec.h1, spectrum, key=key, count=args.count
        ).write

    def loop(newton, count=looped):
        with threadpool_limits(1):  # faster for these small factorisations
            return numpy_loop(*map(np.asarray, spectrum), energy, dec.m, count, args.seed, newton)

    def error(bases):
        held = [((tokens @ basis) ** 2).sum() / len(a) for basis in np.asarray(bases)[:looped]]
        return np.abs(np.array(held) / energy - 1).max()

    def peer(newton, kind):
        share = looped / args.count
        return harness.Contender(partial(loop, newton), share, partial(loop, newton, 2), kind, 5)

    contenders = {
        harness.OURS: ours,
        "NumPy loop, bisection": peer(False, "library"),
        "NumPy loop, our Newton steps": peer(True, harness.BY_HAND),
    }
    rows = harness.compare(f"{args.count:,} controls, d = {args.width}", contenders, error, 3)
    harness.report(rows, "energy mismatch", args.json)


if __name__ == "__main__":
    main()
