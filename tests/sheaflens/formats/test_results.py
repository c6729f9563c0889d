import json
import math
from dataclasses import fields, replace

import frozen
import pytest

import sheaflens as sl
from sheaflens.objects.origin import Origin
from sheaflens.results.answer import NullTest
from sheaflens.storage import fields as stored

ANSWER = sl.Answer("Is it?", "yes", "It is.", (NullTest("draws", 2.0, (0.5, 1.0), 0.05),))


@pytest.fixture(scope="module")
def result():
    return sl.load(frozen.FOLDER / "influence")


def reread(result, folder):
    (folder / "result.json").write_text(result.to_json(), "utf-8")
    return sl.load(folder)


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        (sl.Figure, stored.FIGURE),
        (sl.Answer, stored.ANSWER),
        (NullTest, stored.NULL_TEST),
        (Origin, stored.ORIGIN),
        (
            sl.Decomposition,
            (*stored.DECOMPOSITION_ARRAYS, *stored.REFIT_ARRAYS, "restriction", "origin"),
        ),
    ],
)
def test_storage_names_every_field(kind, names):
    """If this fails, a class has changed: storage/fields.py says what to do."""
    assert {field.name for field in fields(kind)} == set(names)


def test_answers_and_spans_come_back(result, tmp_path):
    figures = {"a": sl.Figure(1, 0, 2, span="bounds"), "b": sl.Figure(1, null=0.5)}
    own = replace(result, summary=figures, answers={"a": ANSWER})
    assert reread(own, tmp_path) == own
    kept = json.loads(own.to_json())
    assert kept["format_version"] == 2 and kept["answers"]["a"]["outcome"] == "yes"
    assert kept["summary"]["a"] == {"value": 1, "low": 0, "high": 2, "span": "bounds"}


def test_a_test_with_an_undefined_draw_still_opens(result, tmp_path):
    odd = replace(ANSWER, tests=(NullTest("draws", math.inf, (math.nan, 1.0), 1.0),))
    (test,) = reread(replace(result, answers={"a": odd}), tmp_path).answers["a"].tests
    assert math.isnan(test.draws[0]) and test.draws[1] == 1


@pytest.mark.parametrize(
    ("study", "figure", "span"),
    [
        ("analyze", "stability.h0", "range"),
        ("analyze", "stability.held_out_energy", "confidence"),
        ("reproduce", "paper.stability.h1", "range"),
        ("reproduce", "paper.influence.h1.random", "confidence"),
        ("topology", "topology.layer1.persistence.matched", "draws"),
        ("lens", "m12.distance", "bounds"),
        ("lens", "m12.unit_random", "draws"),
    ],
)
def test_version_1_gains_the_spans_that_it_left_implicit(study, figure, span, tmp_path):
    result = sl.load(frozen.FOLDER / study)
    assert result[figure].span == span and not result.answers
    assert reread(result, tmp_path) == result


def test_a_version_1_sweep_gains_them_in_its_table():
    table = sl.load(frozen.FOLDER / "sweep").details["table"]
    spans = dict(zip(table["figure"], table["span"], strict=True))
    names = ("stability.h0", "discrimination.auc", "spectrum.trace")
    assert [spans[name] for name in names] == ["range", "confidence", None]


@pytest.mark.parametrize(
    "change", [{"summary": {"a": {"value": "1"}}}, {"details": None}, {"format_version": "2"}]
)
def test_other_json_is_named_as_damaged(result, tmp_path, change):
    (tmp_path / "result.json").write_text(json.dumps(json.loads(result.to_json()) | change))
    with pytest.raises(sl.InputError, match="damaged or is not a result"):
        sl.load(tmp_path)
