from unittest import mock

import pytest
import torch
from helpers import in_four_bits, tiny_model

import frontend_torch as ft
from frontend_torch.effects import effect_metric
from frontend_torch.faster import kernels, products
from frontend_torch.faster.kernels import tanh_gelu, unembed
from frontend_torch.passes.hooks import at_layer, inference
from frontend_torch.passes.trimming import trimmed

TEXTS = ["The cat sat.", "A much longer text, which goes on for quite a few more tokens.", "Yes"]


def some_edits():
    torch.manual_seed(0)
    read, write = torch.linalg.qr(torch.randn(2, 3, 32, 4)).Q
    return read, write, torch.randn(32)


def full_pass(model, row, layer, read=None, write=None, center=None):
    def edit(h):
        return (
            h
            if read is None
            else torch.cat([h[:, :1], (h - (h - center) @ read @ write.T)[:, 1:]], 1)
        )

    with torch.no_grad(), at_layer(model, layer, edit):
        return model.hf(torch.tensor([row])).logits[0]


def divergence(clean, edited):
    return (clean.softmax(-1) * (clean.log_softmax(-1) - edited.log_softmax(-1))).sum(-1)


EFFECTS = {
    "kl": lambda clean, edited: divergence(clean, edited)[-1],
    "mean_kl": lambda clean, edited: divergence(clean, edited)[1:].mean(),
    "l2": lambda clean, edited: (clean - edited)[-1].norm(),
}


def assert_equals_full_passes(model, layer, effect):
    rows, (read, write, center) = ft.tokenize(model, TEXTS), some_edits()
    stream = ft.capture_streams(model, rows, [layer])[layer]
    ours = ft.edit_effects(model, stream, ft.Edits.ablations(read, write, center), effect=effect)
    expected = [
        [
            EFFECTS[effect](
                full_pass(model, row, layer), full_pass(model, row, layer, u, q, center)
            )
            for u, q in zip(read, write, strict=True)
        ]
        for row in rows
    ]
    torch.testing.assert_close(ours, torch.tensor(expected), rtol=2e-3, atol=1e-5)


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_replay_equals_hooked_full_passes(tiny, family):
    assert_equals_full_passes(tiny(family), 2, "kl")


@pytest.mark.parametrize("layer", [0, 3, 4])
@pytest.mark.parametrize("effect", EFFECTS)
@pytest.mark.parametrize("budget", [10, 1000])
def test_every_layer_effect_and_batch_size(tiny, layer, effect, budget):
    assert_equals_full_passes(
        ft.Model(tiny().hf, tiny().tokenizer, token_budget=budget), layer, effect
    )


def test_lower_blocks_do_not_run_again(tiny):
    model, calls = tiny(), []
    stream = ft.capture_streams(model, ft.tokenize(model, TEXTS), [2])[2]
    edits = ft.Edits.ablations(*some_edits())
    with model.blocks[1].attn.register_forward_hook(lambda *_: calls.append(1)):
        ft.edit_effects(model, stream, edits)  # the first use tries the fast routes
        calls.clear()
        ft.edit_effects(model, stream, edits)
    assert not calls


@pytest.mark.parametrize("read", [lambda s: s.get("early", 0), lambda s: s["early"]])
def test_blocks_that_share_hidden_state_are_all_rerun(tokenizer, read):
    model, shared = tiny_model("llama", tokenizer), {}
    model.hf.register_forward_pre_hook(lambda *_: shared.clear())
    model.blocks[0].mlp.register_forward_hook(lambda m, args, out: shared.update(early=out))
    model.blocks[2].register_forward_hook(lambda m, args, out: out + read(shared))
    assert_equals_full_passes(model, 2, "kl")


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("gpt2", {"attn.c_proj", "mlp"}),
        ("llama", {"self_attn.q_proj", "self_attn.o_proj", "mlp"}),
        ("mixtral", {"self_attn.q_proj", "self_attn.o_proj", "mlp"}),
        ("opt", {"self_attn.q_proj", "self_attn.out_proj", "fc1", "fc2"}),
    ],
)
def test_the_last_block_computes_only_keys_and_values_everywhere(
    tiny, family, expected, monkeypatch
):
    monkeypatch.setenv("SHEAFLENS_PRODUCT", "torch")  # oneDNN's replaces every linear forward
    model = tiny(family)
    with inference(model), trimmed(model, torch.tensor([[0]])):
        modules = model.blocks[-1].named_modules()
        found = {n for n, m in modules if "forward" in vars(m) and list(m.parameters())}
    assert found == expected


def test_faster_forms_equal_the_plain_ones():
    torch.manual_seed(0)
    x, weight = torch.randn(2, 3, 16), torch.randn(5000, 16)
    wide = torch.cat([torch.linspace(-12, 12, 999), torch.tensor([-1e20, 1e20])])
    with torch.no_grad():
        torch.testing.assert_close(unembed(weight, x), x @ weight.T)
        expected = torch.nn.functional.gelu(wide.double(), approximate="tanh").float()
        torch.testing.assert_close(tanh_gelu(wide), expected, rtol=1e-5, atol=1e-7)


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("family", ["gpt2", "qwen2"])
def test_onednns_product_gives_the_same_effects(tiny, family, monkeypatch):
    monkeypatch.setenv("SHEAFLENS_PRODUCT", "onednn")
    with mock.patch.object(kernels, "onednn_linear", wraps=kernels.onednn_linear) as product:
        assert_equals_full_passes(tiny(family), 2, "kl")
    assert product.called and products.onednn_gain() > 0


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize("family", ["gpt2", "qwen2"])
@pytest.mark.parametrize("nested", [False, True])
def test_onednns_product_gives_the_same_logits_in_four_bits(tiny, family, nested, monkeypatch):
    monkeypatch.setenv("SHEAFLENS_PRODUCT", "onednn")
    model = in_four_bits(tiny(family), bnb_4bit_use_double_quant=nested)
    ids = torch.arange(40).view(2, 20)
    with mock.patch.object(kernels, "expanded", wraps=kernels.expanded) as used, inference(model):
        fast = model.hf(ids).logits
    assert used.called
    torch.testing.assert_close(fast, model.hf(ids).logits, atol=1e-4, rtol=1e-4)


def test_the_first_choice_of_product_stands(monkeypatch):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: "AVX512")
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: True)
    for gain in (2.0, 1.0):
        monkeypatch.setattr(products, "onednn_gain", lambda gain=gain: gain)
        assert products._chosen.__wrapped__() == "onednn"


def test_positions_within_a_text_do_not_move_when_its_end_does(tiny):
    rows = [tuple(range(40)), tuple(range(39)), (0, 5, 6), (0, 5)]
    stream = ft.capture_streams(tiny(), rows, [2])[2]
    long, shorter, short, shortest = effect_metric("within_kl", stream).columns
    assert len(long) == 4 and len({*long, *shorter}) <= 5 and min(long) > 0 and max(long) < 39
    assert short == shortest == [1]
