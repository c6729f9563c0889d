"""A tiny model in which only three heads work: locate must find them, and the lens confirm them."""

import json
import random

import numpy as np
import pytest
import torch
from helpers import run_cli, tiny_model

import sheaflens as sl
from bench.calibration import Trial
from bench.calibration import circuits as calibration
from sheaflens.circuits import make_circuit, read_circuit, read_graph, read_task
from sheaflens.results.details.causal import CausalTests, Found
from sheaflens.studies.locate import locate

PLANTED = {"0.1", "1.2", "2.0"}
WORDS = ["the", "a", "to", "in", "of", "and", "on", "for"]
LENS = {"n_random": 19, "probes": 2, "edge_rank": 2}


def last_logits(model, text):
    with torch.no_grad():
        return model.hf(torch.tensor([[0, *model.tokenizer(text).input_ids]])).logits[0, -1]


@pytest.fixture(scope="module")
def model(tokenizer):
    model = tiny_model("llama", tokenizer)
    for layer, block in enumerate(model.blocks):
        gains = torch.tensor([2.0 if f"{layer}.{head}" in PLANTED else 0.01 for head in range(4)])
        block.self_attn.o_proj.weight.data *= gains.repeat_interleave(8)
        block.mlp.down_proj.weight.data *= 0.01
    return model


@pytest.fixture(scope="module")
def task_file(model, tmp_path_factory):
    """Each prompt's answers are the tokens that its twin lowers and raises most."""
    rng, rows = random.Random(0), []
    for _ in range(40):
        words, other = rng.sample(WORDS, 7), rng.choice(["is", "was"])
        texts = [" ".join([*words[:3], word, *words[4:]]) for word in (words[3], other)]
        clean, corrupt = (last_logits(model, text) for text in texts)
        change = 2 * clean - corrupt
        answers = {"answer_id": int(change.argmax()), "wrong_id": int(change.argmin())}
        rows.append({"prompt": texts[0], "corrupt": texts[1], **answers})
    path = tmp_path_factory.mktemp("task") / "pairs.jsonl"
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


@pytest.fixture(scope="module")
def found(model, task_file):
    return locate(model, task_file, faithfulness=0.97, n_random=19)


def test_a_heads_share_equals_plain_hooks(model, task_file, found):
    saved, rows = [], []

    def swap(module, args):
        saved.append(args[0][..., 16:24])
        return torch.cat([args[0][..., :16], saved[0], args[0][..., 24:]], 2)

    for prompt in read_task(task_file).prompts:
        clean = last_logits(model, prompt.text)
        saved.clear()
        with model.blocks[1].self_attn.o_proj.register_forward_pre_hook(swap):
            logits = [
                clean,
                last_logits(model, prompt.corrupt.text),
                last_logits(model, prompt.text),
            ]
        rows.append([float(x[prompt.answers[0]] - x[prompt.wrong[0]]) for x in logits])
    clean, corrupt, edited = np.mean(rows, 0)
    share = found["locate.head.1.2"]
    assert share.value == pytest.approx((clean - edited) / (clean - corrupt), abs=1e-4)
    assert share.low < share.value < share.high
    assert found["locate.residual.0.changed"].value == pytest.approx(1, abs=1e-4)
    assert found["locate.residual.0.end"].value == pytest.approx(0, abs=1e-4)


def test_the_planted_heads_are_found_and_pass_on_held_out_prompts(found):
    members = found.detail("found", Found).members
    assert {member.name for member in members} == PLANTED
    assert min(member.chance for member in members) > 0.9
    assert found.answers["locate.faithfulness"].outcome == "yes"
    # All passes through head 0.1, so any random circuit that holds it is as necessary.
    assert found["locate.necessity"].value == pytest.approx(1, abs=0.05)
    assert "could not stand out" in found.answers["locate.necessity"].because
    assert found["locate.faithfulness"].value == pytest.approx(1, abs=0.05)
    assert found["locate.minimality"].value == 1
    assert found["attribution.integrated.agreement.edges"].value > 0.8


