"""Each benchmark runs at a toy size, and its peers compute what we do."""

import json
from importlib import import_module

import pytest


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [
        ("laplacian", "--k 8 --pairs 30 --widths 80 --repeats 1", 1e-2),
        ("restriction", "--k 8 --pairs 30 --widths 40 --refits 16", 1e-2),
        ("sweep", "--shape 1 60 20 --k 8 --seeds 1 --resamples 100", 1e-3),
        ("streaming", "--pairs 5000 --width 12 --k 8", 1e-2),
        ("bootstrap", "--n 30 --resamples 2000 --statistics 3", 0.2),
        ("influence", "--model {model} --dtype float32 --texts 5 --controls 2", 1e-3),
        ("steering", "--model {model} --dtype float32 --prompts 4 --tokens 4", 0),
    ],
)
def test_contenders_agree(name, options, tolerance, model_folder, capsys, monkeypatch):
    monkeypatch.setattr("bench.harness.SETTLE_SECONDS", 0)
    import_module(f"bench.{name}").main([*options.format(model=model_folder).split(), "--json"])
    rows = json.loads(capsys.readouterr().out)["rows"]
    assert len(rows) > 1 and max(row["error"] for row in rows) <= tolerance
