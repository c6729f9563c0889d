import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import tiny_model

import core_jax
import sheaflens as sl
from core_jax.stats.paired import ratio_shares


@pytest.fixture(scope="module")
def compared(model_folder, pairs_file, tokenizer, tmp_path_factory):
    """A model, its copy, and one of half its depth with other weights."""
    folder = tmp_path_factory.mktemp("compared")
    first, copy = (shutil.copytree(model_folder, folder / name) for name in ("first", "copy"))
    tiny_model("llama", tokenizer, 1, num_hidden_layers=2).hf.save_pretrained(folder / "_other")
    tokenizer.save_pretrained(folder / "_other")
    models = [first, copy, folder / "_other"]
    config = sl.SweepConfig(
        models, pairs_file, depths=[0.5, 1], k=16, seeds=[0, 1], decompositions=True
    )
    return config, folder / "out", sl.sweep(config, folder / "out")


def differences(folder, model, figure):
    rows = pq.read_table(folder / "comparisons.parquet").to_pylist()
    return [row for row in rows if (row["model"], row["figure"]) == (model, figure)]


def test_a_copy_does_not_differ(compared):
    _, out, result = compared
    assert [(r["value"], r["p"]) for r in differences(out, "copy", "discrimination.ratio")] == [
        (0, 1)
    ] * 2
    assert [r["value"] for r in differences(out, "copy", "overlap.h1")] == pytest.approx(
        [1, 1], abs=1e-3
    )
    assert result.answers["comparison.copy"].outcome == "no"
    assert "share 100% of H⁰" in result.answers["comparison.copy"].because


@pytest.mark.parametrize("figure", ["discrimination.ratio", "discrimination.auc", "spectrum.trace"])
def test_a_difference_is_that_of_the_tables_cells_at_like_depths(compared, figure):
    _, out, result = compared
    rows = [row for row in result.to_table().to_pylist() if row["figure"] == figure]

    def mean(model, layer):
        return np.mean([r["value"] for r in rows if (r["model"], r["layer"]) == (model, layer)])

    found = differences(out, "_other", figure)
    assert [(row["baseline_layer"], row["layer"], row["depth"]) for row in found] == [
        (2, 1, 0.5),
        (4, 2, 1),
    ]
    for row in found:
        expected = mean("_other", row["layer"]) - mean("first", row["baseline_layer"])
        assert row["low"] <= row["value"] == pytest.approx(expected, abs=1e-4, rel=1e-4)
        assert row["value"] <= row["high"]


def test_an_overlap_is_that_of_the_saved_fits(compared):
    _, out, result = compared
    fits = {
        (row["model"], row["layer"], row["seed"]): result.artifacts[row["decomposition"]].h0
        for row in result.to_table().to_pylist()
    }
    each = [core_jax.overlap(fits["first", 2, seed], fits["_other", 1, seed]) for seed in (0, 1)]
    row = differences(out, "_other", "overlap.h0")[0]
    assert (row["value"], row["null"]) == pytest.approx((np.mean(each), 4 / 32), abs=1e-3)


def test_one_plot_holds_every_model(compared):
    _, out, result = compared
    (plot,) = out.glob("plots/discrimination-ratio-comparison-*.svg")
    assert all(f">{name}<" in plot.read_text("utf-8") for name in ("first", "copy", "_other"))
    assert "relative depth" in plot.read_text("utf-8")
    assert "Does _other differ from first" in str(result) and sl.load(out) == result


def test_a_model_that_is_added_later_is_compared(compared, tmp_path, no_plots):
    config, _, whole = compared
    config = replace(config, decompositions=False)
    assert (
        "comparisons" not in sl.sweep(replace(config, models=config.models[:1]), tmp_path).details
    )
    assert sl.sweep(config, tmp_path).details["comparisons"] == whole.details["comparisons"]


def test_a_ratios_shares_are_its_jackknife_influence():
    x, y = np.random.default_rng(0).uniform(1, 3, (2, 500))
    left_out = (x.sum() - x) / (y.sum() - y)
    shares = ratio_shares(x, y)
    np.testing.assert_allclose(shares - shares.mean(), 499 * (shares.mean() - left_out), atol=2e-3)
