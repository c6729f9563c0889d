"""The PCA fit against NumPy, SciPy, torch and scikit-learn."""

from functools import partial

import jax.numpy as jnp
import torch

import core_jax
from bench import closed_forms, harness


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--k", type=int, default=128)
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--widths", type=int, nargs="+", default=[768, 4096])
    parser.add_argument("--repeats", type=int, default=15)
    args = parser.parse_args(argv)
    k, m, rows = args.k, min(20, args.k // 4), []
    device = "cuda" if torch.cuda.is_available() else "cpu"
    for d in args.widths:
        a, b = closed_forms.paraphrase_like(args.pairs, d, args.seed)
        contenders = {harness.OURS: partial(core_jax.fit_sheaf, jnp.array(a), jnp.array(b), k, m)}
        routes = closed_forms.numpy_routes(args.pairs, d)
        for name, route in routes.items():
            contenders[name] = partial(closed_forms.numpy_fit, route, a, b, k, m)
        tensors = [torch.tensor(x, device=device) for x in (a, b)]
        for route in ("svd", "covariance", "gram"):
            if any(route in name.lower() for name in routes):
                name = "torch, our Gram route" if route == "gram" else f"torch {route}"
                contenders[name] = partial(closed_forms.torch_fit, route, *tensors, k, m)
        error = closed_forms.error_against_float64(a, b, k, m)
        rows += harness.compare(f"{args.pairs} pairs, d = {d}", contenders, error, args.repeats)
    harness.report(rows, "sin θ", args.json)


if __name__ == "__main__":
    main()
