"""Each command's time after its imports, against the time of its own model passes."""

import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import sheaflens as sl
from bench import harness, models

HERE = Path(__file__).parent
GPT2 = "openai-community/gpt2"
MOST_OVERHEAD = 1.25
HELP_SECONDS = 0.3


def write_inputs(folder: Path, scale: int) -> None:
    """The built-in samples, repeated under new openings: an equal text is read only once."""
    openings = [f"Note {n}: " if n else "" for n in range(scale)]
    pairs = [(o + a, o + b) for o in openings for a, b in sl.read_pairs()]
    facts = [
        (f"{o}{n}", fact.relation, o + text, o + fact.prompt, fact.answer)
        for o in openings
        for n, fact in enumerate(sl.read_facts())
        for text in fact.expressions
    ]
    prompts = [(a, "long" if len(a) > len(b) else "short") for a, b in pairs]
    tables = {
        "task.csv": [("prompt", "label"), *prompts],
        "pairs.csv": [("sentence1", "sentence2"), *pairs],
        "facts.csv": [("fact", "relation", "text", "prompt", "answer"), *facts],
    }
    for name, rows in tables.items():
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    roles = "[roles.early]\nheads = ['0.0', '1.1']\n[roles.late]\nheads = ['2.2', '2.3']\n"
    (folder / "circuit.toml").write_text(f"edges = ['early -> late']\n{roles}")


def arguments(model: str, folder: Path, scale: int) -> dict[str, list[str]]:
    """At scale 1 these are the default sizes. Some stop at a limit before ten times that."""
    config = folder / "sweep.toml"
    config.write_text(
        f"models = [{json.dumps(model)}]\npairs = ['pairs.csv']\nlayers = 'all'\n"
        f"restrictions = ['pca', 'cca']\nk = [32, 128]\nseeds = {list(range(2 * scale))}\n"
    )
    pairs = [model, "--pairs", str(folder / "pairs.csv"), "--fit", str(512 * scale)]
    facts = ["--facts", str(folder / "facts.csv")]
    claim = ["--circuit", str(folder / "circuit.toml"), "--task", str(folder / "task.csv")]
    fixed = {"doctor": [model], "reproduce": [model, "--quick"]} if scale == 1 else {}
    return {
        "analyze": [*pairs, "--texts", str(min(50 * scale, 200))],
        "influence": [*pairs, "--controls", str(20 * scale)],
        "retrieve": [model, *facts],
        "steer": [*pairs, *facts, "--n-prompts", str(100 * scale)],
        "lens": [
            model,
            *([] if model == GPT2 else claim),
            "--prompts",
            str(min(400 * scale, 1000)),
        ],
        "topology": [*pairs[:3], "--points", str(min(200 * scale, 500))],
        "sweep": [str(config)],
        **fixed,
    }


class Timing(NamedTuple):
    seconds: float
    passes: float
    loading: float
    peak_mb: float
    out: str | None


def run_timed(command: list[str], cache: Path, checkout: Path = HERE.parent) -> Timing:
    """Run a command of some checkout in a new process. Its compiled code is kept in `cache`."""
    settings = {
        "PYTHONPATH": str(checkout.absolute()),
        "SHEAFLENS_CACHE": str(cache),
        "JAX_COMPILATION_CACHE_DIR": str(cache / "compiled"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }
    out = [] if command[0] == "doctor" else ["--out", tempfile.mkdtemp(dir=cache.parent)]
    run = [sys.executable, "-P", HERE / "timed_command.py", *command, *out]
    done = subprocess.run(
        run, env=os.environ | settings, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise SystemExit(f"{command[0]} failed: {done.stderr[-2000:]}")
    print(command[0], done.stdout, end="", file=sys.stderr)
    return Timing(**json.loads(done.stdout), out=out[-1] if out else None)


def timed(case: str, command: list[str], folder: Path, runs: int) -> list[harness.Row]:
    """The first run compiles. If it misses the target, a second finds the code on disk."""
    cache, found = Path(tempfile.mkdtemp(dir=folder)), []
    for _ in range(runs):
        found.append(run_timed(command, cache))
        if found[-1].seconds <= MOST_OVERHEAD * found[-1].passes:
            break
    (seconds, passes, _, peak, _), first = found[-1], found[0].seconds
    return [
        harness.Row(case, harness.OURS, seconds, 1, first, None, peak),
        harness.Row(
            case,
            "its model passes",
            passes,
            passes / seconds,
            None,
            None,
            peak,
            target=1 / MOST_OVERHEAD,
        ),
    ]


def help_rows() -> list[harness.Row]:
    def once() -> float:
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "sheaflens", "--help"], check=True, capture_output=True
        )
        return time.perf_counter() - start

    first, seconds = once(), statistics.median(once() for _ in range(5))
    ratio = HELP_SECONDS / seconds
    return [
        harness.Row("--help", harness.OURS, seconds, 1, first, None, 0),
        harness.Row("--help", "the aim", HELP_SECONDS, ratio, None, None, 0, target=1),
    ]


def main(argv: list[str] | None = None) -> None:
    parser = harness.arguments(__doc__)
    models.add_model(parser)
    parser.add_argument("--only", nargs="+", help="some of the commands")
    parser.add_argument("--scales", type=int, nargs="+", default=[1], help="times the usual size")
    parser.add_argument("--runs", type=int, default=2, help="1 leaves out the warm run")
    args = parser.parse_args(argv)
    rows = help_rows()
    with models.source(args) as model, tempfile.TemporaryDirectory() as scratch:
        for scale in args.scales:
            write_inputs(Path(scratch), scale)
            for name, given in arguments(model, Path(scratch), scale).items():
                if name in (args.only or [name]):
                    case = name + (f" × {scale}" if scale > 1 else "")
                    rows += timed(case, [name, *given], Path(scratch), args.runs)
    harness.report(rows, "", args.json)


if __name__ == "__main__":
    main()
