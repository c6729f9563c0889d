import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from helpers import counted_passes, run_cli, tiny_model
from safetensors.numpy import save_file
from sweep_tables import table

import sheaflens as sl
from sheaflens.studies.sweep.cells import subjects
from sheaflens.studies.sweep.config import read_sweep

CELLS = 96
pytestmark = pytest.mark.usefixtures("no_plots")


def test_cells_equal_the_studies_and_a_second_run_makes_no_pass(
    tiny, model_folder, pairs_file, tmp_path
):
    pairs = sl.read_pairs()[:60]
    measures = ["spectrum", "cross_validation", "phrasing_share", "stability", "influence"]
    measures.append("retrieval")
    grid = {"models": model_folder, "pairs": pairs_file, "layers": [1, 2], "k": 16}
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
    model, settings = sl.load_model(model_folder), sl.Settings(2, 16, restriction="ridge")
    expected = {
        **sl.analyze(model, pairs, settings, prompts=[]).summary,
        **sl.retrieve(model, None, settings).summary,
    }
    assert {name: found[name] for name in expected} == pytest.approx(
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
        ("resamples = 5", "resamples takes whole numbers >= 100"),
        ("depths = [0.5, 2]", "depths takes numbers <= 1"),
        ("models = [{ dtype = 'float32' }]", "missing required field `name`"),
        ("models = ['a', { name = 'a' }]", "a model twice"),
        ("measures = 'stable'", "Unknown measure"),
        ("activations = 'x.npy'\nmeasures = 'influence'", "needs a model"),
        ("measures = 'influence'\neffect = 'far'", "Unknown effect"),
        ("k = 8", "already holds files"),
    ],
    ids=lambda value: value[:12],
)
def test_a_bad_config_is_one_line(tmp_path, text, message):
    (tmp_path / "s.toml").write_text(text)
    out = tmp_path if "holds" in message else tmp_path / "out"
    assert message in run_cli("sweep", tmp_path / "s.toml", "--out", out)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("direction", ["mean_difference", "h1"])
def test_an_audit_in_a_cell_is_the_study(model_folder, pairs_file, tmp_path, direction):
    grid = {"layers": [1, 2], "k": 16, "texts": 20, "controls": 19, "decompositions": True}
    config = sl.SweepConfig(model_folder, pairs_file, measures="audit", direction=direction, **grid)
    result = sl.sweep(config, tmp_path)
    (row,) = [
        r
        for r in result.to_table().to_pylist()
        if (r["figure"], r["layer"]) == ("audit.recovered", 2)
    ]
    own = result.artifacts[row["decomposition"]].subspace("h1") if direction == "h1" else direction
    alone = sl.audit(
        sl.load_model(model_folder), own, site=2, n_prompts=20, n_nulls=19, evidence=False
    )
    assert row["value"] == pytest.approx(alone["audit.recovered"].value, abs=1e-4)
    assert "audit" in result.answers


def test_numpy_values_make_a_config():
    given = sl.SweepConfig(k=np.array([8, 16]), seeds=np.int64(1), fit=np.int32(40))
    assert given == sl.SweepConfig(k=[8, 16], seeds=[1], fit=40) and type(given.k[0]) is int


def test_each_protocol_takes_its_own_map(model_folder, pairs_file):
    config = sl.SweepConfig(model_folder, pairs_file, protocols=["default", "paper"], depths=[0.5])
    cells = [(cell.map, cell.layer) for subject in subjects(config) for cell in subject.cells]
    assert cells == [("ridge", 2), ("pca", 2)]
