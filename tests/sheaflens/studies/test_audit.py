import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import KINDS, run_cli
from safetensors.numpy import save_file

import sheaflens as sl
from bench.calibration import Trial
from bench.calibration.audit import on_activations
from bench.planted import WIDTH, planted
from sheaflens import InputError, Site
from sheaflens.circuits import read_task
from sheaflens.circuits.task.agreement import agreement
from sheaflens.results.details.audit import Features, LayerMap, Setup
from sheaflens.running.tasks import bind
from sheaflens.running.tasks.placing import effects, place
from sheaflens.storage.directions import read_directions
from sheaflens.studies.audit import audit, find_direction

QUICK = {"n_nulls": 19, "evidence": False}


@pytest.fixture(scope="module")
def built():
    return planted()


def outcome(result):
    return result.answers["audit"].outcome


def hooked(model, module, tokens, change):
    """The last logits of one plain pass, with torch's own hook on the module's output."""

    def hook(module, args, output):
        states = change((output if torch.is_tensor(output) else output[0]).clone())
        return states if torch.is_tensor(output) else (states, *output[1:])

    with torch.no_grad(), module.register_forward_hook(hook):
        return model.hf(torch.tensor([tokens]), use_cache=False).logits[0, -1]


@pytest.mark.parametrize("family", KINDS)
def test_an_interchange_equals_plain_hooks(tiny, family):
    model, words = tiny(family), ("man", "zebra crossing", "city")
    rows = [
        {"prompt": f"The [[x:{a}]] in it", "corrupt": f"A [[x:{b}]] in it"}
        | {"answer_id": 7, "wrong_id": 9}
        for a, b in zip(words, words[::-1], strict=True)
    ]
    bound = bind(model, read_task(rows))
    u = torch.linalg.qr(torch.randn(model.width, 2, generator=torch.Generator().manual_seed(0)))[0]
    (placed,) = place(bound, [Site.residual(2)], ["x"])
    (found,) = effects(bound, [placed.swap(u.numpy()[None])], "")
    suffix = len(model.tokenizer(" in it")["input_ids"])
    for own, twin, lowered in zip(bound.tokens, bound.twins.tokens, found[:, 0], strict=True):
        seen, block = [], model.blocks[1]
        hooked(model, block, twin, lambda h, seen=seen: seen.append(h[0, -1 - suffix]) or h)

        def swap(h, source=seen[0]):
            h[0, -1 - suffix] += u @ u.T @ (source - h[0, -1 - suffix])
            return h

        change = hooked(model, block, own, lambda h: h) - hooked(model, block, own, swap)
        assert lowered == pytest.approx(float(change[7] - change[9]), abs=2e-4)


def test_the_used_direction_gets_yes_and_a_decodable_one_no(built, tmp_path):
    used = audit(built.model, sl.Subspace(-3 * built.used, 0, "mine"), built.task, n_nulls=19)
    assert outcome(used) == "yes"
    assert used["audit.recovered"].value == pytest.approx(1, abs=0.02)
    assert used["audit.lost"].value == pytest.approx(1, abs=0.02)
    assert used["audit.flipped"].value == 1
    assert used["audit.addition.slope"].low > 0 == used["audit.addition.wrong_way"].value
    grid = used.detail("audit_map", LayerMap)
    np.testing.assert_allclose(
        grid.whole[-1], [name == "end" for name in grid.positions], atol=1e-4
    )
    unused = audit(built.model, built.unused, built.task, site=0, n_nulls=19)
    assert (outcome(unused), unused["audit.decoded"].value) == ("no", 1)
    used.save(tmp_path / "out")
    assert sl.load(tmp_path / "out") == used
    assert "We tested a direction (mine)" in (tmp_path / "out/report.html").read_text()
    assert (
        abs(read_directions(tmp_path / "out/direction").arrays[Site.residual(0)] @ built.used)
        > 0.99
    )


@pytest.mark.parametrize("method", ["mean_difference", "probe", "das"])
def test_each_method_finds_the_planted_direction(built, method):
    first, second = built.task.divide((1, 1))
    u = find_direction(built.model, first, 2, method=method)
    assert abs(np.asarray(u.basis)[:, 0] @ built.used) > 0.6
    result = audit(built.model, u, built.task, **QUICK)
    assert (outcome(result), result["audit.shuffled.p"].value) == ("yes", 0.05)
    assert result.detail("audit", Setup).n_test == len(second)
    assert any("were used to fit" in note for note in result.notes)


