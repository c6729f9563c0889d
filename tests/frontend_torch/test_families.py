"""Each family's writes against formulas on its named weights, which the product never uses."""

from contextlib import ExitStack
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import lens_model, tiny_model
from torch import nn
from transformers.pytorch_utils import Conv1D

from frontend_torch import Model, Site
from frontend_torch.lens.induction import head_scores
from frontend_torch.lens.weights import NoTokenPaths, token_paths
from frontend_torch.lens.writes import record_writes
from frontend_torch.passes.anatomy import parts
from frontend_torch.passes.hooks import at_layer

TOKENS = [(0, 5, 9, 14, 30, 7, 8), (0, 11, 12, 13, 2)]
ATTENTION = [(Site.heads(1), (3, 2)), (Site.heads(3), (6, 4))]
MLPS = [(Site.mlp(1), (4, 3)), (Site.mlp(3), (6, 4))]
close = partial(torch.testing.assert_close, atol=2e-4, rtol=2e-4)


class Names(NamedTuple):
    norm: str = "input_layernorm"
    values: str = "self_attn.v_proj"
    output: str = "self_attn.o_proj"
    after: str | None = None
    mlp: str = "mlp"
    final: str = "norm"


GEMMA = Names(after="post_attention_layernorm", mlp="post_feedforward_layernorm")
NEOX = Names(values="attention.query_key_value", output="attention.dense", final="final_layer_norm")
NAMES = {
    **dict.fromkeys(["llama", "mistral", "qwen2", "qwen3", "mixtral", "cohere"], Names()),
    "gpt2": Names("ln_1", "attn.c_attn", "attn.c_proj", final="ln_f"),
    "gemma2": GEMMA,
    "gemma3_text": GEMMA,
    "phi3": Names(values="self_attn.qkv_proj"),
    "gpt_neox": NEOX,
    "serial_neox": NEOX,
    "opt": Names(
        "self_attn_layer_norm", output="self_attn.out_proj", mlp="fc2", final="final_layer_norm"
    ),
    "bloom": Names(
        values="self_attention.query_key_value",
        output="self_attention.dense",
        mlp="mlp.dense_4h_to_h",
        final="ln_f",
    ),
}


@pytest.fixture(scope="module")
def built(tokenizer):
    return cache(lambda family: lens_model(family, tokenizer, vocab_size=40))


@pytest.fixture(params=NAMES)
def case(request, built):
    with torch.no_grad():
        yield built(request.param), NAMES[request.param]


def gain(norm):
    return norm.weight + ("Gemma" in type(norm).__name__)


def head_weights(block, names):
    output = block.get_submodule(names.output)
    weight = output.weight if isinstance(output, Conv1D) else output.weight.T
    after = gain(block.get_submodule(names.after)) if names.after else 1
    bias = torch.zeros(32) if output.bias is None else output.bias
    return weight.unflatten(0, (4, -1)), bias, after


def direction(x):
    return x / x.norm()


def test_heads_bias_and_mlp_add_up_to_the_blocks_change(case):
    model, names = case
    found = record_writes(model, TOKENS, [(Site.heads(2), (5, 3)), (Site.mlp(2), (5, 3))])
    block, seen = model.blocks[2], []
    weight, bias, after = head_weights(block, names)
    output = block.get_submodule(names.output)
    with (
        at_layer(model, 2, lambda h: seen.append(h[0, 3].clone()) or h),
        output.register_forward_pre_hook(lambda _, args: seen.append(args[0][0, 3])),
        at_layer(model, 3, lambda h: seen.append(h[0, 3].clone()) or h),
    ):
        model.hf(torch.tensor(TOKENS[1:]))
    start, z, end = seen
    heads = torch.einsum("hk,hkd->hd", z.view(4, -1), weight)
    if names.after:
        after = after / ((heads.sum(0) + bias).square().mean() + model.config.rms_norm_eps).sqrt()
    ours = torch.einsum("hk,hkd->hd", found.z[1, 0], found.w_o[0])
    close(ours, heads * after)
    close(ours.sum(0) + bias * after + found.mlps[1, 0], end - start)


