"""Read and compare the tables that sweeps write."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq


def table(folder):
    return pq.read_table(Path(folder, "table.parquet")).to_pydict()


def cells_in(folder):
    return len(list(folder.glob("cells/*.json")))


def assert_same_within_rounding(folder, unbroken):
    ours, theirs = table(folder), table(unbroken)
    for name in ("model", "layer", "restriction", "seed", "figure", "error"):
        assert ours[name] == theirs[name]
    for name in ("value", "low", "high"):
        np.testing.assert_allclose(np.array(ours[name], float), np.array(theirs[name], float), 2e-3)