def test_the_lens_reads_the_circuit_and_leaves_out_the_prompts_that_chose_it(
    model, task_file, found, tmp_path
):
    found.save(tmp_path)
    result = sl.lens(model, tmp_path / "circuit.toml", task_file, **LENS)
    assert result.detail("causal", CausalTests).prompts == 20
    assert result["lens.faithfulness"].value == pytest.approx(
        found["locate.faithfulness"].value, 1e-4
    )
    assert [result.answers[f"lens.{n}"].outcome for n in ("geometry", "faithfulness")] == [
        "yes"
    ] * 2
    assert "The two agree" in str(result)
    assert str(sl.load(tmp_path)) == str(found)


def test_junk_heads_get_another_answer(model, task_file):
    junk = make_circuit("junk", {"guess": {"heads": ["0.0", "1.1", "2.3"], "position": "all"}})
    result = sl.lens(model, junk, task_file, **LENS)
    assert [result.answers[f"lens.{n}"].outcome for n in ("faithfulness", "necessity")] == [
        "no"
    ] * 2
    assert result.answers["lens.geometry"].outcome != "yes"


def test_the_command_finds_edges_and_takes_its_graph_back(model, task_file, tmp_path):
    for part in (model.hf, model.tokenizer):
        part.save_pretrained(tmp_path / "model")
    options = ["--task", task_file, "--random", 19, "--positions", "end"]
    assert not run_cli(
        "locate", tmp_path / "model", *options, "--level", "edges", "--out", tmp_path / "a"
    )
    first, circuit = sl.load(tmp_path / "a"), read_circuit(tmp_path / "a" / "circuit.toml")
    assert {member.name for member in circuit.members} <= PLANTED
    assert set(circuit.wires) == set(read_circuit(tmp_path / "a" / "graph.json").wires)
    assert first["locate.area"].value < 0.05
    tried = dict(first.detail("found", Found).search)
    size = first.settings["size"]
    assert tried[size] >= 0.8 > max(share for n, share in [*tried.items(), (0, 0)] if n < size)
    graph = read_graph(tmp_path / "a" / "graph.json")
    again = locate(model, task_file, graph=graph, size=size, n_random=19, positions=["end"])
    assert again.artifacts["circuit.toml"].wires == circuit.wires
    assert again["locate.faithfulness"].value == pytest.approx(
        first["locate.faithfulness"].value, 1e-4
    )


def test_without_edges_patching_ranks_the_sites(model, task_file):
    with model.blocks[3].register_forward_hook(lambda _, __, y: y + 0.1):
        result = locate(model, task_file, size=3, n_random=19, positions=["end"])
        with pytest.raises(sl.InputError, match="cannot be split into edges"):
            locate(model, task_file, level="edges")
    assert {member.name for member in result.artifacts["circuit.toml"].members} == PLANTED
    assert any("no attribution" in note for note in result.notes)


def test_a_task_that_the_model_cannot_do_is_inconclusive(tiny, task_file):
    result = locate(tiny("gpt2"), task_file, size=6, n_random=19, positions=["end"])
    assert {answer.outcome for answer in result.answers.values()} == {"inconclusive"}
    assert "does not do the task" in str(result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"faithfulness": 80}, "at most 1"),
        ({"size": 21}, "has 20 sites"),
        ({"n_random": 5}, "--random"),
        ({"level": "heads"}, "Unknown level"),
        ({"positions": ["verb"]}, "position verb is missing"),
    ],
)
def test_bad_options_are_refused(model, task_file, options, message):
    with pytest.raises(sl.InputError, match=message):
        locate(model, task_file, **options)


def test_random_circuits_seldom_pass_and_planted_ones_do(model, task_file):
    circuit = make_circuit("planted", {"all": {"heads": sorted(PLANTED), "position": "all"}})
    rates = list(calibration.causal(Trial(60, given=model), circuit, read_task(task_file)))
    assert all(rate.holds for rate in rates)
    assert next(rate for rate in rates if "100%" in rate.case).share("yes") > 0.9
