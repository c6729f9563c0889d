"""Files that a model can be loaded from wrongly: each is right or refused."""

import json
import os
import shutil
from functools import partial

import pytest
import torch
import transformers
from helpers import in_four_bits, tiny_model, with_adapter
from huggingface_hub.errors import GatedRepoError
from safetensors.torch import load_file, save_file

import frontend_torch as ft
from frontend_torch.loading.digest import digest
from frontend_torch.loading.files import explained
from frontend_torch.loading.isolation import FETCHERS, no_fetched_code
from frontend_torch.loading.load import count_layers
from frontend_torch.loading.precision import placement

load = partial(ft.load_model, device_map="cpu")
QUERIES = "model.layers.0.self_attn.q_proj"


@pytest.fixture
def folder(model_folder, tmp_path):
    return shutil.copytree(model_folder, tmp_path / "model")


@torch.no_grad()
def logits(model):
    return model.hf(torch.tensor([[0, 4, 5, 6, 7]])).logits


def saved(model, folder):
    model.hf.save_pretrained(folder)
    model.tokenizer.save_pretrained(folder)
    return folder


def configure(folder, file="config.json", **changes):
    (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | changes))


def add_weights(folder, *names):
    weights = load_file(folder / "model.safetensors") | {name: torch.ones(1) for name in names}
    save_file({name: w.clone() for name, w in weights.items()}, folder / "model.safetensors")


def quantised_as(method):
    return partial(configure, quantization_config={"quant_method": method, "bits": 4})


def drop_tokenizer(folder):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    configure(folder, model_type="gemma")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (partial(configure, num_hidden_layers=5), "would be random"),
        (partial(configure, num_hidden_layers=3), "no place for, such as model.layers.3"),
        (partial(configure, intermediate_size=16), "do not have the shapes"),
        (lambda f: add_weights(f, f"{QUERIES}.weight_scale"), "no place for.*weight_scale"),
        (lambda f: add_weights(f, f"{QUERIES}.bias"), "no place for.*q_proj.bias"),
        (lambda f: add_weights(f, "lm_head.bias"), "no place for.*lm_head.bias"),
        *[(quantised_as(name), f"quantised as {name}") for name in ("modelopt", "gptq", "awq")],
        (drop_tokenizer, "no tokenizer files"),
        (lambda f: os.truncate(f / "model.safetensors", 50_000), "truncated"),
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "safetensors"),
    ],
)
def test_files_that_would_give_another_model_get_one_line(folder, spoil, message):
    spoil(folder)
    with pytest.raises(ValueError, match=message) as caught:
        load(folder)
    assert "\n" not in str(caught.value)


def test_other_towers_heads_and_old_tables_are_harmless(folder, tiny):
    add_weights(
        folder, "v_head.weight", "visual.blocks.0.w", "model.layers.0.self_attn.masked_bias"
    )
    assert torch.equal(logits(load(folder)), logits(tiny("llama")))


def test_a_gated_model_gets_the_advice_to_log_in(monkeypatch):
    def gated(*args, **kwargs):
        raise OSError("401") from GatedRepoError.__new__(GatedRepoError)

    monkeypatch.setattr("transformers.utils.cached_file", gated)
    with pytest.raises(ValueError, match=r"is gated.*hf auth login"):
        load("some/model")


def test_a_precision_in_the_text_config_counts():
    config = transformers.AutoConfig.for_model("qwen3_5", text_config={"dtype": "bfloat16"})
    assert placement(config, "auto", None) == ("auto", torch.bfloat16)


def test_quantising_a_few_of_the_weights_is_refused_or_named(tiny, tmp_path):
    with pytest.raises(ValueError, match="only 11% of the weights"):
        load(saved(tiny("mixtral"), tmp_path), quantize="nf4")
    assert in_four_bits(tiny("mixtral")).quantization == "nf4 (11% of the weights)"


def test_options_reach_a_model_that_was_saved_quantised(tiny, tmp_path):
    rounded = in_four_bits(tiny("llama"), bnb_4bit_compute_dtype=torch.bfloat16)
    model = load(saved(rounded, tmp_path), dtype="float32")
    assert model.quantization == "nf4" and model.is_exact
    assert torch.equal(logits(model), logits(in_four_bits(tiny("llama"))))
    with pytest.raises(ValueError, match="cannot be loaded as int8"):
        load(tmp_path, quantize="int8")


