"""Each closed-form map, and a batch of refits, against NumPy, SciPy and scikit-learn."""

import argparse
from functools import partial

import jax.numpy as jnp
import numpy as np

import core_jax
from bench import closed_forms, harness
from core_jax.sheaf.restrictions import CLOSED_FORMS
from core_jax.sheaf.stability import REFIT_SHARE

LOOPED = 10  # refits that a peer really runs


def maps(args: argparse.Namespace, d: int) -> list[harness.Row]:
    a, b = closed_forms.paraphrase_like(args.pairs, d, args.seed)
    k, m, rows = args.k, min(20, args.k // 4), []
    for name in CLOSED_FORMS:
        ours = partial(core_jax.fit_sheaf, jnp.array(a), jnp.array(b), k, m, name)
        peers = {
            peer: harness.Contender(
                partial(closed_forms.numpy_fit, route, a, b, k, m, name),
                kind=closed_forms.kind_of(peer),
            )
            for peer, route in closed_forms.numpy_routes(args.pairs, d).items()
        }
        error = closed_forms.error_against_float64(a, b, k, m, name)
        rows += harness.compare(f"{name}, d = {d}", {harness.OURS: ours, **peers}, error, 5)
    return rows


def refits(args: argparse.Namespace, d: int) -> list[harness.Row]:
    a, b = closed_forms.paraphrase_like(args.pairs, d, args.seed)
    draws = np.random.default_rng(args.seed).random((args.refits, args.pairs))
    subsets = draws.argsort(1)[:, : int(REFIT_SHARE * args.pairs)]
    some = subsets[:LOOPED]

    def loop(route, subsets=some, a=a, b=b):
        return np.stack([closed_forms.numpy_fit(route, a[s], b[s], args.k, 1)[0] for s in subsets])

    truth = loop(closed_forms.gram_axes, some, a.astype(float), b.astype(float))
    ours = partial(core_jax.refit_eigenvalues, jnp.array(a), jnp.array(b), subsets, k=args.k)
    peers = {
        peer: harness.Contender(
            partial(loop, route),
            len(some) / args.refits,
            partial(loop, route, some[:1]),
            closed_forms.kind_of(peer),
        )
        for peer, route in closed_forms.numpy_routes(args.pairs, d).items()
    }

    def error(values):
        return np.abs(np.asarray(values)[:LOOPED] / truth - 1).max()

    return harness.compare(
        f"{args.refits} refits, d = {d}", {harness.OURS: ours, **peers}, error, 1
    )


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--k", type=int, default=128)
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--widths", type=int, nargs="+", default=[4096])
    parser.add_argument("--refits", type=int, default=200)
    args = parser.parse_args(argv)
    rows = [row for d in args.widths for row in maps(args, d)] + refits(args, args.widths[-1])
    harness.report(rows, "sin θ; for refits, eigenvalue error", args.json)


if __name__ == "__main__":
    main()
