import json
from collections import Counter

import pytest
from helpers import run_cli

from sheaflens import InputError
from sheaflens.circuits import Prompt, check_pairing, generate_task, read_circuit, read_task

ROLES = '[roles.early]\nheads = [1.10, "0.1"]\nposition = "S + 1"\n[roles.late]\nmlps = [1]\n'
ROWS = [f"The [[S:cat {i}]] runs,{'ab'[i % 2]},is|was,are" for i in range(40)]
HEADER = "prompt,label,answer,wrong"


@pytest.fixture
def write(tmp_path):
    def write(name, *lines):
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


def test_a_circuit_file_keeps_the_spelling_of_heads(write):
    circuit = read_circuit(write("c.toml", 'edges = ["early -> MLP 1", "0.1 → 1.10@S+1"]', ROLES))
    assert list(map(str, circuit.sites)) == ["1.10@S+1", "0.1@S+1", "mlp1@end"]
    assert circuit.edges == ((0, 2), (1, 2), (1, 0))


def test_toml_as_people_type_it(write):
    typed = ROLES.replace("roles", "Roles").replace("heads", "HEAD").replace("mlps", "MLPs")
    typed = typed.replace("late", '"cafe\u0301"').replace("\n", "\r\n")
    circuit = read_circuit(write("c.TOML", "\ufeff```toml", 'Edge = "1.10 -> café"', typed, "```"))
    assert circuit.sites == read_circuit(write("clean.toml", ROLES)).sites
    assert circuit.edges == ((0, 2),)


def test_a_tasks_columns_can_be_named(write, tmp_path):
    clean, columns = read_task(write("t.csv", HEADER, *ROWS)), "prompt=text,label=y,wrong=foil"
    table = write("other.csv", "text,y,answer,foil", *ROWS)
    for path in (table, write("t.toml", 'Prompts = "other.csv"')):
        assert read_task(path, columns=columns).prompts == clean.prompts
    claim = ["lens", tmp_path / "no model", "--circuit", write("c.toml", ROLES), "--task", table]
    assert "--task-columns NAME=COLUMN" in run_cli(*claim)
    assert "Cannot load the model" in run_cli(*claim, "--task-columns", columns)


@pytest.mark.parametrize(
    ("name", "sites", "edges"), [("ioi", 26, 88), ("induction", 7, 10), ("greater-than", 18, 76)]
)
def test_built_in_circuits_fit_their_tasks(name, sites, edges):
    circuit, task = read_circuit(name), generate_task(name, str.encode, 1000)
    check_pairing(circuit, task)
    assert (len(circuit.sites), len(circuit.edges), len(task.prompts)) == (sites, edges, 1000)
    classes = task.split(0).classes
    assert (Counter(classes[:500]) - Counter(classes[500:])).total() <= 2
    assert min(Counter(classes).values()) > 0.9 * 1000 / len(set(classes))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('edges = ["late -> early"]\n' + ROLES, "runs backward"),
        ('edges = ["0.2 -> late"]\n' + ROLES, "'0.2', which is not in the circuit"),
        ('edges = ["early late"]\n' + ROLES, "one arrow"),
        (ROLES + 'edges = ["early -> late"]', "top of the file"),
        (ROLES + 'heads = ["L9H9"]', "unknown head 'L9H9'"),
        (ROLES + 'heads = ["9.9", "9.9"]', "listed twice"),
        (ROLES + 'haeds = ["9.9"]', "unknown key 'haeds': use heads"),
        (ROLES + "MLP = 2", "sets mlps twice"),
        (ROLES + "copies =\xa0true", r"line 6.* in 'copies =\\xa0true'"),
        pytest.param("#" * 5_000_001, "limit of 5 MB", id="large"),
        pytest.param(f"edges = {list(range(5001))}\n{ROLES}", "over the limit", id="edges"),
        (ROLES + "position = 3", "Unknown position"),
        (ROLES + "copies = [", "not valid TOML"),
        ("", "no roles"),
    ],
)
def test_bad_circuits_are_refused(write, text, message):
    with pytest.raises(InputError, match=f"c.toml: .*{message}"):
        read_circuit(write("c.toml", text))


def test_a_task_reads_alike_from_a_table_and_from_toml(write):
    table = read_task(write("t.csv", HEADER, *ROWS, ROWS[0]))
    assert table.prompts[0] == Prompt("The cat 0 runs", "a", {"S": 8}, ("is", "was"), ("are",))
    assert table.source.left_out == {"repeating a prompt": 1}
    linked = read_task(write("t.toml", 'prompts = "t.csv"', 'symmetry = ["a", "b", "c", "d"]'))
    assert (linked.prompts, linked.symmetry) == (table.prompts, ("a", "b", "c", "d"))
    cells = [zip(HEADER.split(","), row.split(","), strict=True) for row in ROWS]
    tables = [
        "[[prompts]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in row) for row in cells
    ]
    assert read_task(write("inline.toml", *tables)).prompts == table.prompts


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([row.replace(",b,", ",a,") for row in ROWS], "every label is 'a'"),
        ([*ROWS, "A dog,c,is,are"], "'c' has only 1"),
        ([*ROWS, "A dog,B,is,are"], "line 42: label is 'B', but 'b' above"),
        ([*ROWS, ROWS[0].replace(",are", ",were")], "prompt of line 2, with other marks, answ"),
        ([*ROWS, "A [[S:dog] runs,a,is,are"], "line 42: the mark at .* is not whole"),
        ([*(f"p{i},{i},is,are" for i in range(40)), "Total,780"], "line 42: .*spreadsheet's total"),
        ([*ROWS, ROWS[0].replace(",a,", ",b,")], "prompt of line 2, labelled 'a'"),
        ([*ROWS, "A dog,a,,are"], "line 42: answer is empty"),
        ([*ROWS, "[[S:A]] [[S:dog]],a,is,are"], "line 42: the position S is marked twice"),
        ([*ROWS, "A dog,a,is,are"], "position S is missing from 1 .* 'A dog'"),
        ([f"p{i},{i or 'NA'},is,are" for i in range(40)], "'NA' is not a number"),
        (ROWS[:39], "39 distinct prompts are too few"),
    ],
)
def test_bad_tasks_are_refused(write, rows, message):
    with pytest.raises(InputError, match=message):
        check_pairing(
            read_circuit(write("c.toml", ROLES)), read_task(write("t.csv", HEADER, *rows))
        )


def test_prompts_are_never_dropped_unasked(write):
    task = read_task(write("t.csv", "prompt,label", *(f"p{i},{i}" for i in range(1001))))
    with pytest.raises(InputError, match="--prompts"):
        task.split(0)
    assert len(task.split(0, 100).prompts) == 100
    assert set(task.classes) == {"≤ 500", "> 500"}
