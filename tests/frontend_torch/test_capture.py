import copy

import pytest
import torch
import transformers
from helpers import LLAMA_LIKE, VOCAB, tiny_model, tiny_tokenizer

import frontend_torch as ft
from frontend_torch.passes.hooks import at_layer
from frontend_torch.texts.tokens import sorted_batches

TEXTS = ["The cat sat.", "A much longer text, which goes on for quite a few more tokens.", "Yes"]


def hidden_states(model, row):
    with torch.no_grad():
        return model.hf(torch.tensor([row]), output_hidden_states=True).hidden_states


@pytest.mark.parametrize("family", ["gpt2", "llama"])
@pytest.mark.parametrize("side", ["left", "right"])
def test_a_batch_equals_hugging_face_one_text_at_a_time(tiny, family, side, monkeypatch):
    model = tiny(family)
    monkeypatch.setattr(model.tokenizer, "padding_side", side)
    rows = ft.tokenize(model, TEXTS)
    mean = ft.capture_pooled(model, rows, [0, 2])
    last = ft.capture_pooled(model, rows, [3], pooling="last")[3]
    for i, row in enumerate(rows):
        states = hidden_states(model, row)
        for layer in (0, 2):
            torch.testing.assert_close(
                mean[layer].vectors[i], states[layer][0, 1:].mean(0), atol=1e-4, rtol=1e-4
            )
        torch.testing.assert_close(last.vectors[i], states[3][0, -1], atol=1e-4, rtol=1e-4)


def test_the_last_layer_is_the_final_norms_input(tiny):
    model = tiny("llama")
    rows = ft.tokenize(model, TEXTS[:1])
    states = ft.capture_streams(model, rows, [4])[4].states[0]
    torch.testing.assert_close(model.hf.model.norm(states), hidden_states(model, rows[0])[-1][0])


def test_nothing_above_the_deepest_layer_runs(tiny):
    model, calls = ft.Model(tiny().hf, tiny().tokenizer, token_budget=10_000), []  # one batch
    with (
        model.blocks[2].register_forward_pre_hook(lambda *_: calls.append("above")),
        model.blocks[0].register_forward_hook(lambda *_: calls.append("first")),
    ):
        for _ in range(2):  # the first use tries the fast routes
            calls.clear()
            ft.capture_pooled(model, ft.tokenize(model, TEXTS), [1, 2])
    assert calls == ["first"]


def test_a_real_end_token_is_pooled(tiny):
    model = tiny()
    rows = ft.tokenize(model, ["One</s> two</s>", TEXTS[1]])
    assert rows[0].count(model.tokenizer.pad_token_id) == 2
    expected = hidden_states(model, rows[0])[2][0, 1:].mean(0)
    torch.testing.assert_close(ft.capture_pooled(model, rows, [2])[2].vectors[0], expected)


@pytest.mark.parametrize("adds_bos", [False, True])
def test_exactly_one_bos(tiny, adds_bos):
    model = ft.Model(tiny().hf, tiny_tokenizer(adds_bos))
    model.tokenizer.chat_template = "<s>user: {{ messages[0].content }} bot:"
    rows = ft.tokenize(model, ["Hi", "<s>Hi"]) + ft.tokenize(model, ["Hi"], chat=True)
    assert all(row[0] == 0 and row.count(0) == 1 for row in rows)
    assert ft.tokenize(model, ["Hi"], add_bos=False)[0].count(0) == adds_bos
    assert ft.tokenize(model, ["Hi"], add_bos=False, chat=True)[0].count(0) == 1


def test_a_sink_in_mid_text_is_left_out(tiny):
    model = tiny()
    rows = ft.tokenize(model, TEXTS[1:2])
    states = hidden_states(model, rows[0])[2][0]
    spike = torch.zeros_like(states).index_fill(0, torch.tensor(5), 1e4)
    with at_layer(model, 2, lambda h: h + spike):
        sound, paper = (ft.capture_pooled(model, rows, [2], skip_sinks=s)[2] for s in (True, False))
    torch.testing.assert_close(sound.vectors[0], torch.cat([states[1:5], states[6:]]).mean(0))
    torch.testing.assert_close(paper.vectors[0], (states + spike).mean(0))


def test_overflow_names_the_layer_and_the_text(tiny):
    model = ft.Model(copy.deepcopy(tiny().hf).half(), tiny().tokenizer)
    model.blocks[1].mlp.c_proj.weight.data.fill_(6e4)
    with pytest.raises(ValueError, match=r"Layer 2 is inf or NaN on the text .*The cat sat"):
        ft.capture_pooled(model, ft.tokenize(model, TEXTS[:1]), [1, 2])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        (["a", " "], "Text 2 is empty"),
        ("abc", "list"),
        (["word " * 200], "at most 160"),
        (["<s>"], "only attention sinks"),
    ],
)
def test_bad_texts_are_refused(tiny, texts, message):
    with pytest.raises(ValueError, match=message):
        ft.capture_pooled(tiny(), ft.tokenize(tiny(), texts), [1])


def test_a_model_in_training_mode_is_read_without_dropout_and_left_so(tokenizer):
    model = tiny_model("gpt2", tokenizer, resid_pdrop=0.5)
    rows = ft.tokenize(model, TEXTS)
    expected = ft.capture_pooled(model, rows, [2])[2].vectors
    model.hf.train()
    assert torch.equal(ft.capture_pooled(model, rows, [2])[2].vectors, expected)
    assert all(m.training and "forward" not in vars(m) for m in model.hf.modules())


def test_the_text_tower_of_a_multimodal_model_is_found(tokenizer):
    vision = {**LLAMA_LIKE, "image_size": 8, "patch_size": 4}
    text = {**LLAMA_LIKE, "head_dim": 8, "vocab_size": VOCAB}
    config = transformers.Gemma3Config(
        text_config=text, vision_config=vision, mm_tokens_per_image=4
    )
    model = ft.Model(transformers.Gemma3ForConditionalGeneration(config).eval(), tokenizer)
    assert model.blocks == list(model.hf.model.language_model.layers)
    stream = ft.capture_streams(model, ft.tokenize(model, TEXTS), [2])[2]
    assert ft.edit_effects(model, stream, ft.Edits.shifts(torch.randn(1, 1, 32))).min() > 0


def test_an_unknown_layout_can_be_named(tokenizer):
    hf = tiny_model("gpt2", tokenizer).hf
    hf.transformer.adapters = torch.nn.ModuleList(torch.nn.Identity() for _ in range(4))
    with pytest.raises(ValueError, match=r"blocks=.*transformer\.h"):
        ft.Model(hf, tokenizer)
    assert ft.Model(hf, tokenizer, blocks="transformer.h").blocks[0] is hf.transformer.h[0]


def test_batches_keep_the_budget_and_every_row():
    costs = torch.randint(1, 60, (300,), generator=torch.Generator().manual_seed(0)).tolist()
    batches = sorted_batches(costs, 200)
    assert sorted(i for batch in batches for i in batch) == list(range(300))
    assert all(len(batch) * max(costs[i] for i in batch) <= 200 for batch in batches)
