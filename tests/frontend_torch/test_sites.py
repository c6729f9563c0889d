from contextlib import ExitStack

import pytest
import torch
from helpers import tiny_model

from frontend_torch import Model, Site, load_model
from frontend_torch.lens.fisher import fisher_vectors
from frontend_torch.lens.weights import affine
from frontend_torch.lens.writes import record_writes
from frontend_torch.passes.anatomy import parts
from frontend_torch.texts.spans import token_columns
from frontend_torch.texts.tokens import tokenize

TOKENS = [(0, 5, 9, 14, 30, 7, 8), (0, 11, 12, 13, 2)]
PLACES = [(Site.heads(1), (3, 2)), (Site.heads(2), (6, 4)), (Site.mlp(1), (4, 4))]


def pushed_logits(model, row, push):
    """The last logits of one prompt, by plain hooks, with `push` added at the places."""
    modules = [parts(model, 1).output, parts(model, 2).output, parts(model, 1).mlp]
    with ExitStack() as stack:
        for module, (_, columns), vector in zip(modules, PLACES, push, strict=True):
            change = torch.eye(len(TOKENS[row]))[columns[row], :, None] * vector
            stack.enter_context(module.register_forward_hook(lambda _, __, y, c=change: y + c))
        return model.hf(torch.tensor([TOKENS[row]])).logits[0, -1]


def draw(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(0))


def test_enough_vectors_give_the_exact_jacobian_form(tokenizer):
    model = tiny_model("gpt2", tokenizer, vocab_size=40)
    factors = record_writes(model, TOKENS, PLACES, passes=39).gradients.flatten(2)
    for row, factor in enumerate(factors):
        zero = torch.zeros(3, 32)
        jacobian = torch.autograd.functional.jacobian(
            lambda x, r=row: pushed_logits(model, r, x), zero
        ).flatten(1)
        p = pushed_logits(model, row, zero).softmax(0).detach()
        exact = jacobian.T @ (p.diag() - p.outer(p)) @ jacobian
        assert (factor.T @ factor - exact).norm() < 1e-4 * exact.norm()


def test_few_vectors_are_unbiased_and_steadier_than_drawn_tokens():
    logits, step = 3 * draw(2, 50)[0], draw(2, 50)[1]
    p = logits.softmax(0)
    squares = (step - p @ step) ** 2
    vectors = fisher_vectors(logits.expand(4000, -1), 4, [(i,) for i in range(4000)])
    estimates = sum((vector @ step) ** 2 for vector in vectors)
    assert estimates.mean().item() == pytest.approx((p @ squares).item(), rel=0.02)
    assert estimates.var() < (p @ squares**2 - (p @ squares) ** 2) / 4 / 2
    certain = torch.tensor([[0, -200.0, -torch.inf]])
    assert all(vector.abs().max() < 1e-9 for vector in fisher_vectors(certain, 2, [(0,)]))


def test_batches_change_nothing(tiny):
    model = tiny("llama")
    solo = Model(model.hf, model.tokenizer, token_budget=1)
    found = [record_writes(m, TOKENS, PLACES, passes=2) for m in (model, solo)]
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def test_four_bit_weights_and_gradients_match_dequantised_ones(model_folder, device):
    packed, dense = (load_model(model_folder, quantize=q, device_map=device) for q in ("nf4", None))
    for name, module in packed.hf.named_modules():
        if type(module).__name__ == "Linear4bit":
            weight = affine(packed, module, module.in_features)[0]
            x = draw(3, module.in_features).to(device)
            assert (x @ weight - module(x)).norm() < 0.02 * module(x).norm()
            dense.hf.get_submodule(name).weight.data = weight.T
    found, expected = (record_writes(m, TOKENS, PLACES, passes=2) for m in (packed, dense))
    assert packed.quantization == "nf4"
    assert (found.gradients - expected.gradients).norm() < 0.02 * expected.gradients.norm()


def test_a_mark_is_the_last_token_of_its_word(tiny):
    model, text = tiny(), "Then Zoë left"
    tokens = tokenize(model, [text])
    column = token_columns(model, [text], tokens, [{"S": 7}])[0]["S"]
    assert model.tokenizer.decode(tokens[0][1 : column + 1]) == "Then Zoë"
