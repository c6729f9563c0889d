import json
from collections import Counter

import pytest
from helpers import run_cli

from core_jax.circuits.selection import pruned, pruned_once, ranking
from sheaflens import InputError
from sheaflens.circuits import check_pairing, generate_task, read_circuit, read_graph, read_task
from sheaflens.measures.causal.search import SHARES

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
    assert list(map(str, circuit.members)) == ["1.10@S+1", "0.1@S+1", "mlp1@end"]
    assert circuit.edges == ((0, 2), (1, 2), (1, 0))


def test_toml_as_people_type_it(write):
    typed = ROLES.replace("roles", "Roles").replace("heads", "HEAD").replace("mlps", "MLPs")
    typed = typed.replace("late", '"cafe\u0301"').replace("\n", "\r\n")
    circuit = read_circuit(write("c.TOML", "\ufeff```toml", 'Edge = "1.10 -> café"', typed, "```"))
    assert circuit.members == read_circuit(write("clean.toml", ROLES)).members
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
    assert (len(circuit.members), len(circuit.edges), len(task.prompts)) == (sites, edges, 1000)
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
        ('wires = ["a3.h3->m1"]\n' + ROLES, "touches a3.h3"),
        ("mlps_run = true\n" + ROLES, "heads alone"),
    ],
)
def test_bad_circuits_are_refused(write, text, message):
    with pytest.raises(InputError, match=f"c.toml: .*{message}"):
        read_circuit(write("c.toml", text))


def test_every_prompt_needs_the_circuits_marks(write):
    task = read_task(write("t.csv", HEADER, *ROWS, "A dog,a,is,are"))
    with pytest.raises(InputError, match=r"position S is missing from 1 .* 'A dog'"):
        check_pairing(read_circuit(write("c.toml", ROLES)), task)


@pytest.mark.parametrize(
    "top",
    ["", 'wires = ["input->a0.h1<v>", "a0.h1 -> m1"]\nchosen_on = ["ab"]', "mlps_run = false"],
)
def test_a_circuit_is_read_as_it_was_written(write, top):
    roles = ROLES + 'position = "all"' if "wires" in top else ROLES.partition("[roles.late")[0]
    circuit = read_circuit(write("c.toml", 'edges = ["0.1 -> 1.10"]', top, roles))
    again = read_circuit(write("c.toml", circuit.as_text()))
    assert again == circuit
    assert list(map(vars, again.members)) == list(map(vars, circuit.members))
    assert (circuit.mlps_run, circuit.members[-1].everywhere) == (not top, "wires" in top)


GRAPH = {
    "cfg": {"n_layers": 2, "n_heads": 2, "parallel_attn_mlp": False, "d_model": 8},
    "nodes": {"input": True, "a0.h1": {"in_graph": True}, "m1": True, "a1.h0": False},
    "edges": {
        "a0.h1->m1": {"score": -0.5, "in_graph": True},
        "a0.h1->a1.h0<k>": {"score": 2, "in_graph": True},
        "m1->logits": {"score": 0.25, "in_graph": False},
    },
}


def test_a_graphs_json_is_read_and_written(write):
    scores = read_graph(path := write("g.json", json.dumps(GRAPH)))
    assert (scores["a0.h1->a1.h0<k>"], scores["input->m0"], len(scores.graph)) == (2, 0, 46)
    assert read_circuit(path).wires == ("a0.h1->m1",)  # a1.h0 is switched off
    written = json.loads(scores.as_text())
    assert written["cfg"] == GRAPH["cfg"]
    assert written["edges"]["a0.h1->m1"] == GRAPH["edges"]["a0.h1->m1"]
    again = read_graph(write("h.json", scores.as_text()))
    assert (again.scores == scores.scores).all()
    assert (again.kept == scores.kept).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": {"m1->a0.h0<q>": {}}}, "has no edge m1->a0.h0<q>"),
        ({"edges": {"a0.h0->a1.h0": {}}}, "Unknown edge"),
        ({"edges": {"m0->m1": {"score": "high"}}}, "give a graph's JSON"),
        ({"cfg": {"n_layers": 999, "n_heads": 999}}, "over the limit"),
        ({"edges": {}}, "no edge .* with in_graph"),
    ],
)
def test_bad_graphs_are_refused(write, change, message):
    with pytest.raises(InputError, match=message):
        read_circuit(write("g.json", json.dumps(GRAPH | change)))


def test_mibs_graph_prunes_to_the_published_sizes(corpora):
    scores = read_graph(corpora / "mib" / "ioi-eap-ig.json.gz")
    order, graph = ranking(scores.scores), scores.graph
    sizes = [len(pruned_once(order[: int(share * len(graph))], graph.ends)) for share in SHARES[:7]]
    assert (len(graph), sizes) == (32_491, [21, 45, 146, 276, 608, 1574, 3212])
    assert len(pruned(order[:162], graph.ends)) == 145