def test_prompts_that_fitted_never_test(built):
    seen = []

    def fit(x, labels):
        seen.append(len(x))
        return x[labels == "b"].mean(0) - x[labels == "a"].mean(0)

    u = find_direction(built.model, built.task, 2, method=fit)
    result = audit(built.model, u, built.task, **QUICK)
    assert seen == [120] + [60] * 20
    same = audit(built.model, "mean_difference", built.task, site=2, **QUICK)
    assert result["audit.recovered"].value == pytest.approx(same["audit.recovered"].value, abs=1e-4)
    brought = audit(built.model, built.used, built.task, site=2, refit=fit, **QUICK)
    assert (outcome(brought), brought["audit.shuffled.p"].value) == ("yes", 0.05)


def test_a_search_finds_the_layer_whose_row_is_real(built):
    rows = np.random.default_rng(0).normal(size=(4, WIDTH))
    rows[0], rows[2] = 0, built.used
    result = audit(built.model, rows, built.task, layers="all", **QUICK)
    assert (outcome(result), result.settings["layer"]) == ("yes", 2)
    assert "own best layer" in str(result)


@pytest.mark.parametrize("count", [6, 40])
def test_many_features_give_one_ranked_table(built, count):
    features = np.random.default_rng(0).normal(size=(count, WIDTH))
    features[1], features[2], features[5] = 0, built.unused, built.used
    result = audit(built.model, features, built.task, site=1, **QUICK)
    table = result.detail("audit_features", Features)
    assert [row.name for row in table.rows if row.outcome == "yes"] == ["feature 5"]
    assert (len(table.rows), table.rows[0].name, outcome(result)) == (count - 1, "feature 5", "yes")
    assert "1 got a yes" in str(result)


def test_without_twins_the_direction_is_ablated(built):
    alone = replace(built.task, prompts=[replace(p, corrupt=None) for p in built.task.prompts])
    result = audit(built.model, "probe", alone, site=2, position="all", **QUICK)
    assert (outcome(result), "audit.recovered" in result.summary) == ("yes", False)
    assert 0.5 < result["audit.lost"].value < result["audit.whole_site"].high


def test_only_what_the_output_weights_see_does_anything(built):
    down = built.model.blocks[1].mlp.down_proj.weight.detach()
    _, _, axes = torch.linalg.svd(down)
    figures = []
    for u in (axes[0] + axes[-1], axes[0]):
        result = audit(built.model, u, built.task, site=Site.neurons(1), n_nulls=19)
        figures.append([result[f"audit.{n}"].value for n in ("outside_null_space", "recovered")])
    assert figures[0][0] == pytest.approx(figures[1][1], abs=1e-6)
    assert figures[0][0] != pytest.approx(figures[0][1], abs=1e-6)


def test_what_could_not_show_an_effect_is_inconclusive(built):
    def because(task, model=built.model, direction=built.used, **options):
        result = audit(model, direction, task, site=0, **QUICK, **options)
        assert outcome(result) == "inconclusive"
        return result.answers["audit"].because

    prompts = built.task.prompts
    backward = [replace(p, answers=p.wrong, wrong=p.answers) for p in prompts]
    assert "does not do the task" in because(replace(built.task, prompts=backward))
    idle = [replace(p, corrupt=replace(p.corrupt, text=f"no {p.text}")) for p in prompts]
    assert "twins do not change" in because(replace(built.task, prompts=idle))
    assert "KL has no sign" in because(built.task, metric="kl")
    rounded = planted().model
    rounded.hf.bfloat16()
    assert "rounding" in because(built.task, rounded, built.unused)


def test_noise_seldom_passes(built):
    rates = list(on_activations(Trial(count=5), built.model, built.task))
    outcomes = [outcome for rate in rates if rate.null for outcome in rate.outcomes]
    assert (len(outcomes), "inconclusive" in outcomes) == (20, False)
    assert outcomes.count("no") >= 18


@pytest.mark.parametrize(
    ("direction", "options", "message"),
    [
        (np.ones(7), {"site": 1}, "has width 7, but .* has width 48"),
        (np.zeros(WIDTH), {"site": 1}, "it is zero"),
        (np.full(WIDTH, np.nan), {"site": 1}, "inf or NaN"),
        (np.full((9, WIDTH), np.inf), {"site": 1}, "inf or NaN"),
        (np.ones(WIDTH), {}, "does not say its layer"),
        (np.ones((3, WIDTH)), {"site": 1}, "--rows"),
        ("probe", {"position": "verb"}, "position verb is missing"),
        ("probe", {"position": 1, "site": 0}, "do not differ"),
        ("probe", {"rank": 2}, "rank of at most 1"),
        ("prob", {}, "mean_difference, probe or das"),
        ("probe", {"n_nulls": 5}, "from 19"),
    ],
)
def test_bad_input_gets_one_line(built, direction, options, message):
    with pytest.raises(InputError, match=message):
        audit(built.model, direction, built.task, **options)


