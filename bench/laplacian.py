"""The PCA fit against NumPy, SciPy, torch and scikit-learn."""

import argparse
from functools import partial

import jax.numpy as jnp
import torch

import core_jax
from bench import closed_forms, harness


def case(pairs: int, d: int, args: argparse.Namespace) -> list[harness.Row]:
    k, m = args.k, min(20, args.k // 4)
    a, b = closed_forms.paraphrase_like(pairs, d, args.seed)
    tensors = [
        torch.as_tensor(x, device="cuda" if torch.cuda.is_available() else "cpu") for x in (a, b)
    ]
    routes = closed_forms.numpy_routes(pairs, d)
    peers = {name: partial(closed_forms.numpy_fit, r, a, b, k, m) for name, r in routes.items()}
    for route in ("svd", "covariance", "gram"):
        if any(route in name.lower() for name in routes):
            name = "torch, our Gram route" if route == "gram" else f"torch {route}"
            peers[name] = partial(closed_forms.torch_fit, route, *tensors, k, m)
    # Half of the smaller square product, and one product with the k axes.
    flops = 2 * pairs * d * (min(2 * pairs, d) + 2 * k)
    slow, target = flops > 1e11, 6 if (pairs, d) == (200, 4096) else 3
    contenders = {
        name: harness.Contender(
            run, 1, (lambda: None) if slow else None, closed_forms.kind_of(name), target
        )
        for name, run in peers.items()
    }
    ours = partial(core_jax.fit_sheaf, jnp.array(a), jnp.array(b), k, m)
    error = closed_forms.error_against_float64(a, b, k, m)
    repeats = 1 if slow else args.repeats
    return harness.compare(
        f"{pairs:,} pairs, d = {d}", {harness.OURS: ours, **contenders}, error, repeats, flops
    )


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--k", type=int, default=128)
    parser.add_argument("--pairs", type=int, nargs="+", default=[200, 20_000])
    parser.add_argument("--widths", type=int, nargs="+", default=[768, 4096])
    parser.add_argument("--repeats", type=int, default=7)
    args = parser.parse_args(argv)
    rows = [row for pairs in args.pairs for d in args.widths for row in case(pairs, d, args)]
    harness.report(rows, "sin θ", args.json)


if __name__ == "__main__":
    main()
