"""What 0.2.0 stored opens whole and draws, and the same runs still give its figures.

Never regenerate v1/: it stands for the files that users hold.
"""

import json

import frozen
import pytest

import sheaflens as sl

NAMES = [run.__name__ for run in frozen.RUNS]


@pytest.mark.parametrize("name", NAMES)
def test_a_stored_result_opens_whole_and_draws(name):
    stored = json.loads((frozen.FOLDER / name / "result.json").read_bytes())
    result = sl.load(frozen.FOLDER / name)
    for figure, numbers in stored["summary"].items():
        assert {key: getattr(result[figure], key) for key in numbers} == numbers
    assert (result.study, list(result.notes)) == (stored["study"], stored["notes"])
    assert (result.settings, result.provenance) == (stored["settings"], stored["provenance"])
    assert set(result.details) >= set(stored["details"])
    assert "tiny-llama" in str(result) and len(str(result).splitlines()) > 10
    assert "<img" in result._repr_html_()
    assert result.to_table().num_rows >= len(stored["summary"])


# The reproduction is compared in test_reproduce.py, which has made that run already.
@pytest.mark.parametrize("run", [run for run in frozen.RUNS if run is not frozen.reproduce])
def test_the_same_run_gives_the_same_figures(run, model_folder, tmp_path):
    frozen.assert_same_figures(run(sl.load_model(model_folder), tmp_path), run.__name__)
