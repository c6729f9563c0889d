from dataclasses import replace
from pathlib import Path

import pytest

import sheaflens as sl
from sheaflens.report.tidy import SWEEP_COLUMNS

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def analysis():
    return sl.load(HERE.parent / "formats" / "v1")


@pytest.fixture(scope="session")
def lens():
    """GPT-2's induction circuit, rounded and with few draws. A run would take a minute."""
    return sl.load(HERE / "lens.json")


@pytest.fixture(scope="session")
def sweep_of(analysis):
    """`sweep_of(*names)` has a cell for each name of a data set, and one that failed."""

    def sweep_of(*names):
        cell = {"layer": 1, "restriction": "pca", "k": 8, "m": 2, "seed": 0}
        rows = [cell | {"data": n, "figure": "discrimination.auc", "value": -0.5} for n in names]
        rows.append(cell | {"data": names[0], "error": names[0]})
        counts = {"finished": len(names), "failed": 1, "comparisons": 0}
        return replace(
            analysis,
            study="sweep",
            settings={"resamples": 100},
            summary={f"sweep.{name}": sl.Figure(n) for name, n in counts.items()},
            details={"table": {name: [row.get(name) for row in rows] for name in SWEEP_COLUMNS}},
        )

    return sweep_of