def test_no_pickle_is_read(tmp_path):
    np.save(tmp_path / "a.npy", np.array([{"u": 1}]), allow_pickle=True)
    torch.save({"probe": Trial()}, tmp_path / "a.pt")
    for name in ("b.npy", "b.pkl", "b.pt"):
        (tmp_path / name).write_bytes(pickle.dumps(np.ones(3)))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="is a pickle"):
            read_directions(path)


@pytest.mark.parametrize(
    ("path", "config", "site"),
    [
        ("a/sae_weights.safetensors", {"hook_name": "blocks.2.hook_resid_pre"}, "residual.2"),
        (
            "a/sae_weights.safetensors",
            {"metadata": {"hook_name": "blocks.2.hook_resid_post"}},
            "residual.3",
        ),
        (
            "a/sae_weights.safetensors",
            {"hook_name": "blocks.1.attn.hook_z", "hook_head_index": 2},
            "head.1.2",
        ),
        ("layers.1/sae.safetensors", {"k": 32}, "residual.2"),
        ("layers.1.mlp/sae.safetensors", {}, "mlp.1"),
        ("h.1.attn/sae.safetensors", {}, "attention.1"),
        ("gemma-scope-2b-pt-res/layer_1/width_16k/average_l0_7/params.npz", {}, "residual.2"),
        ("gemma-scope-2b-pt-mlp/layer_1/width_16k/average_l0_7/params.npz", {}, "mlp.1"),
        ("somewhere/params.npz", {}, "None"),
    ],
)
def test_autoencoders_give_their_own_sites(tmp_path, path, config, site):
    file, arrays = (
        tmp_path / path,
        {"W_enc": np.ones((WIDTH, 5), "f"), "W_dec": np.eye(5, WIDTH, dtype="f")},
    )
    file.parent.mkdir(parents=True)
    np.savez(file, **arrays) if file.suffix == ".npz" else save_file(arrays, file)
    file.with_name("cfg.json").write_text(json.dumps(config))
    for given in (file, file.parent):
        ((found, array),) = read_directions(given).arrays.items()
        assert (str(found), array.shape) == (site, (5, WIDTH))


def test_rows_and_control_vectors_keep_their_layers(built, tmp_path):
    from gguf import GGUFWriter

    def axes(name, *layers, **options):
        sites = list(map(Site.residual, layers))
        found = read_directions(tmp_path / name, **options).at(built.model, sites, every=False)
        return {one.site.block: int(one.basis.argmax()) for one in found}

    torch.save(torch.eye(4, WIDTH).bfloat16(), tmp_path / "persona.pt")
    assert axes("persona.pt") == {0: 0, 1: 1, 2: 2}
    with pytest.raises(InputError, match="after the final norm"):
        axes("persona.pt", 3)
    np.savez(tmp_path / "a.npz", u=np.eye(3, WIDTH), v=np.ones(WIDTH))
    assert axes("a.npz#u", 2, rows="blocks") == {2: 1}
    assert axes("a.npz#u", 1, features=[2]) == {1: 2}
    writer = GGUFWriter(tmp_path / "v.gguf", "controlvector")
    for block in (0, 2):
        writer.add_tensor(f"direction.{block}", np.eye(WIDTH, dtype="f")[block])
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    assert axes("v.gguf") == {1: 0, 3: 2}


def test_the_command_runs_from_files(built, tmp_path, capsys):
    (
        built.model.hf.save_pretrained(tmp_path / "m"),
        built.model.tokenizer.save_pretrained(tmp_path / "m"),
    )
    lines = [
        f"{p.text},{p.corrupt.text},{p.answers[0]},{p.wrong[0]}" for p in built.task.prompts[:20]
    ]
    (tmp_path / "t.csv").write_text("\n".join(["base,corrupt,answer,wrong", *lines]))
    command = [
        "audit",
        tmp_path / "m",
        "--task",
        tmp_path / "t.csv",
        "--task-columns",
        "prompt=base",
    ]
    options = ["--direction", "probe", "--layers", "all", "--position", "-1", "--no-evidence"]
    assert not run_cli(*command, *options, "--out", tmp_path / "out")
    assert "Does the model use" in capsys.readouterr().out
    setup = sl.load(tmp_path / "out").detail("audit", Setup)
    assert setup.n_fit + setup.n_choose + setup.n_test == 20


@pytest.mark.weights
def test_gpt2_carries_the_subjects_number_in_one_direction(gpt2):
    result = audit(gpt2, "mean_difference", agreement(60), site=10, n_prompts=10, **QUICK)
    assert outcome(result) == "yes"
    assert 0.2 < result["audit.recovered"].low < result["audit.whole_site"].high
