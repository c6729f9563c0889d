"""bitsandbytes repacks only on a CPU with AVX512-BF16, so these tests make it do so."""

from contextlib import ExitStack

import numpy as np
import pytest
import torch
import transformers
from bitsandbytes.functional import _convert_weight_packed_for_cpu
from bitsandbytes.nn import Linear4bit
from helpers import in_four_bits, tiny_model

import sheaflens as sl
from frontend_torch.loading.digest import digest
from frontend_torch.passes.hooks import at_layer, differentiable, run
from frontend_torch.quantised import unpacked
from sheaflens.running.identity import model_identity

IDS = torch.tensor([[0, 4, 5, 6, 7]])


@pytest.fixture(params=[False, True], ids=["single", "double"])
def model(request, tokenizer):
    wide = tiny_model("llama", tokenizer, hidden_size=128)
    return in_four_bits(wide, bnb_4bit_use_double_quant=request.param)


def layers(model):
    return [module for module in model.hf.modules() if isinstance(module, Linear4bit)]


def allow_repacking(model):
    for layer in layers(model):
        layer.support_avx512bf16_for_cpu = True


def repack(model):
    for layer in layers(model):
        weight = layer.weight
        weight.data, _ = _convert_weight_packed_for_cpu(weight.data, weight.quant_state)


@torch.no_grad()
def logits(model):
    return model.hf(IDS).logits


def test_no_layer_is_repacked_until_the_last_user_leaves(model):
    expected = logits(model)
    allow_repacking(model)
    with ExitStack() as first:
        first.enter_context(unpacked(model.hf))
        with unpacked(model.hf):
            first.close()
            assert torch.equal(logits(model), expected)
    assert all(layer.support_avx512bf16_for_cpu for layer in layers(model))


def test_a_repacked_model_computes_rightly_with_gradients_and_stays_repacked(model):
    expected = logits(model)
    repack(model)
    before = logits(model)
    with unpacked(model.hf):
        # Repacking rounded the scales to bfloat16.
        assert torch.dist(logits(model), expected) < 0.02 * expected.norm()
        x = torch.ones(1, 128, requires_grad=True)
        (y := layers(model)[0](x).sum()).backward()
        torch.testing.assert_close(x.grad.sum(), y)
    assert torch.equal(logits(model), before)


def gradient(model):
    push = torch.zeros(model.width, requires_grad=True)
    with differentiable(model), at_layer(model, 1, lambda states: states + push):
        return torch.autograd.grad(run(model, IDS)[0, -1, 9], push)[0].numpy()


@pytest.mark.parametrize("history", [allow_repacking, repack])
def test_our_calls_give_the_plain_models_results_and_leave_it_as_it_was(model, history):
    texts = ["The shop opens at nine.", "It is late."]
    expected = sl.activations(model, texts), gradient(model)
    history(model)
    held = [(layer.weight.data, layer.weight.quant_state.absmax) for layer in layers(model)]
    with sl.ActivationCache().use():
        sl.activations(model, texts[:1])
        model_identity(model)
        found = sl.activations(model, texts), gradient(model)
    for ours, truth in zip(found, expected, strict=True):
        assert np.linalg.norm(ours - truth) <= 0.1 * (history is repack) * np.linalg.norm(truth)
    for layer, (codes, scales) in zip(layers(model), held, strict=True):
        assert torch.equal(layer.weight, codes) and layer.weight.quant_state.absmax is scales


def test_the_scales_are_part_of_the_key(model):
    before = digest(model)
    state = layers(model)[0].weight.quant_state
    (state.state2 or state).absmax[0] *= 2
    assert before not in (None, digest(model))


def test_eight_bit_layers_ignore_a_neighbours_outliers(model_folder, tiny):
    config = transformers.BitsAndBytesConfig(load_in_8bit=True, llm_int8_threshold=2.5)
    hf = transformers.AutoModelForCausalLM.from_pretrained(
        model_folder, quantization_config=config, device_map="cpu"
    )
    wrapped = sl.Model(hf, tiny().tokenizer)
    loaded, before = sl.load_model(model_folder, quantize="int8", device_map="cpu"), logits(wrapped)
    texts = ["The shop opens at nine.", "It is late, and the shop is shut."]
    alone = sl.activations(loaded, texts[:1])
    for model in (wrapped, loaded):
        np.testing.assert_allclose(sl.activations(model, texts)[:1], alone, atol=1e-4)
        truth = gradient(tiny("llama"))
        assert np.linalg.norm(gradient(model) - truth) < 0.2 * np.linalg.norm(truth)
        assert digest(model) == digest(model) is not None
    assert torch.equal(logits(wrapped), before)
