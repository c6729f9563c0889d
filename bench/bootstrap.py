"""Bootstrap intervals for means against scipy.stats.bootstrap."""

from functools import partial

import jax
import numpy as np
import scipy.stats

import core_jax
from bench import harness

SCIPY_STATISTICS = 50  # its time is linear in them, and its BCa holds n² numbers for each
CHECKED = 5


def scipy_interval(values, method, resamples, batch, seed):
    interval = scipy.stats.bootstrap(
        (values,), np.mean, axis=-1, method=method, n_resamples=resamples, batch=batch, rng=seed
    )
    return np.array(interval.confidence_interval)


def case(values, method, resamples, seed):
    count = len(values)
    truth = scipy_interval(values[:CHECKED].astype(float), method, 10 * resamples, 100, seed + 1)

    def error(found):
        """Mostly Monte Carlo noise, against SciPy with ten times the resamples."""
        if isinstance(found, core_jax.Interval):
            found = np.stack([found.low, found.high])
        return (np.abs(found[:, :CHECKED] - truth) / np.ptp(truth, axis=0)).max()

    options = {"key": jax.random.key(seed), "method": method, "n_resamples": resamples}
    contenders = {
        harness.OURS: partial(core_jax.bootstrap_mean, jax.device_put(values.T), **options)
    }
    some = values[:SCIPY_STATISTICS]
    for batch in (100, 1000) if count == 1 else (4, 32):
        run = partial(scipy_interval, some, method, resamples, batch, seed)
        warm_up = partial(scipy_interval, some[:1], method, 100, batch, seed)
        contenders[f"SciPy, batch {batch}"] = harness.Contender(
            run, len(some) / count, warm_up, target=2 if count == 1 else 20
        )
    flops = 2 * values.size * resamples if count > 2 else None
    return harness.compare(
        f"{count:,} × {method}", contenders, error, 9 if count == 1 else 1, flops
    )


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument("--n", type=int, default=1000)
    parser.add_argument("--resamples", type=int, default=10_000)
    parser.add_argument("--statistics", type=int, nargs="+", default=[1, 1000])
    args = parser.parse_args(argv)
    rng, rows = np.random.default_rng(args.seed), []
    for count in args.statistics:
        values = rng.lognormal(size=(count, args.n)).astype(np.float32)
        for method in ("percentile", "bca"):
            rows += case(values, method, args.resamples, args.seed)
    harness.report(rows, "end-point error ÷ width", args.json)


if __name__ == "__main__":
    main()
