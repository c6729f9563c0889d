import json
import subprocess
import sys

import pytest
from helpers import run_cli

import sheaflens as sl

FACTS = sl.read_facts()


def write_pairs(path, pairs):
    path.write_text("\n".join(map("\t".join, [("sentence1", "sentence2"), *pairs])), "utf-8")
    return path


@pytest.fixture
def pairs(tmp_path):
    return write_pairs(tmp_path / "pairs.tsv", sl.read_pairs()[:60])


@pytest.mark.parametrize(
    ("command", "figure"),
    [
        ("analyze --controls 4", "influence.h1.random"),
        (
            "influence --layers 1,3 --effect l2 --target h1 --controls 4",
            "influence.layer3.h1.random",
        ),
        ("retrieve --restriction cca", "retrieval.h0.hard"),
        ("steer --n-prompts 20 --max-new-tokens 4 --temperature 1", "steering.caa.perplexity"),
        ("steer --prompt Hello --kl 0.1 --max-new-tokens 4", "steering.caa.alpha"),
    ],
)
def test_each_command_writes_its_result(model_folder, pairs, tmp_path, capsys, command, figure):
    out = tmp_path / "out"
    assert run_cli(*command.split(), model_folder, "--pairs", pairs, "--k", 16, "--out", out) == 0
    result = json.loads((out / "result.json").read_text("utf-8"))
    assert result["summary"][figure]["value"] > 0
    assert result["provenance"]["data"]["pairs"]["rows_used"] == 60
    account = "Read 60 rows from pairs.tsv: used 60 and left out none."
    printed = " ".join(capsys.readouterr().out.split())
    assert account in (out / "report.html").read_text("utf-8")
    assert account in printed and "report.html" in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--pairs missing.csv", "missing.csv"),
        ("--layer 9", "Layer 9 is out of range"),
        ("--k 50", "too few for k = 50"),
        ("--fit 59", "from 16 to 56"),
        ("--restriction svd", "Unknown restriction"),
        ("--out .", "already holds files"),
    ],
)
def test_bad_input_is_one_line(model_folder, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    path = write_pairs(tmp_path / "p.tsv", sl.read_pairs()[:60])
    error = run_cli("analyze", model_folder, "--pairs", path, *options.split())
    assert error.startswith("error: ") and message in error and "\n" not in error
    assert list(tmp_path.iterdir()) == [path]


def test_an_empty_text_and_a_long_one_are_left_out_and_counted(model_folder, tmp_path, capsys):
    bad = [("", "An empty side."), ("word " * 300, "A long side.")]
    path = write_pairs(tmp_path / "p.tsv", [*sl.read_pairs()[:30], *bad, *sl.read_pairs()[30:60]])
    options = ["--pairs", path, "--k", 16, "--texts", 4, "--controls", 4, "--out", tmp_path / "out"]
    assert run_cli("influence", model_folder, *options) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "used 61 and left out 1" in printed and "1 too long for the model" in printed


def test_few_pairs_are_refused_before_the_model_is_looked_for(tmp_path):
    few = write_pairs(tmp_path / "few.tsv", sl.read_pairs()[:10])
    assert "at least 20 pairs" in run_cli("analyze", tmp_path / "nothing", "--pairs", few)
    assert "Cannot load the model" in run_cli("analyze", tmp_path / "nothing")


@pytest.mark.parametrize("command", ["retrieve", "steer"])
def test_the_facts_columns_can_be_named(tmp_path, command):
    rows = [
        f"{f.id}\t{f.relation}\t{t}\t{f.prompt}\t{f.answer}" for f in FACTS for t in f.expressions
    ]
    (tmp_path / "f.tsv").write_text("\n".join(["fact\tkind\ttext\tq\tanswer", *rows]), "utf-8")
    given = [command, tmp_path / "nothing", "--facts", tmp_path / "f.tsv"]
    assert "--fact-columns NAME=COLUMN" in run_cli(*given)
    assert "Cannot load the model" in run_cli(*given, "--fact-columns", "relation=kind,prompt=q")


def test_save_is_bound_before_nnsight_can_hide_it():
    code = "import sheaflens; print('save' in vars(sheaflens))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "True"


def test_help_loads_neither_framework():
    code = "import sys, sheaflens.cli; print({'torch', 'jax', 'numpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
