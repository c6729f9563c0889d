import json
import shutil
from dataclasses import replace

import frozen
import numpy as np
import pytest
from helpers import counted_passes, run_cli, tiny_model

import sheaflens as sl
from sheaflens.measures.steering_scores import TextScores
from sheaflens.report.sections import sections
from sheaflens.report.sections.reproduce.columns import Columns
from sheaflens.storage.resumable import ResumableFolder as Folder
from sheaflens.studies.reproduce import plan, steering
from sheaflens.studies.reproduce.published import published_for
from sheaflens.studies.reproduce.schedule import LEADING

QUICK = frozen.QUICK


@pytest.fixture(scope="module", autouse=True)
def small():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(plan, "QUICK", frozen.SMALL)
        yield


@pytest.fixture(scope="module")
def model(model_folder):
    return sl.load_model(model_folder)


@pytest.fixture(scope="module")
def whole(model, tmp_path_factory):
    out = tmp_path_factory.mktemp("whole")
    return out, sl.reproduce(model, out, sl.Reproduction(**QUICK))


def cite(result, model):
    return replace(result, details={**result.details, "published": published_for("", model)})


def tables(result):
    return [table for section in sections(result) for table in section.tables]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.thorough
def test_one_page_has_every_table_and_figure(whole):
    out, result = whole
    assert sl.load(out) == result and result.settings["parts"] == list(plan.PARTS)
    titles = " ".join(section.title for section in sections(result)).replace(":", ",")
    places = [*(f"Table {n}" for n in range(1, 11)), *(f"Figure {n}" for n in range(1, 6))]
    assert all(f"{p}," in titles for p in [*places, "5.3", "A.1", "A.2", "A.7", "A.10"])
    page = (out / "report.html").read_text("utf-8")
    assert page.count("<img") == 7 and "not run" not in page
    assert result["paper.spectrum.gap"] != result["default.spectrum.gap"]
    assert "model-written" in sections(result)[1].title
    assert not any(name in page for name in ("MRPC", "PAWS", "QQP"))


@pytest.mark.thorough
def test_the_figures_are_those_that_version_1_stored(whole):
    frozen.assert_same_figures(whole[1], "reproduce")


@pytest.mark.thorough
def test_a_step_gives_what_its_study_gives(whole, model):
    pairs = sl.read_pairs()
    dec = sl.decompose(model, pairs[:20], protocol="paper")
    alone = sl.influence(model, dec, [a for a, _ in pairs[20:26]], 2, targets=["h1"], seed=1)
    for name, figure in alone.summary.items():
        assert whole[1][f"paper.{name}"].value == pytest.approx(figure.value, rel=1e-2, abs=1e-4)


@pytest.mark.thorough
def test_an_interrupted_run_resumes_to_the_same_result(whole, model, tmp_path, monkeypatch):
    recorded, record = [], Folder.record

    def record_then_stop(self, name, outcome):
        record(self, name, outcome)
        recorded.extend([name] * name.startswith(("paper", "default")))
        if name in ("paper.generate_caa", "default.displacement"):
            raise KeyboardInterrupt

    monkeypatch.setattr(Folder, "record", record_then_stop)
    monkeypatch.setattr(Folder, "publish", lambda self, result: None)
    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            sl.reproduce(model, tmp_path, sl.Reproduction(**QUICK))
    assert sl.reproduce(model, tmp_path, sl.Reproduction(**QUICK)) == whole[1]
    assert sorted(recorded) == sorted(path.stem for path in whole[0].glob("steps/[pd]*"))

    with counted_passes(model) as passes:
        assert sl.reproduce(model, tmp_path, sl.Reproduction(**QUICK)) == whole[1]
    assert not passes
    recorded.clear()
    (tmp_path / "steps" / "default.strengths.json").write_text('{"format_ver')
    assert sl.reproduce(model, tmp_path, sl.Reproduction(**QUICK)) == whole[1]
    assert recorded == ["default.strengths"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 2}, r"seed \(1, not 2\)"),
        ({"prompts": 7}, "prompts"),
        ({"layer": 1}, "layer"),
        ({"shuffle": True}, "shuffle"),
    ],
)
@pytest.mark.thorough
def test_other_settings_are_refused(whole, model, change, cause):
    before = contents(whole[0])
    with pytest.raises(sl.InputError, match=f"differs in its {cause}"):
        sl.reproduce(model, whole[0], sl.Reproduction(**QUICK | change))
    assert contents(whole[0]) == before


