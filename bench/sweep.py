"""A sweep's cells against a NumPy and SciPy loop that is given the same activations.

With --before, a model's sweep against an earlier release's, and six choices against one.
"""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import scipy.stats

import sheaflens as sl
from bench import closed_forms, harness, models, sweep_targets
from sheaflens.measures.splits import split_rows

MAPS = ("pca", "cca", "contrastive", "whitened")


def plain_cell(x, settings, resamples):
    """Fit one cell, and give its discrimination ratio and AUC with BCa intervals."""
    split = split_rows(settings, [(f"a{i}", f"b{i}") for i in range(x.shape[1])])
    route = (
        closed_forms.gram_axes
        if 2 * len(split.fitted) < x.shape[2]
        else closed_forms.covariance_axes
    )
    k, m = settings.dimensions(len(split.fitted))
    restriction = closed_forms.numpy_fit(route, *x[:, split.fitted], k, m, settings.restriction).map
    a, b = (x[:, split.held_out] - x.mean((0, 1))) @ restriction
    energy = (a * a).sum(1)[:, None] + (b * b).sum(1) - 2 * a @ b.T
    n, matched, other = len(a), energy.diagonal(), ~np.eye(len(a), dtype=bool)

    def shares(values):
        values = values * other
        return (values.sum(0) + values.sum(1) - values.sum() / n) / (n - 1)

    wins = np.searchsorted(np.sort(matched), energy) / n
    own = 1 - np.searchsorted(np.sort(energy[other]), matched) / other.sum()
    options = {"n_resamples": resamples, "batch": 500, "rng": settings.seed}
    sample = (shares(energy), matched)
    ratio = scipy.stats.bootstrap(
        sample, lambda p, q, axis: p.mean(axis) / q.mean(axis), paired=True, **options
    )
    area = scipy.stats.bootstrap((shares(wins) + own - own.mean(),), np.mean, **options)
    return sample[0].mean() / matched.mean(), ratio.confidence_interval, area.confidence_interval


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    parser.add_argument(
        "--activations", help="a .npy file (layers, 2, pairs, d); default: synthetic"
    )
    parser.add_argument(
        "--shape", type=int, nargs=3, default=[12, 1200, 768], help="layers, pairs, d"
    )
    parser.add_argument("--k", type=int, nargs="+", default=[32, 64, 128])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--resamples", type=int, default=10_000)
    parser.add_argument("--looped", type=int, default=48, help="cells that the peer really runs")
    models.add_model(parser)
    sweep_targets.add_options(parser)
    args = parser.parse_args(argv)
    if args.before or args.gpu:
        harness.report(sweep_targets.rows(args), "figures' error", args.json)
        return
    with tempfile.TemporaryDirectory() as scratch:
        path = args.activations or Path(scratch, "activations.npy")
        if not args.activations:
            layers, *size = args.shape
            np.save(
                path, [closed_forms.paraphrase_like(*size, args.seed + i, 4) for i in range(layers)]
            )
        x, runs = np.load(path), itertools.count()
        grid = {"restrictions": MAPS, "k": args.k, "seeds": range(args.seeds)}
        grid["decompositions"] = False
        config = sl.SweepConfig(activations=path, resamples=args.resamples, **grid)
        cells = [
            sl.Settings(layer, k, None, name, seed=seed)
            for seed, layer, name, k in itertools.product(
                range(args.seeds), range(len(x)), MAPS, args.k
            )
        ]
        some = cells[: args.looped]

        def ours():
            table = sl.sweep(config, Path(scratch, str(next(runs)))).details["table"]
            named = zip(table["figure"], table["value"], strict=True)
            return [value for figure, value in named if figure == "discrimination.ratio"]

        def loop(x=x, cells=some, resamples=args.resamples):
            return [plain_cell(x[cell.layer], cell, resamples)[0] for cell in cells]

        truth = np.array(loop(x[: some[-1].layer + 1].astype(float), some, 100))
        peer = harness.Contender(loop, len(some) / len(cells), lambda: loop(cells=some[:1]))
        rows = harness.compare(
            f"{len(cells)} cells",
            {harness.OURS: ours, "NumPy and SciPy loop": peer},
            lambda ratios: np.abs(ratios[: len(some)] / truth - 1).max(),
            1,
        )
    harness.report(rows, "ratio's error", args.json)


if __name__ == "__main__":
    main()
