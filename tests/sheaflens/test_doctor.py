import os
import re
import subprocess
import sys
import weakref

import numpy as np
import pytest
import torch
from helpers import run_cli, tiny_model

import bridge
import frontend_torch as ft
import sheaflens as sl
from frontend_torch.loading.load import float_memory
from frontend_torch.sinks import measure_sinks
from sheaflens.doctor import frameworks, model, wheels
from sheaflens.settings import Settings

PAIRS = sl.read_pairs()[:80]
BASE = dict.fromkeys([*wheels.SHOWN, "gudhi"], "1.0") | {"torch": "2.13.0+cu130"}
JAX_12, JAX_13 = ({f"jax_cuda{n}_{p}": "1.0" for p in ("plugin", "pjrt")} for n in (12, 13))


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in list(os.environ):
        if re.match("BNB_|JAX_PLATFORMS|JAX_CUDA|LD_LIBRARY_PATH|XLA_PYTHON_CLIENT", name):
            monkeypatch.delenv(name)
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Writes metadata as pip does, and reads it back as the only installed packages."""

    def read(changes, bitsandbytes=(128, 130)):
        for name, version in (BASE | changes).items():
            folder = tmp_path / f"{name.replace('-', '_')}-{version}.dist-info"
            folder.mkdir()
            needs = 'Requires-Dist: nvidia-cudnn-cu12==9.1; platform_system == "Linux"\n'
            header = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
            (folder / "METADATA").write_text(header + needs * (name == "torch"))
            files = [f"libbitsandbytes_cuda{n}.so" for n in bitsandbytes if name == "bitsandbytes"]
            (folder / "RECORD").write_text("".join(f"{file},,\n" for file in files))
            for file in files:
                (tmp_path / file).touch()
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(tmp_path)])
            return wheels.installed()

    return read


def trouble(checks):
    return [f"{c.state}: {c.finding} {c.fix}" for c in checks if c.state != "ok"]


def assert_reports(checks, pattern):
    found = trouble(checks)
    assert len(found) == bool(pattern) and all(re.search(pattern, line) for line in found), found


@pytest.mark.parametrize(
    ("changes", "pattern"),
    [
        (JAX_13, None),
        ({"torch": "2.13.0+cpu", "nvidia-cudnn-cu12": "9.1", **JAX_13}, None),
        ({"torch": "2.13.0", **JAX_13}, None),  # its CUDA wheels are for Linux only
        (JAX_12, r"CUDA 12, but torch is built for CUDA 13.*uninstall jax-cuda12-pjrt.*\[cuda13\]"),
        ({"torch": "2.13.0", "nvidia-cudnn-cu12": "9.1", **JAX_13}, r"built for CUDA 12.*\[cuda12"),
        ({"torch": "2.13.0+cpu", **JAX_12, **JAX_13}, "another for CUDA 13"),
        (JAX_13 | {"jaxlib": "1.1"}, "is 1.0, but jaxlib is 1.1"),
        (
            {"nvidia-nccl-cu12": "2.1", "nvidia-nccl-cu13": "2.2", "nvidia-cublas-cu12": "12"},
            "nvidia-nccl-cu12, nvidia-nccl-cu13 overwrite.*install nvidia-nccl-cu13==2.2",
        ),
    ],
)
def test_cuda_clashes_are_named_with_their_fix(install, changes, pattern):
    assert_reports(wheels.check_wheels(install(changes)), pattern)


def test_bitsandbytes_must_have_torchs_cuda(install, monkeypatch):
    packages = install({}, bitsandbytes=[128])
    assert_reports(wheels.check_wheels(packages), "no library for torch's CUDA 13")
    monkeypatch.setenv("BNB_CUDA_VERSION", "128")
    assert "Unset BNB_CUDA_VERSION" in trouble(wheels.check_wheels(packages))[0]


@pytest.mark.parametrize(
    ("changes", "counts", "environment", "pattern"),
    [
        (JAX_13, (1, 1), {}, None),
        ({}, (1, 0), {}, r"warning.*no CUDA plugin.*jax\[cuda13\]"),
        (JAX_13, (1, 0), {}, "fault.*plugin did not start"),
        (JAX_13, (1, 0), {"LD_LIBRARY_PATH": "/usr/local/cuda/lib64"}, "fault.*LD_LIBRARY_PATH"),
        (JAX_13, (1, 0), {"JAX_PLATFORMS": "cpu"}, "warning.*Unset JAX_PLATFORMS"),
        (JAX_13, (2, 1), {"JAX_CUDA_VISIBLE_DEVICES": "0"}, "warning.*Unset JAX_CUDA_VISIBLE"),
        (JAX_12 | {"torch": "2.13.0+cpu"}, (0, 1), {}, "fault.*without CUDA.*torch for CUDA 12"),
        (JAX_12, (0, 1), {}, "fault.*driver cannot run its CUDA 13"),
        (JAX_13, (0, 0), {"CUDA_VISIBLE_DEVICES": ""}, "warning.*Unset CUDA_VISIBLE_DEVICES"),
        (JAX_13, (1, 1), {"XLA_PYTHON_CLIENT_PREALLOCATE": "true"}, "fault.*reserves 0.75"),
    ],
)
def test_a_hidden_or_reserved_gpu_is_explained(
    install, monkeypatch, changes, counts, environment, pattern
):
    monkeypatch.setattr("shutil.which", lambda name: name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert_reports(frameworks.check_gpus(install(changes), *counts), pattern)


def test_a_clash_gives_exit_status_1(install, monkeypatch, capsys):
    packages = install(JAX_12)
    monkeypatch.setattr(wheels, "installed", lambda: packages)
    assert run_cli("doctor") == 1
    assert "Fix: pip uninstall" in capsys.readouterr().out


def test_copies_wrong_values_and_rounded_products_are_found(monkeypatch):
    def report():
        return [c for c in frameworks.check_frameworks({}) if "cpu" in c.finding]

    assert len(report()) == 3 and not trouble(report())
    with torch.autocast("cpu"):
        assert_reports(report(), "fault.*torch rounds products by 4e-03")
    to_jax = bridge.to_jax
    monkeypatch.setattr(bridge, "to_jax", lambda tensor: to_jax(tensor, copy=True))
    assert_reports(report(), "warning.*copies float32 to JAX, bfloat16 to JAX,")
    monkeypatch.setattr(bridge, "to_jax", lambda tensor: to_jax(tensor + 1))
    assert_reports(report(), "fault.*other values")


@pytest.mark.gpu
def test_tf32_is_found_on_a_gpu(monkeypatch):
    assert not trouble(frameworks.check_frameworks(wheels.installed()))
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no TF32")
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    assert "cuda:0, torch rounds" in trouble(frameworks.check_frameworks(wheels.installed()))[0]


def test_it_reports_though_neither_framework_can_be_imported(tmp_path):
    for name in frameworks.LIBRARIES:
        (tmp_path / f"{name}.py").write_text(f"raise OSError('lib{name}.so is [red]missing')")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "COLUMNS": "200"}
    command = [sys.executable, "-m", "sheaflens", "doctor", "some/model"]
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (1, "")
    assert all(f"lib{name}.so is [red]missing" in run.stdout for name in ("torch", "jax"))
    assert "transformers 5" in run.stdout


def test_a_planted_sink_is_measured(tiny):
    def plant(states):
        norms = torch.tensor([100.0, 2, 2, 60, 2, 2])[:, None]
        return (
            torch.nn.functional.normalize(states, dim=-1) * norms[torch.arange(states.shape[1]) % 6]
        )

    with tiny().blocks[1].register_forward_hook(lambda m, args, out: plant(out)):
        found = measure_sinks(tiny(), [(0, 5, 6, 7, 8, 9), (0, 9, 8, 7, 6, 5)])
    assert len(found) == 5 and found[1].left_out == 0
    assert found[2] == pytest.approx((2, 50, 30, 2), rel=1e-5)


def test_overlaps_are_those_of_separate_fits_and_one_model_is_held(model_folder, monkeypatch):
    loaded = []

    def load(name, **options):
        assert not any(earlier() for earlier in loaded)
        found = ft.load_model(name, **options)
        loaded.append(weakref.ref(found.blocks[0].self_attn.o_proj.weight))
        return found

    monkeypatch.setattr(model, "load_model", load)
    checks = list(model.check_model(model_folder, PAIRS, device_map="cpu"))
    assert len(loaded) == 2 and sum("It supports" in check.finding for check in checks) == 5
    assert checks[-2].state == "ok" and "KL divergence" in checks[-2].finding
    pairs = Settings().ordered(PAIRS)
    same, packed, other = (
        sl.decompose(sl.load_model(model_folder, quantize=quantize, device_map="cpu"), half)
        for quantize, half in [(None, pairs[:40]), ("nf4", pairs[:40]), (None, pairs[40:])]
    )
    for row, name in zip(checks[-1].table[1:], ("h0", "h1"), strict=True):
        products = (np.asarray(getattr(same, name)).T @ getattr(x, name) for x in (packed, other))
        expected = [*(np.sum(p**2) / same.m for p in products), same.m / 32]
        np.testing.assert_allclose(np.array(row[1:], float), expected, atol=1e-3)


def test_ruined_four_bit_weights_are_a_fault(model_folder, monkeypatch):
    def load(name, **options):
        found = ft.load_model(name, **options)
        for weight in found.hf.parameters():
            if hasattr(weight, "quant_state"):
                weight.data = weight.data.flip(0)
        return found

    monkeypatch.setattr(model, "load_model", load)
    monkeypatch.setattr(model, "_describe", lambda *_: [])
    assert "fault: On" in trouble(model.check_model(model_folder, PAIRS, device_map="cpu"))[0]


def test_a_missing_gudhi_is_a_warning(install):
    packages = {name: found for name, found in install({}).items() if name != "gudhi"}
    assert_reports(wheels.check_wheels(packages), "warning: gudhi is missing.*conda-forge")


def test_a_float_model_that_does_not_fit_is_never_loaded(model_folder, tiny, monkeypatch):
    needed, free = float_memory(model_folder, device_map="cpu")
    assert needed == sum(p.nbytes for p in tiny("llama").hf.parameters()) < free
    monkeypatch.setattr(model, "float_memory", lambda *_, **__: (28e9, 16e9))
    checks = list(model.check_model(model_folder, PAIRS, device_map="cpu"))
    assert_reports(checks, r"does not fit \(it needs 28.0 GB, and 16.0 GB are free\)")
    assert "in nf4" in checks[1].finding and checks[-1].topic == "sinks"


def test_an_unsupported_feature_is_a_warning(tokenizer, tmp_path, capsys, monkeypatch):
    for part in (tiny_model("opt", tokenizer, do_layer_norm_before=False).hf, tokenizer):
        part.save_pretrained(tmp_path)
    monkeypatch.setattr(model, "MOST_PAIRS", 40)
    monkeypatch.setenv("COLUMNS", "200")
    assert run_cli("doctor", tmp_path) == 0
    assert re.search("warning .* does not support head.*simply add", capsys.readouterr().out)
    assert run_cli("doctor", tmp_path / "nothing") == 1
    assert "Cannot load the model" in capsys.readouterr().out