def test_fp8_weights_are_expanded_with_their_scales(folder, tokenizer):
    weights, expected = load_file(folder / "model.safetensors"), tiny_model("llama", tokenizer)
    for name in [name for name in weights if "_proj" in name]:
        weights[name] = (64 * weights[name]).to(torch.float8_e4m3fn)
        weights[f"{name}_scale_inv"] = torch.full([n // 16 for n in weights[name].shape], 1 / 64)
        expected.hf.get_parameter(name).data = weights[name].float() / 64
    save_file({name: w.clone() for name, w in weights.items()}, folder / "model.safetensors")
    configure(folder, quantization_config={"quant_method": "fp8", "weight_block_size": [16, 16]})
    torch.testing.assert_close(logits(model := load(folder)), logits(expected))
    assert model.quantization is None


def test_an_adapter_folder_loads_with_its_base(model_folder, tmp_path):
    tuned = with_adapter(load(model_folder))
    tuned.hf.save_pretrained(tmp_path)
    model = load(tmp_path, blocks="model.layers")
    assert torch.equal(logits(model), logits(tuned)) and count_layers(tmp_path) == 4
    assert (model.name, model.base["model"]) == (str(tmp_path), model_folder)
    assert load(tmp_path, quantize="nf4").quantization == "nf4"
    configure(tmp_path, "adapter_config.json", target_modules=["q_proj"])
    with pytest.raises(ValueError, match="have no place in its base"):
        load(tmp_path)


def test_no_kernel_is_fetched_and_the_settings_are_put_back(folder, monkeypatch):
    asked = []
    for module, function in FETCHERS.items():
        monkeypatch.setattr(pytest.importorskip(module), function, lambda *a, **_: asked.append(a))
    monkeypatch.setenv("USE_HUB_KERNELS", "YES")
    configure(folder, attn_implementation="kernels-community/flash-attn2")
    model = load(folder)
    assert model.config._attn_implementation == "sdpa" and not model.hf.use_kernels
    with no_fetched_code(), pytest.raises(FileNotFoundError, match="never run"):
        transformers.integrations.hub_kernels.get_kernel("kernels-community/rwkv")
    assert not asked and os.environ["USE_HUB_KERNELS"] == "YES"
    assert "DISABLE_SAFETENSORS_CONVERSION" not in os.environ


@pytest.mark.parametrize("family", ["gpt2", "mixtral", "mamba", "gemma2"])
def test_untrained_weights_are_drawn_as_the_family_draws_them(tiny, tmp_path, family):
    (saved(tiny(family), tmp_path) / "model.safetensors").unlink()
    ours, own = (
        dict(m.hf.named_parameters()) for m in (load(tmp_path, untrained=True), tiny(family))
    )
    assert ours.keys() == own.keys()
    for name, weight in own.items():
        if weight.numel() >= 1000 or weight.std() == 0:
            found, expected = torch.std_mean(ours[name]), torch.std_mean(weight)
            torch.testing.assert_close(found, expected, rtol=0.15, atol=0.03)


def test_untrained_weights_follow_the_seed_alone(folder):
    state = torch.get_rng_state()
    first, again, other = (load(folder, untrained=True, seed=seed) for seed in (1, 1, 2))
    assert torch.equal(state, torch.get_rng_state())
    assert digest(first) == digest(again) != digest(other)
    assert other.name == f"{folder} (untrained, seed 2)"
    for options in ({"quantize": "nf4"}, {"dtype": "bfloat16"}):
        rounded = logits(load(folder, untrained=True, seed=1, **options)).float()
        assert 0 < torch.dist(rounded, logits(first)) < 0.5 * torch.dist(rounded, logits(other))


def test_weights_are_never_taken_from_a_pull_request(monkeypatch):
    """The hub is a stand-in whose repository has no safetensors."""
    asked, library = [], transformers.modeling_utils
    monkeypatch.setattr(library, "cached_file", lambda *_, **__: None)
    monkeypatch.setattr(library, "auto_conversion", lambda *a, **_: asked.append(a))
    monkeypatch.setattr(library, "is_offline_mode", lambda: False)
    with pytest.raises(ValueError, match=r"file named model\.safetensors"), explained("some/model"):
        library._get_resolved_checkpoint_files(
            "some/model", None, None, True, None, False, download_kwargs={"revision": "main"}
        )
    assert not asked
