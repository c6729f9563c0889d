import json
import os
import random
from collections import Counter
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

from sheaflens import InputError
from sheaflens.circuits import Prompt, Task, read_task

HEADER = "prompt,label,answer,wrong"
ROWS = [f"The [[S:cat {i}]] runs,{'ab'[i % 2]},is|was,are" for i in range(40)]


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


def test_a_task_reads_alike_from_a_table_toml_and_python(write):
    table = read_task(write("t.csv", HEADER, *ROWS, ROWS[0]))
    assert table.prompts[0] == Prompt("The cat 0 runs", "a", {"S": 8}, ("is", "was"), ("are",))
    assert table.source.left_out == {"repeating a prompt": 1}
    linked = read_task(write("t.toml", 'prompts = "t.csv"', 'symmetry = ["a", "b", "c", "d"]'))
    assert (linked.prompts, linked.symmetry) == (table.prompts, ("a", "b", "c", "d"))
    rows = [dict(zip(HEADER.split(","), row.split(","), strict=True)) for row in ROWS]
    tables = [
        "[[prompts]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in row.items())
        for row in rows
    ]
    assert read_task(write("inline.toml", *tables)).prompts == table.prompts
    assert read_task([{**row, "answer": np.array(["is", "was"])} for row in rows]).prompts == (
        table.prompts
    )
    listed = [row.replace("is|was", "\"[' is', ' was']\"") for row in ROWS]
    assert read_task(write("pandas.csv", HEADER, *listed)).prompts == table.prompts


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row.replace(",b,", ",a,") for row in ROWS], "every label is 'a'"),
        ([*ROWS, "A dog,c,is,are"], "'c' has only 1"),
        ([*ROWS, "A dog,B,is,are"], "line 42: label is 'B', but 'b' above"),
        ([*ROWS, ROWS[0].replace("S:", "T:")], "prompt of line 2, with other marks"),
        ([*ROWS, "A [[S:dog] runs,a,is,are"], "line 42: the mark at .* is not whole"),
        ([*ROWS, ROWS[0].replace(",a,", ",b,")], "prompt of line 2, labelled 'a'"),
        ([*ROWS, "[[S:A]] [[S:dog]],a,is,are"], "line 42: the position S is marked twice"),
        ([f"p{i},{i or 'NA'},is,are" for i in range(40)], "'NA' is not a number"),
        (ROWS[:39], "39 distinct prompts are too few; give 40"),
    ],
)
def test_bad_tasks_are_refused(write, rows, message):
    with pytest.raises(InputError, match=message):
        read_task(write("t.csv", HEADER, *rows)).check_for_lens()


def test_equal_numbers_are_one_class(write):
    rows = [f"p{i},{i % 2}{'.0' * (i > 9)}" for i in range(20)]
    assert Counter(read_task(write("t.csv", "prompt,label", *rows)).classes) == {"0": 10, "1": 10}


def test_a_point_that_groups_thousands_is_no_decimal_point(write):
    rows = [f"p{i};{i * 50:_}".replace("_", ".") for i in range(10, 50)]
    assert read_task(write("t.csv", "prompt;label", *rows)).numbers == list(range(500, 2500, 50))


def test_rows_that_cannot_be_used_are_counted(write):
    task = read_task(write("t.csv", HEADER, *ROWS, "A dog,a,,are", "A cow,a,is,is"))
    assert len(task) == 40
    assert sorted(task.source.lines.values()) == [(42,), (43,)]


def test_token_ids_are_not_text(write):
    path = write("t.csv", "clean,correct_idx,incorrect_idx", *(f"p{i},{i},99" for i in range(20)))
    for columns in (None, "answer=correct_idx,wrong=incorrect_idx", "answer_id=correct_idx"):
        assert read_task(path, columns=columns).prompts[3] == Prompt("p3", "", {}, (3,), (99,))
    path = write("t.csv", "prompt,valid", *(f"p{i},{i}" for i in range(20)))
    assert read_task(path, columns="answer=valid").prompts[3].answers == ("3",)


