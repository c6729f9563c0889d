import sys

import numpy as np
import pytest
from typer.testing import CliRunner

import core_jax
import sheaflens as sl
from core_jax import topology as tp
from sheaflens.cli import app
from sheaflens.report.sections import sections

OPTIONS = {"points": 20, "draws": 39}


@pytest.fixture(scope="module")
def pairs():
    return list(sl.read_pairs())[:30]


@pytest.fixture(scope="module")
def result(tiny, pairs):
    return sl.topology(
        tiny("llama"), pairs, sl.Settings(shuffle=False), layers=[0, 2, 4], **OPTIONS
    )


def test_the_figures_are_those_of_the_sheaf_built_by_hand(tiny, pairs, result):
    clouds = []
    for layer in (0, 2, 4):
        x = np.asarray(sl.activations(tiny("llama"), [a for a, _ in pairs[:20]], layer), float)
        u, s, _ = np.linalg.svd(x - x.mean(0), full_matrices=False)
        clouds.append(cloud := (u * s)[:, :8])
        for p in (10, 20, 30, 40, 50):
            h1 = tp.cohomology(tp.constant_sheaf(tp.rips_complex(cloud, p), 8)).dimensions[1]
            assert result[f"topology.layer{layer}.p{p}.h1"].value == h1
        total = result[f"topology.layer{layer}.persistence"].value
        assert total == pytest.approx(tp.rips_persistence(cloud).total, abs=1e-4)
    holonomy = float(tp.loop_holonomy(np.stack(clouds, 1)))
    assert result["topology.holonomy.0_2_4"].value == pytest.approx(holonomy, abs=1e-3)
    assert result["topology.grid.nonzero"].value > 0
    assert all(name.startswith("topology.") for name in result.summary)


def test_the_forced_kernel_is_stated(result):
    sizes = [result[f"topology.kernel.{n}"].value for n in ("spectral", "algebraic", "forced")]
    assert sizes == [32 - 10] * 3
    assert any("would leave 22, so none is evidence" in s.finding for s in sections(result))


def test_the_command_gives_the_same_figures_for_fewer_layers(model_folder, pairs, result, tmp_path):
    file, out = tmp_path / "pairs.tsv", tmp_path / "out"
    file.write_text("sentence1\tsentence2\n" + "".join(f"{a}\t{b}\n" for a, b in pairs))
    flags = ["--points", "20", "--draws", "39", "--layers", "2", "--no-shuffle"]
    paths = [model_folder, "--pairs", str(file), "--out", str(out)]
    ran = CliRunner().invoke(app, ["topology", *paths, *flags])
    assert ran.exit_code == 0, ran.exception
    saved, name = sl.load(out / "result.json"), "topology.layer2.persistence.matched"
    assert saved[name].value == pytest.approx(result[name].value, rel=1e-3)
    assert any("a loop needs three layers" in note for note in saved.notes)
    assert (out / "report.html").read_text().count("<img") == 3


def test_the_page_shows_every_part(result, tmp_path):
    result.save(tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.count("<img") >= 3
    assert "0 → 2 → 4 → 0" in page


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"points": 31}, "from 10 to 30"),
        ({"percentiles": [0.1]}, "whole numbers from 1 to 100"),
        ({"draws": 10}, "39 or more"),
        ({"layers": [9]}, "out of range"),
        ({"settings": sl.Settings(k=16)}, "k from 2 to 15"),
        ({"settings": sl.Settings(restriction="cca")}, "always uses PCA"),
        ({"pairs": [("one text", "another")] * 30}, "share no sentence, but got 1"),
        ({"pairs": ["a text"] * 30}, r"\(text, text\)"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(tiny, pairs, monkeypatch, options, message):
    monkeypatch.setattr("sheaflens.studies.topology.capture", None)
    with pytest.raises(ValueError, match=message):
        sl.topology(tiny("llama"), **{"pairs": pairs, **options})


def test_without_gudhi_the_refusal_says_how_to_get_it(tiny, pairs, monkeypatch):
    monkeypatch.setitem(sys.modules, "gudhi", None)
    with pytest.raises(sl.InputError, match="conda install"):
        sl.topology(tiny("llama"), pairs)


def test_the_answer_is_corrected_for_the_layers(result):
    tests = [result.answers[f"topology.layer{n}"].tests[0] for n in (0, 2, 4)]
    assert all(test.p >= core_jax.rank_p(test.statistic, test.draws) for test in tests)
    assert result["topology.p"].value == min(test.p for test in tests)
    assert result.answers["topology"].outcome == "no"


def test_the_command_refuses_before_it_loads_a_model(tmp_path):
    ran = CliRunner().invoke(app, ["topology", str(tmp_path), "--points", "600"])
    assert "the limit is 500" in str(ran.exception)
