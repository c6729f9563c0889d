from dataclasses import replace

import numpy as np
import pytest

import sheaflens as sl
from bench.calibration import Trial
from bench.calibration import sweep as calibration
from sheaflens.measures.nulls import rank_test
from sheaflens.studies.sweep.answers import stepped_down
from sheaflens.studies.sweep.config import read_sweep
from sheaflens.studies.sweep.run import run_cells


def test_paraphrases_pass_in_every_cell_though_there_are_many(unbroken):
    rows = sl.load(unbroken).to_table().to_pylist()
    tested = [row for row in rows if row["figure"] == "discrimination.ratio"]
    assert len(tested) == 96
    assert all(row["p"] <= row["p_holm"] <= 0.05 and row["outcome"] == "yes" for row in tested)
    answer = sl.load(unbroken).answers["discrimination"]
    assert answer.outcome == "yes" and "96 yes" in answer.because


def test_noise_passes_alone_in_some_cell_but_seldom_after_correction(config, tmp_path):
    """One sweep in twenty is allowed to pass."""
    alone = together = 0
    for seed in range(4):
        np.save(
            path := tmp_path / f"{seed}.npy",
            np.random.default_rng(seed).normal(size=(4, 2, 60, 16)),
        )
        noise = replace(read_sweep(config), activations=[path], seeds=range(8))
        result = run_cells(noise, tmp_path / "out", None, models_here=False)
        alone += min(filter(None, result.details["table"]["p"])) <= 0.05
        together += result.answers["discrimination"].outcome != "no"
    assert alone >= 3 and together <= 1


@pytest.mark.parametrize("shared", [0, 0.9])
def test_null_cells_pass_rarely_beside_real_ones(shared):
    """Setting the real cells aside must not let the others through."""
    rng, false, found = np.random.default_rng(0), 0, 0
    for _ in range(200):
        values = shared * rng.normal(size=20) + (1 - shared**2) ** 0.5 * rng.normal(size=(12, 20))
        values[:4, 0] += 8
        tests = stepped_down([rank_test("draws", row[0], row[1:]) for row in values])
        false += any(test.passed for test in tests[4:])
        found += all(test.passed for test in tests[:4])
    assert false <= 18 and found >= 190


def test_the_calibration_holds_on_a_few_trials(tiny):
    found = list(calibration.rates(Trial(count=8, given=tiny("llama"))))
    assert [rate.holds for rate in found if rate.null] == [True, True]
