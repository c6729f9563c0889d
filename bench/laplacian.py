"""The PCA fit, alone and in batches, against NumPy, SciPy, torch and scikit-learn."""

import argparse
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import core_jax
from bench import closed_forms, harness
from core_jax.sheaf.fit import MANY_PAIRS

SLOW = 1e11  # operations in one fit
LOOPED = 8  # fits of a batch that a peer really runs


def case(pairs: int, d: int, args: argparse.Namespace) -> list[harness.Row]:
    k, m = args.k, min(20, args.k // 4)
    a, b = closed_forms.paraphrase_like(pairs, d, args.seed)
    tensors = closed_forms.tensors(a, b)
    routes = closed_forms.numpy_routes(pairs, d)
    peers = {name: partial(closed_forms.numpy_fit, r, a, b, k, m) for name, r in routes.items()}
    for route in ("svd", "covariance", "gram"):
        if any(route in name.lower() for name in routes):
            name = "torch, our Gram route" if route == "gram" else f"torch {route}"
            peers[name] = partial(closed_forms.torch_fit, route, *tensors, k, m)
    # Half of the smaller square product, and one product with the k axes.
    flops = 2 * pairs * d * (min(2 * pairs, d) + 2 * k)
    slow, target = flops > SLOW, 1 if pairs >= d else 6 if (pairs, d) == (200, 4096) else 3
    name, ours = (
        f"{pairs:,} pairs, d = {d}",
        partial(core_jax.fit_sheaf, *jax.device_put((a, b)), k, m),
    )
    once = (lambda: None) if slow else None
    contenders = {
        peer: harness.Contender(run, 1, once, closed_forms.kind_of(peer), target)
        for peer, run in peers.items()
    }
    if slow and not args.thorough and (best := "SciPy covariance") in contenders:
        # The other peers, the float64 fit and our second call would take two minutes more.
        fits = []

        def from_first(fit):
            fits.append(fit)
            return closed_forms.sine_between(fits[0], fit)

        few = max(MANY_PAIRS, d)  # the fewest that take the same route, and so compile it
        warm_up = partial(core_jax.fit_sheaf, a[:few], b[:few], k, m)
        if jax.default_backend() != "cpu":
            warm_up = ours
        both = {best: contenders[best], harness.OURS: harness.Contender(ours, warm_up=warm_up)}
        return harness.compare(f"{name}; θ from SciPy's", both, from_first, 1, flops)
    error = closed_forms.error_against_float64(a, b, k, m)
    repeats = 1 if slow or (pairs >= d and not args.thorough) else args.repeats
    return harness.compare(name, {harness.OURS: ours, **contenders}, error, repeats, flops)


def batch(pairs: int, d: int, args: argparse.Namespace) -> list[harness.Row]:
    """A peer loops over a few of the fits, and its time is scaled up."""
    k, m = args.k, min(20, args.k // 4)
    data = closed_forms.paraphrase_like(args.batch * pairs, d, args.seed)
    a, b = (side.reshape(args.batch, pairs, d) for side in data)
    route = "gram" if 2 * pairs < d else "covariance"
    by_numpy = partial(closed_forms.numpy_fit, getattr(closed_forms, f"{route}_axes"))
    loops = {
        f"NumPy loop, {route} route": (by_numpy, a, b),
        f"torch loop, {route} route": (
            partial(closed_forms.torch_fit, route),
            *closed_forms.tensors(a, b),
        ),
    }

    def loop(fit, a, b):
        return [fit(x, y, k, m) for x, y in zip(a[:LOOPED], b[:LOOPED], strict=True)]

    share = min(1, LOOPED / args.batch)
    peers = {
        name: harness.Contender(partial(loop, *parts), share, kind=harness.BY_HAND, target=None)
        for name, parts in loops.items()
    }
    of_first = closed_forms.error_against_float64(a[0], b[0], k, m)

    def error(fits):
        first = (
            fits[0] if isinstance(fits, list) else jax.tree.map(lambda x: np.asarray(x)[0], fits)
        )
        return of_first(first)

    ours = partial(core_jax.fit_sheaf, jnp.array(a), jnp.array(b), k, m)
    name = f"{args.batch} fits of {pairs:,} pairs, d = {d}"
    return harness.compare(name, {harness.OURS: ours, **peers}, error, 1)


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--k", type=int, default=128)
    parser.add_argument("--pairs", type=int, nargs="+", default=[200, 20_000])
    parser.add_argument("--widths", type=int, nargs="+", default=[768, 4096])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--batch", type=int, default=32, help="fits in a batch")
    parser.add_argument("--thorough", action="store_true", help="every peer at every size")
    args = parser.parse_args(argv)
    rows = [row for pairs in args.pairs for d in args.widths for row in case(pairs, d, args)]
    rows += [row for d in args.widths for row in batch(min(args.pairs), d, args)]
    harness.report(rows, "sin θ", args.json)


if __name__ == "__main__":
    main()
