"""Run every benchmark, each in a process of its own, and print one table."""

import json
import subprocess
import sys
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import torch
from rich import box
from rich.console import Console
from rich.table import Table

from bench import harness, models
from bench.harness import OURS, Row

WITH_MODEL = ("capture", "influence", "steering", "audit", "locate", "search", "commands")
WITH_PAIRS = ("capture", "influence")
RUNS = {
    "laplacian": [[]],
    "restriction": [[]],
    "controls": [[]],
    "bootstrap": [[]],
    "capture": [[], ["--texts", "100", "--shared-start", "100"]],
    "influence": [[], ["--last", "--texts", "32", "--controls", "99"]],
    "steering": [[], ["--scored"]],
    "audit": [[]],
    "locate": [[]],
    "search": [[]],
    "sweep": [[]],
    "lens": [[]],
    "topology": [["--repeats", "1"]],
    "commands": [[]],
}
HEADER = ("Benchmark", "Work", "Ours", "First call", "Error", "Peak MB", "Of matmul")
PEER_HEADER = ("Fastest peer of its kind", "Its error", "Ratio", "Target")


def lines(name: str, rows: list[Row], rate: float) -> Iterator[list[str]]:
    """A line for the fastest peer of each kind in each case. A miss is marked."""
    for case, group in groupby(rows, lambda row: row.case):
        peers = sorted(group, key=lambda row: row.seconds)
        ours = peers.pop([row.name for row in peers].index(OURS))
        share = f"{ours.flops / ours.seconds / rate:.0%}" if ours.flops else ""
        times = _time(ours.seconds), _time(ours.first_call_seconds)
        own = [name, case, *times, _error(ours), f"{ours.peak_mb:.0f}", share]
        for kind in dict.fromkeys(row.kind for row in peers):
            peer = next(row for row in peers if row.kind == kind)
            target = peer.target or 0
            verdict = f"{target:g}" + (", **missed**" if peer.ratio < target else "")
            yield [*own, peer.name, _error(peer), f"{peer.ratio:.3g}", verdict if target else ""]
            own = [""] * len(own)
        name = ""


def _time(seconds: float | None) -> str:
    if seconds is None:
        return ""
    return f"{1000 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"


def _error(row: Row) -> str:
    return "" if row.error is None else f"{row.error:.1g}"


def measured(name: str, options: list[str]) -> list[dict]:
    print(f"python -m bench.{name}", *options, file=sys.stderr)
    command = [sys.executable, "-m", f"bench.{name}", *options, "--json"]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])["rows"]


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--only", nargs="+", choices=[*RUNS, "gpu"], help="some of the benchmarks")
    parser.add_argument("--pairs", help="texts for capture and influence; default: the sample")
    parser.add_argument("--keep", type=Path, help="a folder that keeps each part, to resume from")
    args = parser.parse_args(argv)
    on_gpu = torch.cuda.is_available()
    runs, found = RUNS | ({"gpu": [[]]} if on_gpu or "gpu" in (args.only or ()) else {}), {}
    with models.source(args) as model:
        for name in args.only or runs:
            given = ["--seed", str(args.seed)]
            if name in (*WITH_MODEL, "gpu"):
                given += ["--model", model, *(["--dtype", args.dtype] if args.dtype else [])]
            if name in WITH_PAIRS and args.pairs:
                given += ["--pairs", args.pairs]
            kept = args.keep and args.keep / f"{name}.json"
            if kept and kept.exists():
                found[name] = json.loads(kept.read_text())
                continue
            rows = [row for options in runs[name] for row in measured(name, given + options)]
            half = on_gpu and name in WITH_MODEL and args.dtype != "float32"
            rate = harness.matmul_rate(torch.bfloat16 if half else torch.float32)
            found[name] = {"matmul_rate": rate, "rows": rows}
            if kept:
                kept.parent.mkdir(parents=True, exist_ok=True)
                kept.write_text(json.dumps(found[name]))
    if args.json:
        print(json.dumps({"machine": harness.machine(), "benchmarks": found}))
        return
    rates = sorted(part["matmul_rate"] / 1e9 for part in found.values())
    table = Table(*HEADER, *PEER_HEADER, box=box.MARKDOWN)
    for name, part in found.items():
        for line in lines(name, [Row(**row) for row in part["rows"]], part["matmul_rate"]):
            table.add_row(*line)
    Console(width=240, markup=False).print(table)
    print(f"{harness.machine()}; matmul at {rates[0]:.0f} to {rates[-1]:.0f} GFLOP/s")


if __name__ == "__main__":
    main()