@pytest.mark.thorough
def test_other_models_versions_and_folders_are_refused(whole, model, tmp_path, monkeypatch):
    out, quick = shutil.copytree(whole[0], tmp_path / "out"), sl.Reproduction(**QUICK)
    with pytest.raises(sl.InputError, match="differs in its model"):
        sl.reproduce(tiny_model("llama", model.tokenizer, seed=1), out, quick)
    with pytest.raises(sl.InputError, match="already holds files"):
        sl.reproduce(model, tmp_path, quick)
    step = out / "steps" / "paper.spectrum.json"
    step.write_text(json.dumps(json.loads(step.read_text()) | {"format_version": 99}))
    with pytest.raises(sl.InputError, match="format version 99"):
        sl.reproduce(model, out, quick)
    monkeypatch.setattr(plan, "VERSION", "0.0")
    with pytest.raises(sl.InputError, match="differs in its sheaflens version"):
        sl.reproduce(model, out, quick)


@pytest.mark.parametrize("name", ["gpt2", "mistral-7b", "llama-3-8b", "llama-2-7b", "llama-2-13b"])
@pytest.mark.thorough
def test_published_figures_fill_their_own_column_and_no_other(whole, name, monkeypatch):
    asked, cited = set(), Columns.cited
    monkeypatch.setattr(Columns, "cited", lambda c, row: asked.add(row.cite) or cited(c, row))
    result = replace(whole[1], settings={**whole[1].settings, "built_in": False})
    shown = set()
    for plain, beside in zip(tables(result), tables(cite(result, name)), strict=True):
        if "published" in plain.header:
            at = list(plain.header).index("published")
            assert {row[at] for row in plain.rows} <= {"none"}
            ours = [row[at + 1 : at + 3] for row in beside.rows if row[at + 1] != "not run"]
            assert ours == [row[at + 1 : at + 3] for row in plain.rows]
            shown |= {row[at] for row in beside.rows}
    assert len(shown) > 15 and "none" not in shown
    figures = published_for("", name)["figures"]
    unused = {(place, key) for place in figures for key in figures[place]} - asked
    assert unused <= {("Table 4", f"layer{n}") for n in (6, 9, 11)}  # beyond this model's depth


def test_only_the_papers_models_are_cited():
    assert published_for("openai-community/GPT2")["figures"]["Table 1"]["ratio"][0] == 18.2
    assert published_for("openai-community/gpt2-large")["figures"] == {}


@pytest.mark.thorough
def test_the_report_opens_with_answers_from_rank_tests(whole):
    result = whole[1]
    names = [f"{protocol}.{name}" for name in LEADING for protocol in ("paper", "default")]
    assert list(result.answers)[: len(names)] == names
    assert str(result).index("Under the paper's protocol: does energy") < str(result).index(
        "Overview"
    )
    # Two controls can show nothing, however far the ratio's interval lies from 1.
    assert result.answers["paper.influence.h1"].outcome == "inconclusive"
    overview = next(table for table in tables(result) if table.header[0] == "question")
    assert overview.rows[0][2].startswith("inconclusive: ")


@pytest.mark.parametrize(
    ("known", "lost", "outcome"), [(30, 20, "yes"), (30, 0, "no"), (3, 3, "inconclusive")]
)
def test_a_claim_on_steering_is_tested_prompt_by_prompt(known, lost, outcome):
    prompts = np.arange(40)
    kept = {"none": prompts < known, "random": prompts < known - lost}
    scores = TextScores(kept, kept, np.zeros((40, 2, 3)), None)
    (answer,) = steering._claim("random_loses", scores, prompts, 0).answers.values()
    assert answer.outcome == outcome


