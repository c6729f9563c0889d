import errno
import json
import os
import random
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from distributed import LocalCluster
from helpers import counted_passes, run_cli, tiny_model
from safetensors.numpy import save_file

import sheaflens as sl
from bench.closed_forms import paraphrase_like
from sheaflens.studies.sweep import batches, readings
from sheaflens.studies.sweep.config import read_sweep
from sheaflens.studies.sweep.store import Store

GRID = 'activations = "x.npy"\nrestrictions = ["pca", "whitened"]\nk = 8\nresamples = 200\n'
SEEDS = f"seeds = {list(range(12))}"
CELLS = 4 * 2 * 12


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    np.save(folder / "x.npy", [paraphrase_like(60, 16, layer) for layer in range(4)])
    (folder / "sweep.toml").write_text(GRID + SEEDS)
    return folder / "sweep.toml"


@pytest.fixture(scope="module")
def unbroken(config):
    sl.sweep(config, config.parent / "unbroken")
    return config.parent / "unbroken"


def table(folder):
    return pq.read_table(Path(folder, "table.parquet")).to_pydict()


def assert_same_within_rounding(folder, unbroken):
    ours, theirs = table(folder), table(unbroken)
    for name in ("layer", "restriction", "seed", "figure", "error"):
        assert ours[name] == theirs[name]
    for name in ("value", "low", "high"):
        np.testing.assert_allclose(np.array(ours[name], float), np.array(theirs[name], float), 2e-3)


def command(config, out):
    return [sys.executable, "-m", "sheaflens", "sweep", config, "--out", out]


def cells_in(folder):
    return len(list(folder.glob("cells/*.json")))


def test_cells_equal_the_studies_and_a_second_run_makes_no_pass(tiny, model_folder, tmp_path):
    pairs = sl.read_pairs()[:60]
    (tmp_path / "=p.json").write_text(json.dumps(pairs))
    measures = ["spectrum", "cross_validation", "stability", "influence", "retrieval"]
    grid = {"models": model_folder, "pairs": tmp_path / "=p.json", "layers": [1, 2], "k": 16}
    with counted_passes(tiny("llama")) as passes:
        sl.sweep(sl.SweepConfig(**grid, seeds=[0, 1]), tmp_path / "first", csv=True)
        assert sum(passes) == 120
        passes.clear()
        for folder in ("first", "second"):
            sl.sweep(sl.SweepConfig(**grid, seeds=[0, 1]), tmp_path / folder)
    assert not passes and table(tmp_path / "first") == table(tmp_path / "second")
    assert ",'=p.json," in (tmp_path / "first" / "table.csv").read_text("utf-8")

    rows = sl.sweep(sl.SweepConfig(**grid, measures=measures), tmp_path / "full").details["table"]
    found = {
        f: v for f, v, n in zip(rows["figure"], rows["value"], rows["layer"], strict=True) if n == 2
    }
    model, settings = sl.load_model(model_folder), sl.Settings(2, 16, restriction="pca")
    expected = {
        **sl.analyze(model, pairs, settings, prompts=[]).summary,
        **sl.retrieve(model, None, settings).summary,
    }
    assert found == pytest.approx(
        {name: f.value for name, f in expected.items()}, rel=0.02, abs=0.01
    )


def test_changed_weights_or_options_never_reuse_a_cell(tokenizer, tmp_path):
    (tmp_path / "p.json").write_text(json.dumps(sl.read_pairs()[:60]))
    config = sl.SweepConfig(tmp_path / "model", tmp_path / "p.json", layers=[1, 2], k=16)
    tokenizer.save_pretrained(tmp_path / "model")
    lows = []
    for seed, changes in ((0, {}), (1, {}), (1, {"pooling": "last"})):
        tiny_model("llama", tokenizer, seed).hf.save_pretrained(tmp_path / "model")
        lows.append(
            str(sl.sweep(replace(config, **changes), tmp_path / "out").details["table"]["low"])
        )
    assert len(set(lows)) == 3
    assert str(table(tmp_path / "out" / "earlier" / "1")["low"]) == lows[0]
    for folder in ("out", "out/earlier/1"):
        assert len(list((tmp_path / folder).glob("plots/discrimination-*.svg"))) == 4


def test_other_columns_never_reuse_a_cell_and_rows_are_accounted_for(model_folder, tmp_path):
    rows = [{"x": a, "y": b, "z": b.lower()} for a, b in sl.read_pairs()[:60]]
    (tmp_path / "p.json").write_text(json.dumps(rows))
    config = sl.SweepConfig(model_folder, tmp_path / "p.json", layers=[1, 2], k=16)
    one, other = (sl.sweep(replace(config, columns=c), tmp_path / "out") for c in ("x,y", "x,z"))
    assert one.details["table"]["value"] != other.details["table"]["value"]
    assert "Read 60 rows from p.json: used 60" in str(one)
    assert sl.load(tmp_path / "out").provenance["data"][0]["rows_used"] == 60


def test_a_cell_does_not_depend_on_the_rest_of_the_grid(config, unbroken, tmp_path):
    alone = replace(read_sweep(config), seeds=[7], layers=[2], restrictions=["whitened"])
    sl.sweep(alone, tmp_path)
    rows = pq.read_table(unbroken / "table.parquet").to_pylist()
    same = [
        r["low"] for r in rows if (r["seed"], r["layer"], r["restriction"]) == (7, 2, "whitened")
    ]
    assert list(filter(None, table(tmp_path)["low"])) == pytest.approx([*filter(None, same)], 1e-3)


