"""Each closed-form map, and a batch of refits, against NumPy, SciPy and scikit-learn."""

import argparse
from functools import partial

import jax.numpy as jnp
import numpy as np
import torch

import core_jax
from bench import closed_forms, harness
from core_jax.sheaf.restrictions import CLOSED_FORMS
from core_jax.sheaf.spectrum import REFIT_SHARE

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
            target=3,
        )
        for peer, route in closed_forms.numpy_routes(args.pairs, d).items()
    }
    x, y = closed_forms.tensors(a, b)

    def torch_loop():
        fits = (closed_forms.torch_fit("gram", x[s], y[s], args.k, 1) for s in some)
        return torch.stack([fit.eigenvalues for fit in fits]).cpu()

    both = torch.cat([x, y]) - torch.cat([x, y]).mean(0)
    gram = both @ both.T  # outside its time, since it is paid once

    def torch_shared():
        spectra = []
        for pairs in some:
            rows = np.r_[pairs, pairs + args.pairs]
            block = gram[rows][:, rows]
            means = block.mean(0)
            values, vectors = torch.linalg.eigh(block - means - means[:, None] + means.mean())
            delta = torch.sub(*(vectors[:, -args.k :] * values[-args.k :].sqrt()).chunk(2))
            spectra.append(torch.linalg.eigvalsh(delta.T @ delta / len(pairs)))
        return torch.stack(spectra).cpu()

    share = len(some) / args.refits
    peers["torch, our Gram route"] = harness.Contender(torch_loop, share, None, harness.BY_HAND, 3)
    peers["torch, one Gram matrix for all"] = harness.Contender(
        torch_shared, share, kind="our whole method, by hand", target=None
    )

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
    parser.add_argument("--refits", type=int, default=1000)
    parser.add_argument("--only-refits", action="store_true")
    args = parser.parse_args(argv)
    rows = [] if args.only_refits else [row for d in args.widths for row in maps(args, d)]
    rows += refits(args, args.widths[-1])
    harness.report(rows, "sin θ; for refits, eigenvalue error", args.json)


if __name__ == "__main__":
    main()