@pytest.fixture
def data(tmp_path):
    pairs = sl.read_pairs()
    for start, name in enumerate(("mrpc", "paws", "qqp")):
        own = pairs[start * 40 :][:40]
        rows = [f"{a}\t{b}\t1" for a, b in own]
        rows += [f"{a}\t{b}\t0" for (a, _), (_, b) in zip(own[:20], own[20:], strict=True)]
        (folder := tmp_path / "data" / name).mkdir(parents=True)
        (folder / "a.tsv").write_text("\n".join(["sentence1\tsentence2\tlabel", *rows]), "utf-8")
    records = [
        {
            "requested_rewrite": {
                "prompt": "{}",
                "subject": fact.prompt,
                "relation_id": fact.relation,
                "target_true": {"str": fact.answer},
                "target_new": {"str": "nothing"},
            },
            "paraphrase_prompts": fact.expressions[1:],
        }
        for fact in sl.read_facts()[:40]
    ]
    (folder := tmp_path / "data" / "counterfact").mkdir()
    (folder / "a.json").write_text(json.dumps(records))
    return tmp_path / "data"


def test_the_command_adds_parts_to_a_run_on_local_corpora(model_folder, data, tmp_path, capsys):
    command = ["reproduce", model_folder, "--quick", "--data", data, "--out", tmp_path / "out"]
    assert run_cli(*command, "--only", "repetition") == 0
    assert "Step 6 of 6: default.repetition" in capsys.readouterr().err
    assert run_cli(*command, "--only", "discrimination", "--published", "gpt2") == 0
    result = sl.load(tmp_path / "out")
    assert result.settings["parts"] == ["discrimination", "repetition"]
    assert "have not been run: influence" in sections(result)[2].finding
    paws = next(table for table in tables(result) if "PAWS" in table.header[0])
    ratio = result["paper.discrimination_paws.cv.ratio"].value
    assert paws.rows[0][1] == "17.4 [16.2, 18.8]" and paws.rows[0][4] == f"{ratio / 17.4:.2f}"
    assert ratio != result["paper.discrimination.cv.ratio"].value

    with (data / "qqp" / "a.tsv").open("a") as file:
        file.write("\nOne more.\tAnother.\t1")
    assert "differs in its data (qqp)" in run_cli(*command)


def test_only_the_data_of_the_parts_asked_for_is_read(model_folder, data, tmp_path, monkeypatch):
    monkeypatch.setattr("sheaflens.data.files._download", None)
    monkeypatch.setattr("sheaflens.report.plots.drawn", lambda plot, format: b"")
    monkeypatch.setattr(plan, "Sizes", lambda: frozen.SMALL)
    pairs, facts = data / "mrpc" / "a.tsv", data / "counterfact" / "a.json"
    command = ["reproduce", model_folder, "--pairs", pairs, "--out", tmp_path / "out"]
    assert run_cli(*command, "--facts", facts, "--only", "retrieval") == 0
    assert run_cli(*command, "--only", "spectrum,discrimination") == 0
    result = sl.load(tmp_path / "out")
    assert result.settings["parts"] == ["spectrum", "discrimination", "retrieval"]
    assert set(result.provenance["data"]) == {"pairs", "facts"}
    assert result.settings["default_restriction"] == "ridge" and "your own pairs" in str(result)

    for name in ("paws", "qqp", "counterfact"):
        shutil.rmtree(data / name)
    sl.Reproduction(data).check(["spectrum", "layers", "topology"])
    with pytest.raises(sl.InputError, match="paws holds 0 data files"):
        sl.Reproduction(data).check(["discrimination"])


def test_inputs_are_checked_before_the_model_is_looked_for(data, tmp_path):
    def error(*options):
        return run_cli("reproduce", tmp_path / "no model", "--out", tmp_path / "out", *options)

    assert "has 40 paraphrases, but this run needs 700" in error("--data", data)
    assert "holds 0 data files" in error("--data", tmp_path)
    assert "has 160 prompts" in error("--quick", "--prompts", 161)
    assert "at least 5" in error("--quick", "--prompts", 4)
    assert "Unknown part" in error("--quick", "--only", "table")
    assert "Unknown published model" in error("--quick", "--published", "gpt3")
    assert not (tmp_path / "out").exists()
