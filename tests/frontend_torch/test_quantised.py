"""bitsandbytes repacks only on a CPU with AVX512-BF16, so these tests turn its switch on."""

from contextlib import ExitStack

import pytest
import torch
from bitsandbytes.functional import _convert_weight_packed_for_cpu
from bitsandbytes.nn import Linear4bit
from helpers import in_four_bits, tiny_model

from frontend_torch.quantised import unpacked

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
