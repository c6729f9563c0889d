"""Each benchmark runs at a toy size, and its peers compute what we do."""

import json
from importlib import import_module

import pytest

from bench import gpu
from bench.__main__ import lines
from bench.harness import OURS, Row


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("laplacian", "--k 8 --pairs 30 --widths 80 --repeats 1", 1e-2),
        ("restriction", "--k 8 --pairs 30 --widths 40 --refits 16", 1e-2),
        ("sweep", "--shape 1 60 20 --k 8 --seeds 1 --resamples 100", 1e-3),
        ("streaming", "--pairs 5000 --width 12 --k 8", 1e-2),
        ("bootstrap", "--n 30 --resamples 2000 --statistics 3", 0.2),
        ("controls", "--count 5 --width 32", 0.0101),
        ("capture", "--model {model} --dtype float32 --texts 20", 1e-5),
        ("influence", "--model {model} --dtype float32 --texts 5 --controls 2", 1e-3),
        ("steering", "--model {model} --dtype float32 --prompts 4 --tokens 4 --scored", 0),
    ],
)
def test_contenders_agree(name, options, tolerance, model_folder, capsys, monkeypatch):
    monkeypatch.setattr("bench.harness.SETTLE_SECONDS", 0)
    import_module(f"bench.{name}").main([*options.format(model=model_folder).split(), "--json"])
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert len(rows) > 1 and max(row["error"] for row in rows) <= tolerance


def test_the_gpu_checks_also_run_on_a_cpu(model_folder, capsys, monkeypatch):
    monkeypatch.setattr("bench.harness.SETTLE_SECONDS", 0)
    gpu.main(["--model", model_folder, "--count", "2", "--allow-cpu", "--json"])
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert [row["error"] < 1e-5 for row in rows if row["name"] == OURS] == [True] * 4


def test_the_summary_takes_the_fastest_peer_of_each_kind_and_marks_misses():
    def row(name, seconds, kind="library"):
        return Row("work", name, seconds, seconds / 2, None, 0.0, 1, kind=kind, target=3, flops=10)

    rows = [row(OURS, 2), row("slow", 20), row("fast", 8), row("ours again", 3, "by hand")]
    first, second = lines("fit", rows, rate=10)
    assert first[-4:] == ["ours again", "0", "1.5", "3, **missed**"] and first[6] == "50%"
    assert second[-4:] == ["fast", "0", "4", "3"]
