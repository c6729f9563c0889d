"""The sweep's speed targets. Each sweep is a command in a process of its own."""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch

from bench import commands, harness, models
from bench.harness import OURS, Row

MEASURES = ["spectrum", "stability", "cross_validation"]
MOST_FOR_SIX = 1.5
COLD_ANALYZE_SECONDS = 18  # on an H100
# Figures that the same pairs decide, whatever is drawn at random.
COMPARED = ("spectrum.top_share", "spectrum.trace", "discrimination.ratio", "discrimination.auc")
# The other benchmarks that hold the GPU's targets for refits and batches of fits.
FITS = (("restriction", "--only-refits"), ("laplacian", "--k", "128"))


def add_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("against an earlier release")
    group.add_argument("--before", type=Path, help="a checkout of 0.2.0")
    group.add_argument("--pairs", help="1,200 or more pairs, such as MRPC. Default: the sample")
    group.add_argument("--grid", type=int, nargs=2, default=[8, 3], help="layers and seeds")
    group.add_argument("--warm", action="store_true", help="time a second run, with no compiling")
    group.add_argument("--gpu", action="store_true", help="a 7B shape in nf4, and all GPU targets")


def rows(args: argparse.Namespace) -> list[Row]:
    if args.gpu and not torch.cuda.is_available():
        raise SystemExit("--gpu needs a GPU: `sheaflens doctor` says why none is seen.")
    if args.gpu and args.model == commands.GPT2:
        args.model = "random-7b"
    with models.source(args) as name, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        commands.write_inputs(folder, 2)
        model = {"name": name} | ({"quantize": "nf4"} if args.gpu else {})
        pairs = str(Path(args.pairs).absolute() if args.pairs else folder / "pairs.csv")
        shared = {"models": [model], "pairs": pairs, "measures": MEASURES}
        layers = _spread(name, args.grid[0])
        found = _against_before(args, folder, shared | {"layers": layers}) if args.before else []
        found += _six_against_one(args, folder, shared | {"layers": layers})
        if args.gpu:
            found += _cold_analyze(name, folder) + [row for fits in FITS for row in _other(*fits)]
    return found


def _spread(name: str, count: int) -> list[int]:
    from frontend_torch.loading.load import count_layers

    return sorted({round(layer) for layer in np.linspace(0, count_layers(name), count + 1)[1:]})


def _sweep(
    grid: dict, folder: Path, cache: str, runs: int, checkout: Path = commands.HERE.parent
) -> tuple[float, float, commands.Timing]:
    """The seconds outside loading and model passes, of the last run and of the first."""

    def toml(value: object) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(toml, value))}]"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{key} = {toml(item)}' for key, item in value.items())}}}"
        return json.dumps(value)

    (config := folder / "sweep.toml").write_text(
        "\n".join(f"{k} = {toml(v)}" for k, v in grid.items())
    )
    found = [
        commands.run_timed(["sweep", str(config)], folder / cache, checkout) for _ in range(runs)
    ]
    outside = [timing.seconds - timing.passes - timing.loading for timing in found]
    return outside[-1], outside[0], found[-1]


def _against_before(args: argparse.Namespace, folder: Path, grid: dict) -> list[Row]:
    # Unshuffled, both releases fit the same pairs, unless some of those repeat.
    choices = {"restrictions": ["pca", "whitened"], "k": [64, 128], "shuffle": False}
    grid = grid | choices | {"seeds": list(range(args.grid[1]))}
    ours, first, timing = _sweep(grid, folder, "ours", 1 + args.warm)
    theirs, their_first, before = _sweep(grid, folder, "before", 1 + args.warm, args.before)
    now, then = (_figures(each.out) for each in (timing, before))
    case = f"{len(now) // len(COMPARED)} cells, outside loading and passes"
    error, target = float(np.abs(now / then - 1).max()), 8 if args.gpu else 3
    return [
        Row(case, OURS, ours, 1, first, error, timing.peak_mb),
        Row(case, "0.2.0", theirs, theirs / ours, their_first, None, before.peak_mb, target=target),
    ]


def _figures(out: str) -> np.ndarray:
    table = pq.read_table(Path(out, "table.parquet")).to_pylist()
    cell = ("layer", "restriction", "k", "seed", "figure")
    table.sort(key=lambda row: [row[name] for name in cell])
    return np.array([row["value"] for row in table if row["figure"] in COMPARED])


def _six_against_one(args: argparse.Namespace, folder: Path, grid: dict) -> list[Row]:
    grid = grid | {"measures": [*MEASURES, "phrasing_share"]}
    six = {"restrictions": ["ridge", "pca", "whitened"], "k": [64, 128]}
    many, first, timing = _sweep(grid | six, folder, "six", 1 + args.warm)
    one, one_first, alone = _sweep(grid | {"k": [128]}, folder, "one", 1 + args.warm)
    case, target = "six choices of map and k, outside loading and passes", 1 / MOST_FOR_SIX
    whole = "six choices of map and k, the whole command"
    return [
        Row(case, OURS, many, 1, first, None, timing.peak_mb),
        Row(case, "one choice", one, one / many, one_first, None, alone.peak_mb, target=target),
        Row(whole, OURS, timing.seconds, 1, None, None, timing.peak_mb),
        Row(
            whole,
            "one choice",
            alone.seconds,
            alone.seconds / timing.seconds,
            None,
            None,
            alone.peak_mb,
            target=target,
        ),
    ]


def _cold_analyze(name: str, folder: Path) -> list[Row]:
    cold = commands.run_timed(["analyze", name, "--quantize", "nf4"], folder / "analyze")
    case, aim = "cold analyze, after imports", COLD_ANALYZE_SECONDS
    return [
        Row(case, OURS, cold.seconds, 1, cold.seconds, None, cold.peak_mb),
        Row(case, "the aim", aim, aim / cold.seconds, None, None, 0, target=1),
    ]


def _other(name: str, *options: str) -> list[Row]:
    run = [sys.executable, "-m", f"bench.{name}", *options, "--json"]
    printed = subprocess.run(run, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [harness.Row(**row) for row in json.loads(printed)["rows"]]
