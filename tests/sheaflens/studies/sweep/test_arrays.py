import numpy as np
import pytest
from safetensors.numpy import save_file

import sheaflens as sl
from sheaflens.studies.sweep.arrays import read_series

X = np.random.default_rng(0).normal(size=(2, 2, 30, 4)).astype(np.float32)
(A8, B8), (A10, B10) = X


def series_of(tmp_path, tensors, suffix=".safetensors", **entry):
    path = tmp_path / f"x{suffix}"
    tensors = {name: np.ascontiguousarray(tensor) for name, tensor in tensors.items()}
    np.savez(path, **tensors) if suffix == ".npz" else save_file(tensors, path)
    return read_series({"file": str(path), **entry})


@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
@pytest.mark.parametrize(
    ("tensors", "entry", "names", "placed"),
    [
        ({"layer10": X[1], "layer8": X[0], "ids": np.arange(30)}, {}, ["layer8", "layer10"], True),
        ({"8.a": A8, "8.b": B8, "10.a": A10, "10.b": B10}, {}, ["8", "10"], True),
        ({"a_l8": A8, "b_l8": B8, "a_l10": A10, "b_l10": B10}, {}, ["l8", "l10"], True),
        ({"h.8.out": X[0], "h.10.out": X[1]}, {}, ["h.8.out", "h.10.out"], False),
        ({"a": X[:, 0], "b": X[:, 1]}, {"layers": [8, 10]}, ["", ""], True),
        (
            {"s1": X[:, 0], "s2": X[:, 1]},
            {"layers": [8, 10], "sides": ["s1", "s2"]},
            ["", ""],
            True,
        ),
    ],
)
def test_layer_numbers_and_tensor_names_are_kept(tmp_path, suffix, tensors, entry, names, placed):
    (series,) = series_of(tmp_path, tensors, suffix, **entry)
    assert list(series.layers) == [8, 10] and series.placed == placed
    assert [layer.tensor for layer in series.layers.values()] == names
    np.testing.assert_array_equal([one.read(slice(None)) for one in series.layers.values()], X)


def test_other_names_are_other_data(tmp_path):
    found = series_of(tmp_path, {"8.mlp": X[0], "8.attn": X[1]})
    assert [series.name for series in found] == ["*.attn", "*.mlp"]


@pytest.mark.parametrize(
    ("tensors", "entry", "message"),
    [
        ({"sentence1": A8, "sentence2": B8}, {}, "set sides"),
        ({"8.a": A8, "8.b": B8[:20]}, {}, "of shape"),
        ({"layer8": X[0], "layer08": X[1]}, {}, "one number of its own"),
        ({"x": X}, {"layers": [8]}, "holds 2 layers"),
        ({"ids": np.arange(30)}, {}, "no vectors"),
    ],
)
def test_nothing_is_guessed(tmp_path, tensors, entry, message):
    with pytest.raises(sl.InputError, match=message):
        series_of(tmp_path, tensors, **entry)


def test_a_repeated_row_adds_no_evidence(config, tmp_path, no_plots):
    x = np.load(config.parent / "x.npy")
    np.save(tmp_path / "twice.npy", np.concatenate([x, x[:, ::-1]], axis=2))
    grid = {"restrictions": ["pca", "whitened"], "k": 8, "resamples": 200, "decompositions": False}
    files = [config.parent / "x.npy", tmp_path / "twice.npy"]
    result = sl.sweep(sl.SweepConfig(activations=files, **grid), tmp_path / "out")
    once, twice = np.split(np.array(result.details["table"]["low"], float), 2)
    np.testing.assert_array_equal(once, twice)
    assert any("60 reversing" in note for note in result.notes)


def test_their_decompositions_are_saved_and_used_on_the_model(tiny, tmp_path, no_plots):
    model, pairs = tiny("llama"), sl.read_pairs()[:60]
    x = np.array([sl.activations(model, side, 2) for side in zip(*pairs, strict=True)])
    save_file({"layer2": x, "blocks.1.hook_resid_post": x}, tmp_path / "x.safetensors")
    config = sl.SweepConfig(activations=tmp_path / "x.safetensors", k=16, shuffle=False)
    result = sl.sweep(config, tmp_path / "out")
    rows = {row["tensor"]: row for row in result.to_table().to_pylist()}
    assert [(name, row["layer"]) for name, row in rows.items()] == [
        ("blocks.1.hook_resid_post", 1),
        ("layer2", 2),
    ]
    unplaced, placed = (tmp_path / "out" / row["decomposition"] for row in rows.values())
    assert not isinstance(sl.load(unplaced), sl.Decomposition)
    own = sl.decompose(model, pairs[:48], 2, k=16)
    texts = [
        sl.generate(model, ["Hi"], sl.Ablation(dec, "h1"), 4)
        for dec in (own, sl.load(placed), sl.load(unplaced, layer=2))
    ]
    assert texts[0] == texts[1] == texts[2] != sl.generate(model, ["Hi"], None, 4)
    assert sl.sweep(config, tmp_path / "out").artifacts.keys() == result.artifacts.keys() != set()
