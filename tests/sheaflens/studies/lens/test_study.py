import json
from functools import partial

import jax
import numpy as np
import pytest
import torch
from helpers import FAMILIES, lens_model, tiny_model
from typer.testing import CliRunner

import bridge
import sheaflens as sl
from core_jax.lens.symmetry import permutation_errors, token_maps
from frontend_torch.lens.weights import NoTokenPaths, token_paths
from frontend_torch.texts.spans import continuation
from sheaflens.circuits import Prompt, Task, generate_task, make_circuit, read_circuit, read_task
from sheaflens.circuits.generators import NAMES
from sheaflens.cli import app
from sheaflens.measures.performance import performance
from sheaflens.running.tasks import bind
from sheaflens.studies.lens import find_induction
from sheaflens.studies.lens.binding import place

CIRCUIT = """
edges = ["<b>$x$ -> late"]
[roles]
"<b>$x$" = { heads = ["0.1", "1.2"], position = "S" }
late = { heads = ["2.0", "3.3"], mlps = [3], copies = true }
"""
SIZES = {"n_random": 19, "probes": 2, "edge_rank": 2, "causal": False}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("claim")
    texts = sorted({text for text, _ in sl.read_pairs()})[:40]
    rows = [
        {
            "prompt": "{} [[S:{}]] {}".format(*text.split(" ", 2)),
            "label": ("<i>one", "[red]two")[i % 2],
            "answer": "the",
            "wrong": "a",
            "condition": "xy"[i // 20],
        }
        for i, text in enumerate(texts)
    ]
    (folder / "prompts.json").write_text(json.dumps(rows))
    words = json.dumps(["the", "a", "to", "in", "of", "zyzzyva"])
    (folder / "task.toml").write_text(f'prompts = "prompts.json"\nsymmetry = {words}')
    (folder / "circuit.toml").write_text(CIRCUIT)
    return folder / "circuit.toml", folder / "task.toml"


def test_the_command_runs_all_six_criteria_from_files(files, model_folder, tmp_path):
    claim = ["--circuit", str(files[0]), "--task", str(files[1]), "--compare", model_folder]
    sizes = ["--random", "19", "--probes", "2", "--edge-rank", "2", "--out", str(tmp_path)]
    run = CliRunner().invoke(app, ["lens", model_folder, *claim, *sizes], catch_exceptions=False)
    result, page = (
        sl.load(tmp_path),
        (tmp_path / "report.html").read_text(),
    )
    outcomes = {code: found["outcome"] for code, found in result.details["criteria"].items()}
    assert outcomes.pop("c13") == "fail"
    assert outcomes == dict.fromkeys(["c10", "m10", "c11", "m11", "m12"], "inconclusive")
    assert {name.split(".")[0] for name in result.summary} >= {*outcomes, "c13", "task"}
    assert result["m12.ratio"].value < 1e-5  # the model against itself
    assert any("zyzzyva" in note for note in result.notes)
    assert set(result.answers) == {"lens.geometry", "lens.faithfulness", "lens.necessity"}
    assert result.answers["lens.necessity"].outcome == "no"
    assert "edge agreement" in run.output
    assert "It needs 400 distinct prompts" in run.output
    assert "&lt;i&gt;one" in page
    assert "<i>" not in page


def test_results_do_not_depend_on_a_heads_coordinates(files, tokenizer):
    model = tiny_model("llama", tokenizer)
    before = sl.lens(model, *files, **SIZES)
    mixing = torch.eye(8) + 0.2 * torch.randn(8, 8, generator=torch.Generator().manual_seed(0))
    for block in model.blocks:
        values, output = block.self_attn.v_proj.weight.data, block.self_attn.o_proj.weight.data
        values.copy_(torch.block_diag(*[mixing] * 2).T @ values)
        output.copy_(output @ torch.block_diag(*[mixing.inverse()] * 4).T)
    after = sl.lens(model, *files, **SIZES)
    for name in sorted(set(before.summary) - {"c10.rank"}):
        values = np.array([before[name].value, after[name].value], float)
        np.testing.assert_allclose(*values, rtol=0.01, atol=1e-3, err_msg=name)
    assert "No second model was given" in str(before)


@pytest.mark.parametrize("family", [*FAMILIES, "serial_neox"])
def test_the_study_runs_on_every_family(files, tokenizer, family):
    # One head size for all, so that they share compiled kernels.
    sizes = {"head_dim": 8} if "head_dim" in FAMILIES.get(family, ()) else {}
    result = sl.lens(lens_model(family, tokenizer, **sizes), *files, **SIZES)
    names = ("c10.anisotropy", "m10.mean", "c11.angle", "m11.ratio", "c13.group")
    assert all(abs(result[name].value) > 0 for name in names)


def test_symmetry_is_skipped_where_heads_do_more_than_average_values(files, tiny, monkeypatch):
    def refuse(*_):
        raise NoTokenPaths("Its heads have gates.")

    monkeypatch.setattr("sheaflens.studies.lens.geometry.token_paths", refuse)
    found = sl.lens(tiny("llama"), *files, **SIZES).details["criteria"]["c13"]
    assert (found["outcome"], found["reason"]) == ("skipped", "Its heads have gates.")


def test_an_edge_within_a_parallel_block_is_refused(files, tokenizer):
    roles = {"a": {"heads": ["1.0"]}, "b": {"mlps": [1]}}
    claim = make_circuit("mine", roles, ["a -> b"]), read_task(files[1])
    assert place(lens_model("serial_neox", tokenizer), *claim).reaches(0, 1)
    with pytest.raises(sl.InputError, match="backward in a parallel block"):
        place(lens_model("gpt_neox", tokenizer), *claim)


@pytest.mark.parametrize(
    ("roles", "edges", "options", "message"),
    [
        ({"a": {"heads": ["1.4"]}}, [], {}, "has 1.4, but .* heads 0 to 3"),
        ({"a": {"mlps": [4]}}, [], {}, "has mlp4, but .* layers 0 to 3"),
        ({"a": {"heads": ["1.0"], "position": "V"}}, [], {}, "position V is missing"),
        ({"a": {"heads": ["1.0"], "position": "end+1"}}, [], {}, "outside the prompt"),
        ({"a": {"mlps": [0]}, "b": {"mlps": [1], "position": "S"}}, ["a -> b"], {}, "backward"),
        ({"a": {"mlps": [0]}}, [], {"n_random": 5}, "--random"),
        ({"a": {"mlps": [0]}}, [], {"rank": 9}, "--rank"),
        ({"a": {"mlps": [0]}}, [], {"compare_circuit": "induction"}, "second model"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(files, tiny, roles, edges, options, message):
    model, calls = tiny(), []
    counting = model.blocks[0].register_forward_pre_hook(lambda *_: calls.append(1))
    with counting, pytest.raises(sl.InputError, match=message):
        sl.lens(model, make_circuit("mine", roles, edges), files[1], **options)
    assert not calls


def test_built_in_circuits_are_not_forced_on_another_model(tiny):
    with pytest.raises(sl.InputError, match="published for GPT-2 small"):
        sl.lens(tiny(), "ioi")
    with pytest.raises(sl.InputError, match="no induction head"):
        sl.lens(tiny(), "induction")


def test_sites_that_see_no_difference_between_prompts_are_refused(tiny):
    task = Task("t", tuple(Prompt.marked(f"[[S:Say]] {i}", "ab"[i % 2]) for i in range(40)))
    with pytest.raises(sl.InputError, match="never vary"):
        sl.lens(tiny(), make_circuit("mine", {"a": {"mlps": [1], "position": "S"}}), task)


@pytest.mark.weights
@pytest.mark.parametrize("name", ["ioi", "induction", "greater-than"])
def test_gpt2_does_each_built_in_task(gpt2, name):
    task = generate_task(name, partial(continuation, gpt2), 40)
    place(gpt2, read_circuit(name), task)
    done = performance(bind(gpt2, task), jax.random.key(0))
    assert done.figures["accuracy"].low > 0.75
    assert done.doubt is None


@pytest.mark.weights
def test_gpt2s_induction_heads_are_found(gpt2):
    # On random tokens 3.7 attends to the previous token more than the published 2.2 does.
    differing = set(find_induction(gpt2).members) ^ set(read_circuit("induction").members)
    assert {site.name for site in differing} == {"2.2", "3.7"}


@pytest.mark.weights
def test_gpt2s_name_movers_are_its_most_equivariant_heads(gpt2):
    ids = [continuation(gpt2, f" {name}")[0] for name in NAMES]
    errors = permutation_errors(token_maps(*map(bridge.to_jax, token_paths(gpt2, range(12), ids))))
    group, trace = np.asarray(errors.group), np.asarray(errors.trace)
    assert group[9, 9] == group[1:].min() > 0.2
    assert group[[9, 9, 10, 10, 11], [9, 6, 0, 7, 10]].max() < 1 < np.median(group)
    assert max(trace[10, 7], trace[11, 10]) < 0 < trace[9, 9]