def test_a_rerun_after_kills_gives_the_same_table(config, unbroken, tmp_path):
    for moment in sorted(random.Random(0).sample(range(1, CELLS // 2), 2)):
        with subprocess.Popen(command(config, tmp_path), stdout=subprocess.DEVNULL) as process:
            while cells_in(tmp_path) < moment and process.poll() is None:
                time.sleep(0.001)
            process.kill()
    assert cells_in(tmp_path)
    next(tmp_path.glob("cells/*.json")).write_text('{"format_ver')
    sl.sweep(config, tmp_path)
    assert table(tmp_path) == table(unbroken)


def test_a_rerun_after_a_full_disk_gives_the_same_table(config, unbroken, tmp_path, monkeypatch):
    write, room = Path.write_bytes, iter(range(30))

    def write_until_full(path, data):
        if next(room, None) is None:
            write(path, data[:20])
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, data)

    with monkeypatch.context() as patched:
        patched.setattr(Path, "write_bytes", write_until_full)
        assert "No space left" in run_cli("sweep", config, "--out", tmp_path)
    assert cells_in(tmp_path) == 30
    sl.sweep(config, tmp_path)
    assert table(tmp_path) == table(unbroken)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="a GPU draws other resamples")
def test_four_devices_give_the_same_table(config, unbroken, tmp_path):
    env = os.environ | {"JAX_NUM_CPU_DEVICES": "4"}
    subprocess.run(command(config, tmp_path), env=env, check=True, capture_output=True)
    assert json.loads((tmp_path / "result.json").read_bytes())["provenance"]["devices"] == 4
    assert_same_within_rounding(tmp_path, unbroken)


def test_two_workers_give_the_same_table_though_one_is_lost(
    config, unbroken, tmp_path, monkeypatch
):
    local = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard_address": "127.0.0.1:0", "dashboard": False}
    with LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        victims, record = [cluster.workers[0].pid], Store.record

        def record_then_kill(*arguments):
            record(*arguments)
            while victims:
                os.kill(victims.pop(), 9)

        monkeypatch.setattr(Store, "record", record_then_kill)
        sl.sweep(config, tmp_path, scheduler=cluster.scheduler_address)
    assert not victims
    assert_same_within_rounding(tmp_path, unbroken)


def test_running_out_of_memory_halves_the_batch(config, unbroken, tmp_path, monkeypatch):
    compute = batches._compute

    def small_only(batch):
        if len(batch.layers) > 2:
            raise MemoryError
        return compute(batch)

    monkeypatch.setattr(batches, "_compute", small_only)
    sl.sweep(config, tmp_path)
    assert_same_within_rounding(tmp_path, unbroken)


def test_running_out_of_memory_halves_the_token_budget(model_folder, tmp_path, monkeypatch):
    capture, budgets = readings.capture, []

    def small_only(model, *arguments):
        budgets.append(model.token_budget)
        if model.token_budget > 300:
            raise torch.OutOfMemoryError
        return capture(model, *arguments)

    monkeypatch.setattr(readings, "capture", small_only)
    config = sl.SweepConfig([{"name": model_folder, "token_budget": 1000}], k=8, fit=40)
    assert sl.sweep(config, tmp_path)["sweep.finished"].value == 1 and budgets == [1000, 500, 250]


def test_a_failed_cell_has_its_cause_and_the_rest_go_on(config, tmp_path):
    x = np.load(config.parent / "x.npy")
    x[1, 0, 5, 0], x[2, 1] = np.nan, x[2, 0]
    save_file({"a": x[:, 0].copy(), "b": x[:, 1].copy()}, tmp_path / "x.safetensors")
    text = 'models = "./absent"\nactivations = "x.safetensors"\nk = [8, 50]\nresamples = 200'
    (tmp_path / "s.toml").write_text(text)
    assert "8 cells failed" in run_cli("sweep", tmp_path / "s.toml", "--out", tmp_path / "out")
    found = table(tmp_path / "out")
    causes = " ".join(filter(None, found["error"]))
    assert all(word in causes for word in ("Cannot load", "NaN", "meaningless", "too few"))
    assert {n for n, f in zip(found["layer"], found["figure"], strict=True) if f} == {0, 3}


def test_comparisons_are_corrected_and_noise_passes_none(config, unbroken, tmp_path):
    found = table(unbroken)
    tested = [
        (p, holm) for p, holm in zip(found["p"], found["p_holm"], strict=True) if p is not None
    ]
    assert len(tested) == 2 * CELLS and all(p <= holm < 0.05 for p, holm in tested)
    shutil.copy(config, tmp_path)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(4, 2, 500, 16)))
    noise = sl.sweep(tmp_path / config.name, tmp_path / "out").details["table"]
    assert min(filter(None, noise["p"])) < 0.05 < min(filter(None, noise["p_holm"]))


def test_a_dry_run_lists_the_cells(config, capsys):
    assert run_cli("sweep", config, "--dry-run") == 0
    assert len(capsys.readouterr().out.splitlines()) == CELLS + 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seedz = 1", "use seeds"),
        ('k = "8"', "whole numbers"),
        ("k = [8, 8]", "twice"),
        ("# empty", "sets nothing"),
        ("k = [", "not valid TOML"),
        ("k = 8.0", "whole numbers"),
        ("Seed = 1\nseeds = 2", "sets seeds twice"),
        ("models = [{ Name = 3 }]", "name takes text"),
        ('activations = "s.toml"', "give a .npy"),
        (f"k = {list(range(400))}\nseeds = {list(range(400))}", "over the limit"),
        ("k = 8", "already holds files"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_config_is_one_line(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    out = tmp_path if "holds" in message else tmp_path / "out"
    assert message in run_cli("sweep", tmp_path / "s.toml", "--out", out)
    assert len(list(tmp_path.iterdir())) == 1
