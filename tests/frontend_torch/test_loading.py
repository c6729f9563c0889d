import json
import shutil

import pytest
import torch
import transformers
from helpers import KINDS, LLAMA_LIKE, VOCAB, tiny_model

import frontend_torch as ft
from frontend_torch.loading.checks import check_stream
from frontend_torch.loading.digest import digest

TEXTS = ["The cat sat.", "A much longer text, which goes on for quite a few more tokens."]


@pytest.fixture(scope="module")
def folder(tokenizer, tmp_path_factory):
    """Wide enough for bitsandbytes' blocks of 64."""
    path = tmp_path_factory.mktemp("wide")
    options = {"hidden_size": 128, "intermediate_size": 256, "initializer_range": 0.05}
    tiny_model("llama", tokenizer, **options).hf.save_pretrained(path)
    tokenizer.save_pretrained(path)
    return path


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "options",
    [{"dtype": "bfloat16"}, {"dtype": "float16"}, {"quantize": "nf4"}, {"quantize": "int8"}],
)
def test_low_precision_models_are_read_edited_and_steered(folder, device, options):
    exact, model = (ft.load_model(folder, device_map=device, **o) for o in ({}, options))
    assert model.quantization == options.get("quantize")
    assert model.fingerprint == pytest.approx(exact.fingerprint, rel=0.01, abs=1e-6)
    assert digest(model) not in (None, digest(exact))
    rows, nothing = ft.tokenize(model, TEXTS), ft.Edits.nothing(128)
    ours, truth = (ft.capture_pooled(m, rows, [2])[2].vectors for m in (model, exact))
    assert ours.dtype == torch.float32 and 0 < (ours - truth).norm() < 0.35 * truth.norm()
    edits = ft.Edits.join([nothing, ft.Edits.shifts(torch.ones(1, 1, 128))])
    effects = ft.edit_effects(model, ft.capture_streams(model, rows, [2])[2], edits)
    assert effects[:, 0].max() < 1e-6 and effects[:, 1].min() > 1e-3
    ids, reach = torch.tensor(rows[:1], device=model.device), ft.Reach(ft.Site.residual(2))
    with torch.no_grad():
        plain = model.hf(ids).logits
        with ft.steer(model, {reach: nothing}):
            assert torch.equal(model.hf(ids).logits, plain)
    unsteered, steered = ft.generate(model, rows, {reach: edits}, ft.Decoding(4))
    assert unsteered != steered


@pytest.mark.gpu
def test_a_model_split_over_devices_gives_the_same_effects(folder):
    places = {"model.embed_tokens": 0, "model.rotary_emb": 0, "model.norm": 0, "lm_head": 0}
    places |= {f"model.layers.{i}": "cpu" if i % 2 else 0 for i in range(4)}
    edits, found = ft.Edits.shifts(torch.ones(1, 1, 128)), []
    for device_map in ("cpu", places):
        model = ft.load_model(folder, device_map=device_map)
        stream = ft.capture_streams(model, ft.tokenize(model, TEXTS), [2])[2]
        found.append(ft.edit_effects(model, stream, edits).cpu())
    torch.testing.assert_close(*found, rtol=1e-3, atol=1e-5)


def test_remote_code_is_never_run(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    config = {"model_type": "custom", "auto_map": {"AutoConfig": "custom.Config"}}
    (copy / "config.json").write_text(json.dumps(config))
    (copy / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(ValueError, match="remote code"):
        ft.load_model(copy)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("family", KINDS)
def test_every_family_passes_the_checks_at_loading(tiny, family):
    check_stream(tiny(family))


def test_a_model_that_sees_later_tokens_is_refused(tokenizer, tmp_path):
    config = transformers.BertConfig(vocab_size=VOCAB, initializer_range=0.2, **LLAMA_LIKE)
    for part in (transformers.BertLMHeadModel(config), tokenizer):
        part.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="a token sees those after it"):
        ft.load_model(tmp_path, device_map="cpu")


def test_a_list_that_is_not_the_blocks_is_refused(tokenizer):
    hf = tiny_model("gpt2", tokenizer).hf
    hf.transformer.adapters = torch.nn.ModuleList(torch.nn.Identity() for _ in range(4))
    with pytest.raises(ValueError, match="do not each run once"):
        check_stream(ft.Model(hf, tokenizer, blocks="transformer.adapters"))


@pytest.mark.weights
def test_a_hub_model_knows_its_commit(gpt2):
    assert len(gpt2.revision) == 40 and int(gpt2.revision, 16)