def test_the_fisher_form_predicts_the_kl_of_a_small_step(case):
    model, names = case
    push = 1e-3 * torch.randn(4, 32, generator=torch.Generator().manual_seed(0))
    gradients = record_writes(model, TOKENS, ATTENTION + MLPS, 39).gradients
    predicted = (gradients.flatten(2) @ push.flatten()).square().sum(1) / 2
    paths = [names.after or names.output] * 2 + [names.mlp] * 2
    for row, tokens in enumerate(TOKENS):
        logits = [model.hf(torch.tensor([tokens])).logits]
        with ExitStack() as stack:
            for path, (site, columns), vector in zip(paths, ATTENTION + MLPS, push, strict=True):
                module = model.blocks[site.block].get_submodule(path)
                change = torch.eye(len(tokens))[columns[row], :, None] * vector
                stack.enter_context(module.register_forward_hook(lambda _, __, y, c=change: y + c))
            logits.append(model.hf(torch.tensor([tokens])).logits)
        p, q = (x[0, -1].double().log_softmax(0) for x in logits)
        assert predicted[row].item() == pytest.approx((p.exp() @ (p - q)).item(), rel=0.03)
    assert all(p.requires_grad and p.grad is None for p in model.hf.parameters())


@pytest.mark.parametrize("layer", [0, 2])
def test_token_paths_are_the_products_of_the_weights(case, layer):
    (model, names), ids = case, [7, 9, 21]
    block, first = model.blocks[layer], model.blocks[0]
    embedded = model.hf.get_input_embeddings()(torch.tensor(ids))
    if model.config.model_type == "bloom":
        embedded = model.decoder.word_embeddings_layernorm(embedded)
    if model.config.model_type == "gpt2" and layer:
        embedded = embedded + first.mlp(first.ln_2(embedded))
    projected = block.get_submodule(names.values)(block.get_submodule(names.norm)(embedded))
    weight, _, after = head_weights(block, names)
    size = weight.shape[1]
    if names.values.endswith("query_key_value"):
        values = projected.view(3, 4, 3, size)[:, :, 2]
    else:
        shared = 4 if model.config.model_type in ("gpt2", "opt") else 2
        values = projected[:, -shared * size :].view(3, shared, size)
        values = values.repeat_interleave(4 // shared, 1)
    final = model.decoder.get_submodule(names.final)
    unembedding = model.hf.get_output_embeddings().weight[ids] * gain(final)
    if "LayerNorm" in type(final).__name__:
        unembedding = unembedding - unembedding.mean(1, keepdim=True)
    found = token_paths(model, [layer], ids)
    close(found.values[0], values.transpose(0, 1))
    close(direction(found.w_o[0]), direction(weight * after))
    close(direction(found.unembedding), direction(unembedding))


@pytest.mark.parametrize("family", NAMES)
def test_parallel_blocks_are_told_from_serial_ones(built, family):
    assert parts(built(family), 1).parallel == (family in ("gpt_neox", "cohere"))


@pytest.mark.parametrize("family", [name for name in NAMES if name != "bloom"])
def test_uniform_attention_gets_the_uniform_score(tokenizer, family):
    model = lens_model(family, tokenizer)
    queries = NAMES[family].values.replace("v_proj", "q_proj").replace("qkq", "qkv")
    projection = model.blocks[2].get_submodule(queries)
    implementation, seen = model.config._attn_implementation, np.arange(34, 66)
    # A window of 4 hides the first copy, and leaves a quarter to the token before.
    windowed = getattr(model.config, "sliding_window", None) == 4
    expected = [0, 1 / 4] if windowed else [np.mean(1 / seen)] * 2
    with projection.register_forward_hook(lambda _, __, y: _values_only(y, family)):
        scores = head_scores(model)
    np.testing.assert_allclose([s[2] for s in scores], np.outer(expected, [1] * 4), atol=1e-5)
    assert model.config._attn_implementation == implementation


def _values_only(y, family):
    """A fused projection keeps its values, so that the heads still write."""
    if "neox" in family:
        return y * (torch.arange(y.shape[-1]) % 24 >= 16)
    return y * (torch.arange(y.shape[-1]) >= 32) if family in ("gpt2", "phi3") else 0 * y


@pytest.mark.parametrize("family", ["gpt2", "gemma2", "opt", "mixtral"])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sixteen_bit_models_have_the_same_parts(built, tokenizer, family, dtype):
    models = built(family), Model(lens_model(family, tokenizer, vocab_size=40).hf.to(dtype), None)
    places = [(Site.heads(0), (3, 2)), (Site.mlp(0), (3, 2))]
    found = [record_writes(m, TOKENS, places) for m in models]
    exact, rounded = ([torch.einsum("nshk,shkd->nshd", f.z, f.w_o), f.mlps] for f in found)
    assert all(torch.dist(a, b) < 0.1 * a.norm() for a, b in zip(exact, rounded, strict=True))


def test_an_adapter_is_part_of_the_projection(tokenizer):
    class Adapted(nn.Module):
        def __init__(self, base):
            super().__init__()
            self.base, self.extra = base, nn.Linear(32, 32, bias=False)

        def forward(self, x):
            return self.base(x) + self.extra(x)

    model = tiny_model("llama", tokenizer)
    plain = record_writes(model, TOKENS, ATTENTION).w_o[0]
    attention = model.blocks[1].self_attn
    attention.o_proj = Adapted(attention.o_proj)
    adapted = record_writes(model, TOKENS, ATTENTION).w_o[0]
    close((adapted - plain).flatten(0, 1), attention.o_proj.extra.weight.T)


def test_a_layer_norm_after_attention_is_folded_in(tokenizer):
    model, seen = lens_model("gemma2", tokenizer), []
    norm = model.blocks[1].post_attention_layernorm = nn.LayerNorm(32)
    for parameter in norm.parameters():
        nn.init.normal_(parameter)
    found = record_writes(model, TOKENS, ATTENTION)
    with norm.register_forward_hook(lambda _, __, y: seen.append(y[0, 2])):
        model.hf(torch.tensor(TOKENS[1:]))
    close(torch.einsum("hk,hkd->d", found.z[1, 0], found.w_o[0]) + norm.bias, seen[0])


def test_steering_does_not_hide_the_parts(built):
    with at_layer(built("llama"), 2, lambda h: h + 1):
        assert record_writes(built("llama"), TOKENS, ATTENTION + MLPS).z.any()


def test_blocks_that_do_not_add_up_are_refused(tokenizer):
    normed_stream = tiny_model("opt", tokenizer, do_layer_norm_before=False)
    scaled, bent = tiny_model("llama", tokenizer), tiny_model("gemma2", tokenizer)
    scaled.blocks[1].self_attn.register_forward_hook(lambda _, __, y: (0.99 * y[0], y[1]))
    bent.blocks[1].post_attention_layernorm = nn.Tanh()
    for model, message in [
        (normed_stream, "Block 1 .* does not simply add"),
        (scaled, "Block 1 .* does not simply add"),
        (bent, "Tanh, which is neither linear nor a norm"),
    ]:
        with pytest.raises(ValueError, match=message):
            record_writes(model, TOKENS, ATTENTION + MLPS)


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_5_text"])
@pytest.mark.parametrize("scale", [0.02, 0.2])
def test_heads_with_sinks_or_gates_have_no_token_paths(tokenizer, family, scale):
    with pytest.raises(NoTokenPaths, match=r"block 1 .* sinks and gates"):
        token_paths(tiny_model(family, tokenizer, initializer_range=scale), [1], [7, 9])
