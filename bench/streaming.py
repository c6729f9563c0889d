"""A streaming fit's time and memory as the pairs grow tenfold, against the fit in memory."""

from functools import partial

import numpy as np

import core_jax
from bench import closed_forms, harness


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--pairs", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--k", type=int, default=128)
    args = parser.parse_args(argv)
    # Feeding one block repeatedly keeps the answer known, and the generator out of the time.
    block, k, m = args.pairs // 100, args.k, min(20, args.k // 4)
    a, b = (
        side + np.float32(1000)
        for side in closed_forms.paraphrase_like(block, args.width, args.seed)
    )

    def stream(blocks):
        fitter = core_jax.SheafFitter()
        for _ in range(blocks):
            fitter.update(a, b)
        return fitter.fit(k, m)

    contenders = {
        harness.OURS: harness.Contender(partial(stream, 100), warm_up=partial(stream, 2)),
        "a tenth of the pairs": harness.Contender(
            partial(stream, 10), warm_up=partial(stream, 1), kind="a tenth", target=None
        ),
        "a hundredth, by fit_sheaf": harness.Contender(
            partial(core_jax.fit_sheaf, a, b, k, m), target=None
        ),
    }
    error = closed_forms.error_against_float64(a, b, k, m)
    rows = harness.compare(f"{args.pairs:,} pairs, d = {args.width}", contenders, error, 1)
    harness.report(rows, "sin θ", args.json)


if __name__ == "__main__":
    main()