def test_a_chat_keeps_its_turns_and_marks():
    chat = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Is [[x:it]] so"},
    ]
    prompt = Prompt.marked(chat)
    assert prompt.chat == [chat[0], {"role": "user", "content": "Is it so"}]
    assert prompt.text[: prompt.marks["x"] + 1].endswith("Is it")
    rows = [{"prompt": f"p{i}", "corrupt": f"q{i}"} for i in range(20)]
    assert read_task(rows, chat=True).prompts[0].corrupt.chat == [{"role": "user", "content": "q0"}]


def test_a_large_file_is_sampled_by_class_and_that_is_said():
    labels = ["a"] * 600 + ["b"] * 580 + ["c"] * 20
    task = Task("t", tuple(Prompt(f"p{i}", label) for i, label in enumerate(labels)))
    assert "1,000 of the 1,200" in task.split(0).notes[0]
    assert len(task.split(0, 1200)) == 1200
    assert Counter(task.split(0, 60).classes) == {"a": 25, "b": 25, "c": 10}


@pytest.mark.parametrize("twins", ["reversed", "drawn", "shared"])
def test_no_text_is_on_two_sides_whatever_the_order_of_the_rows(twins):
    for seed in range(5):
        rng = random.Random(seed)
        twin = {
            "reversed": lambda i: f"p{i ^ 1}",
            "drawn": lambda i, rng=rng: f"p{(i + rng.randrange(1, 120)) % 120}",
            "shared": lambda i: f"q{i // 6}",
        }[twins]
        rows = [
            {"prompt": f"p{i}", "corrupt": twin(i), "answer": answer, "label": i % 2}
            for i in range(120)
            for answer in "xy"[: 1 + (i % 7 == 0)]
        ]
        parts = read_task(rows).divide((2, 1, 1), seed)
        texts = [{text for prompt in part.prompts for text in prompt.texts} for part in parts]
        assert all(a.isdisjoint(b) for a, b in combinations(texts, 2))
        lost = len(rows) - sum(map(len, parts))
        assert f"Left out {lost} " in parts[0].notes[0] if lost else not parts[0].notes
        assert lost < len(rows) / 3 if twins == "drawn" else lost == 0
        again = read_task(rng.sample(rows * 2, 2 * len(rows))).divide((2, 1, 1), seed)
        assert [part.prompts for part in again] == [part.prompts for part in parts]


def test_answers_imply_two_classes_only_if_they_divide_in_one_way():
    def task(*answers):
        rows = (Prompt(f"p{i}", "", {}, tuple(a), tuple(b)) for i, (a, b) in enumerate(answers))
        return Task("t", tuple(rows)).labelled().classes

    assert task(("a", "b"), ("b", "a"), ("ac", "d"), ("d", "c")) == ["a", "b", "a", "b"]
    assert set(task(("a", "b"), ("b", "a"), ("c", "d"))) == {""}
    assert set(task(("a", "b"), ("b", "c"), ("c", "a"))) == {""}


@pytest.mark.skipif("SHEAFLENS_DATA" not in os.environ, reason="needs the public corpora")
def test_public_files_read_as_they_are():
    data = Path(os.environ["SHEAFLENS_DATA"])
    agreement = read_task(data / "agreement/nounpp_test.json").labelled()
    assert agreement.has_twins
    plural = {p.label for p in agreement.prompts if p.answers[0] in ("are", "do", "go", "have")}
    assert (len(plural), len(set(agreement.classes))) == (1, 2)
    years = read_task(data / "eap_ig/greater_than_data.csv")
    assert (years.prompts[0].answers[0], years.separator) == ("53", "")
    assert read_task(data / "eap_ig/ioi_llama.csv").prompts[0].answers == (47764,)
    blimp = read_task(data / "blimp/regular_plural_subject_verb_agreement_1.jsonl")
    assert blimp.prompts[0] == Prompt("Paula", "", {}, ("references",), ("reference",))
