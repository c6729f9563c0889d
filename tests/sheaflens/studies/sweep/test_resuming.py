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

import frozen
import jax
import pytest
from helpers import run_cli
from sweep_tables import assert_same_within_rounding, cells_in, table

import sheaflens as sl
from sheaflens.studies.sweep import batches, run
from sheaflens.studies.sweep.config import read_sweep

CELLS = 96
pytestmark = pytest.mark.usefixtures("no_plots")


def command(config, out):
    return [sys.executable, "-m", "sheaflens", "sweep", config, "--out", out]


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


def test_running_out_of_memory_halves_the_batch(config, unbroken, tmp_path, monkeypatch):
    compute = batches._compute

    def small_only(batch):
        if len(batch.step.layers) > 2:
            raise MemoryError
        return compute(batch)

    monkeypatch.setattr(batches, "_compute", small_only)
    sl.sweep(config, tmp_path)
    assert_same_within_rounding(tmp_path, unbroken)


def test_a_rehearsal_on_noise_leaves_no_trace(config, unbroken, tmp_path, monkeypatch):
    """It runs only on an accelerator, so here it is forced."""
    seen = []
    monkeypatch.setattr(run, "_compiles_beside_the_model", lambda: True)
    monkeypatch.setattr(run, "compute", lambda b: seen.append(b.subject) or batches.compute(b))
    sl.sweep(config, tmp_path)
    assert seen[:2] == [None, 0] and table(tmp_path) == table(unbroken)


def test_a_folder_of_version_1_is_swept_again_and_its_outputs_are_kept(config, tmp_path):
    out = shutil.copytree(frozen.FOLDER / "sweep", tmp_path / "out")
    sl.sweep(replace(read_sweep(config), seeds=[0]), out)
    assert sl.load(out / "earlier" / "1") == sl.load(frozen.FOLDER / "sweep")
