import json

import numpy as np
import pytest

import sheaflens as sl
from bench.closed_forms import paraphrase_like

GRID = """
activations = "x.npy"
restrictions = ["pca", "whitened"]
k = 8
resamples = 200
decompositions = false
seeds = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
"""


@pytest.fixture(scope="session")
def config(tmp_path_factory):
    """96 cells of arrays."""
    folder = tmp_path_factory.mktemp("sweep")
    np.save(folder / "x.npy", [paraphrase_like(60, 16, layer) for layer in range(4)])
    (folder / "sweep.toml").write_text(GRID)
    return folder / "sweep.toml"


@pytest.fixture(scope="session")
def unbroken(config):
    sl.sweep(config, config.parent / "unbroken")
    return config.parent / "unbroken"


@pytest.fixture(scope="session")
def pairs_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "=p.json"
    path.write_text(json.dumps(sl.read_pairs()[:60]))
    return path


@pytest.fixture
def no_plots(monkeypatch):
    """Drawing would take most of these tests' time."""
    monkeypatch.setattr("sheaflens.report.plots.drawn", lambda plot, format: b"")
