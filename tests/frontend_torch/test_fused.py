from collections import Counter
from contextlib import ExitStack
from functools import partial

import pytest
import torch
from helpers import FAMILIES, lens_model
from torch import nn
from transformers.models.llama import modeling_llama

import frontend_torch as ft
from frontend_torch.faster import fused
from frontend_torch.passes.hooks import replaced, run

IDS = torch.tensor([[3, 14, 5, 9, 26], [7, 11, 4, 21, 6]])


@pytest.fixture(autouse=True)
def on_any_device(monkeypatch):
    monkeypatch.setattr(fused, "DEVICES", ("cpu", "cuda"))


def kinds(model):
    """How many modules are fused, by the last word of their class."""
    words = ("Norm", "MLP", "Attention")
    names = [type(module).__name__ for module, _ in fused.fused_forwards(model)]
    return Counter(word for name in names for word in words if name.endswith(word))


def with_fused(model, call):
    with ExitStack() as stack:
        for module, forward in list(fused.fused_forwards(model)):
            stack.enter_context(replaced(module, "forward", forward))
        return call()


def logits(model):
    with torch.no_grad():
        return run(model, IDS.to(model.device)).float()


@pytest.mark.parametrize("family", FAMILIES)
def test_fused_forms_give_the_models_own_logits(tokenizer, family):
    model = lens_model(family, tokenizer)
    assert torch.allclose(with_fused(model, partial(logits, model)), logits(model), atol=1e-4)
    expected = {
        "llama": {"Norm": 9, "MLP": 4, "Attention": 4},
        "gemma2": {"Norm": 17, "MLP": 4, "Attention": 4},
        "qwen3": {"Norm": 17, "MLP": 4, "Attention": 4},
        "cohere": {"MLP": 4},  # its norm centres, and its rotation pairs neighbours
        "gpt2": {},
    }
    assert family not in expected or kinds(model) == expected[family]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("family", ["llama", "gemma2"])
def test_in_16_bits_they_are_as_accurate_as_the_models_own(tokenizer, family, device):
    model = lens_model(family, tokenizer)
    model.hf.bfloat16().float()
    exact = logits(model).to(device)
    model = ft.Model(model.hf.to(device, torch.bfloat16), tokenizer)
    assert set(kinds(model)) == {"Norm", "MLP", "Attention"}
    ours = with_fused(model, partial(logits, model))
    assert torch.dist(ours, exact) < 1.5 * torch.dist(logits(model), exact)


def test_they_take_fewer_operations_and_keep_the_cache(tiny):
    model = ft.Model(tiny("llama").hf, tiny().tokenizer)

    def generate():
        with torch.profiler.profile() as profile:
            tokens = model.hf.generate(IDS[:1], max_new_tokens=3).tolist()
        return tokens, sum(event.name == "aten::neg" for event in profile.events())

    (found, negations), (expected, own) = with_fused(model, generate), generate()
    assert found == expected and negations == 0 < own


def test_a_module_that_does_more_keeps_its_own_form(tokenizer):
    class Clamped(modeling_llama.LlamaMLP):
        def forward(self, x):
            return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x).clamp(-7, 7))

    model = lens_model("llama", tokenizer)
    model.blocks[0].mlp = Clamped(model.config)
    model.blocks[1].mlp.act_fn = nn.GELU()  # within 0.001 of the tanh form
    model.blocks[2].input_layernorm = nn.LayerNorm(32, bias=False)
    assert kinds(model) == {"Norm": 8, "MLP": 2, "Attention": 4}


def test_hooks_and_gradients_still_work(tokenizer):
    model, calls = lens_model("llama", tokenizer), []

    def gradient():
        return torch.autograd.grad(run(model, IDS).sum(), model.blocks[0].mlp.up_proj.weight)[0]

    assert torch.equal(with_fused(model, gradient), gradient())
    with model.blocks[0].mlp.act_fn.register_forward_hook(lambda *_: calls.append(1)):
        with_fused(model, partial(logits, model))
    assert calls == [1]
