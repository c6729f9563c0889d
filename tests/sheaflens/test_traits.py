"""Traits, prompts and vectors from chats, over several layers and from subspaces."""

import copy
import json

import numpy as np
import pytest
import torch
from helpers import tiny_model, with_adapter

import sheaflens as sl
from sheaflens.data.prompts import read_questions
from sheaflens.data.traits import CHOICES, Exchange, Trait, read_trait

STYLES = sl.read_styles()
SIDES = {"target": STYLES.target[:8], "source": STYLES.source_texts[:8]}
PROMPTS = ["The cat", "A longer prompt with more words"]
TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


@pytest.fixture(scope="module")
def chatty(tiny):
    tokenizer = copy.deepcopy(tiny("llama").tokenizer)
    tokenizer.chat_template = TEMPLATE
    return sl.Model(tiny("llama").hf, tokenizer)


def turns(**contents):
    return [{"role": role, "content": content} for role, content in contents.items()]


def states(model, text, layer):
    ids = model.tokenizer(text, return_tensors="pt").input_ids
    with torch.no_grad():
        return model.hf(ids, output_hidden_states=True).hidden_states[layer][0].numpy()


def assert_along(vector, delta):
    np.testing.assert_allclose(vector.direction, delta / np.linalg.norm(delta), atol=2e-4)


def hooked(model, changes, prompt, steps=6):
    """Greedy text with plain hooks, which leave the first token alone."""

    def hook(change):
        return lambda module, args, h: torch.cat([h[:, :1], change(h[:, 1:])], 1)

    handles = [module.register_forward_hook(hook(change)) for module, change in changes.items()]
    ids = model.tokenizer("<s>" + prompt, return_tensors="pt").input_ids
    new = model.hf.generate(ids, max_new_tokens=steps, use_cache=False)[0, ids.shape[1] :]
    for handle in handles:
        handle.remove()
    return model.tokenizer.decode(new, skip_special_tokens=True)


def adding(vector):
    return lambda h: h + torch.tensor(np.asarray(vector.vector))


def test_a_vector_needs_no_decomposition(tiny):
    v = sl.steering_vector(tiny(), **SIDES, layer=np.int64(1), alpha=np.float32(0.5))
    target, source = (np.asarray(sl.activations(tiny(), side, 1)) for side in SIDES.values())
    assert (v.method, v.layer, type(v.alpha)) == ("caa", 1, float)
    assert_along(v, target.mean(0) - source.mean(0))
    arrays = {name: np.array(side) for name, side in SIDES.items()}
    assert_along(sl.steering_vector(tiny(), **arrays, layer=1), np.asarray(v.direction))


def test_chats_are_pooled_over_their_replies(chatty):
    start, means = "<s>user\nWell?</s><s>assistant\n", []
    skipped = len(chatty.tokenizer(start).input_ids)
    for side in SIDES.values():
        means.append(np.mean([states(chatty, start + t, 2)[skipped:].mean(0) for t in side], 0))
    chats = {name: [turns(user="Well?", assistant=t) for t in side] for name, side in SIDES.items()}
    assert_along(sl.steering_vector(chatty, **chats, layer=2), means[0] - means[1])
    asked = sl.steering_vector(chatty, **SIDES, questions=["Well?"] * 8, layer=2)
    assert_along(asked, means[0] - means[1])


def test_two_system_prompts_are_read_over_the_models_own_replies(chatty):
    systems, chats, last = {"target": "Be glad.", "source": "Be sad."}, {}, {}
    for name, system in systems.items():
        asked = [turns(system=system, user=question) for question in PROMPTS]
        replies = sl.generate(chatty, asked, max_new_tokens=32)
        chats[name] = [a + turns(assistant=r.strip()) for a, r in zip(asked, replies, strict=True)]
        texts = [f"<s>system\n{system}</s><s>user\n{q}</s><s>assistant\n" for q in PROMPTS]
        last[name] = np.mean([states(chatty, text, 2)[-1] for text in texts], 0)
    written = sl.steering_vector(chatty, **chats)
    assert_along(sl.steering_vector(chatty, **systems, questions=PROMPTS), written.direction)
    v = sl.steering_vector(chatty, **systems, questions=PROMPTS, pooling="last")
    assert_along(v, last["target"] - last["source"])


def test_layers_and_sums_steer_as_plain_hooks_do(tiny):
    model = tiny("llama")
    both = sl.steering_vector(model, **SIDES, layer=[3, 1], alpha=0.7)
    other = sl.steering_vector(model, target=PROMPTS[:1], source=PROMPTS[1:], layer=3, alpha=0.4)
    total = sum([both, np.float64(-2) * other])
    assert both.layers == total.layers == (1, 3)
    expected = np.asarray(both.parts[1].vector) - 2 * np.asarray(other.vector)
    np.testing.assert_allclose(total.parts[1].vector, expected, atol=1e-4)
    changes = {model.blocks[part.layer - 1]: adding(part) for part in total.parts}
    texts = [hooked(model, changes, prompt) for prompt in PROMPTS]
    assert sl.generate(model, np.array(PROMPTS), total, np.int64(6)) == texts
    assert sl.generate(model, PROMPTS, both, 6) != texts
    with sl.steer(model, total):
        assert hooked(model, {}, PROMPTS[0]) == texts[0]
    assert sl.generate(model, PROMPTS, both - both, 6) == sl.generate(model, PROMPTS, None, 6)


@pytest.mark.parametrize("name", ["v", "v.gguf", "v.safetensors"])
def test_a_sum_comes_back_whole(tiny, tmp_path, name):
    v = sl.steering_vector(tiny("llama"), **SIDES, layer=[2, 4], alpha=-0.3)
    sl.save(v, tmp_path / name)
    for part, back in zip(v.parts, sl.load(tmp_path / name).parts, strict=True):
        assert (back.origin, back.origin.weights, back.alpha) == (
            part.origin,
            part.origin.weights,
            -0.3,
        )
        np.testing.assert_allclose(back.vector, part.vector, rtol=1e-5)


def test_any_subspace_steers_and_is_ablated_at_its_site(tiny, tmp_path):
    model, columns = (
        tiny("llama"),
        5 * torch.randn(32, 6, generator=torch.Generator().manual_seed(0)),
    )
    mlp, basis = model.blocks[1].mlp, torch.linalg.qr(columns).Q
    feature, plane = (sl.Subspace(x, sl.Site.mlp(1)) for x in (columns[:, 0], columns))
    v = sl.steering_vector(model, feature, alpha=3)
    assert_along(v, columns[:, 0].numpy())
    sl.save(v, tmp_path / "v.safetensors")
    plain = sl.generate(model, PROMPTS[1:], None, 6)
    for steering, change in (
        (sl.load(tmp_path / "v.safetensors"), adding(v)),
        (sl.Ablation(plane), lambda h: h - h @ basis @ basis.T),
    ):
        ours = sl.generate(model, PROMPTS[1:], steering, 6)
        assert ours == [hooked(model, {mlp: change}, PROMPTS[1])] != plain
    whole = sl.steering_vector(model, **SIDES, layer=sl.Site.mlp(1)).direction
    assert_along(
        sl.steering_vector(model, plane, **SIDES), (basis @ basis.T).numpy() @ np.asarray(whole)
    )
    with pytest.raises(sl.InputError, match="does not say which way"):
        sl.generate(model, PROMPTS, plane)
    with pytest.raises(sl.InputError, match="cannot steer at the MLP"):
        sl.save(v, tmp_path / "v.gguf")


@pytest.mark.parametrize("change", ["one block", "everything", "adapter", "more tokens"])
def test_a_vector_moves_to_a_fine_tune_and_says_so(tiny, tokenizer, change):
    v, tuned = sl.steering_vector(tiny(), **SIDES), tiny_model("gpt2", tokenizer)
    assert v.origin.check(tuned, "vector") == ()
    if change == "adapter":
        tuned = with_adapter(tuned)
    elif change == "more tokens":
        tuned.hf.resize_token_embeddings(640, mean_resizing=False)
    else:
        for weight in (tuned.hf if change == "everything" else tuned.blocks[3].mlp).parameters():
            weight.data *= 1.05
    tuned = sl.Model(tuned.hf, tokenizer)
    with pytest.warns(UserWarning, match="fine-tune"):
        sl.generate(tuned, PROMPTS, v, 1)
    if change == "one block":
        plan = {"comparison": sl.Comparison("caa", ablations=False), "decoding": sl.Decoding(1)}
        assert "fine-tune" in " ".join(sl.quick_look(tuned, PROMPTS, **plan, vector=v).notes)


def test_slips_with_vectors_name_their_fix(tiny):
    model, v = tiny(), sl.steering_vector(tiny(), **SIDES)
    slips = {
        "system prompt with questions": lambda: sl.steering_vector(model, target="a", source="b"),
        "single chat": lambda: sl.steering_vector(model, target=turns(user="a"), source=PROMPTS),
        "8 replies for 2": lambda: sl.steering_vector(model, **SIDES, questions=PROMPTS),
        "at least one layer": lambda: sl.steering_vector(model, **SIDES, layer=[]),
        "cannot be mixed": lambda: v + sl.steering_vector(model, **SIDES, protocol="paper"),
        "another steering vector": lambda: v + np.ones(32),
        "finite number": lambda: v.with_alpha("0.3"),
        "wrap a bare fit": lambda: sl.Ablation(np.ones(32), "h1"),
    }
    for fix, slip in slips.items():
        with pytest.raises(sl.InputError, match=fix):
            slip()


def write(path, records):
    path.write_text("\n".join(map(json.dumps, records)), "utf-8")
    return path


def test_a_trait_is_read_from_texts_replies_chats_and_choices(tmp_path):
    rows = [{"target": f"Yay {i}!", "source": f"Item {i}."} for i in (1, 2, 1)]
    plain = read_trait(write(tmp_path / "a.jsonl", rows))
    assert plain.target == (Exchange(None, "Yay 1!"), Exchange(None, "Yay 2!"))
    replies = read_trait(write(tmp_path / "b.jsonl", [{"prompt": "Hi", **row} for row in rows]))
    assert replies.source_texts == (Exchange("Hi", "Item 1."), Exchange("Hi", "Item 2."))
    assert replies.source.left_out == {"repeating an earlier one": 1}
    chats = [{k: turns(user="Hi", assistant=text) for k, text in row.items()} for row in rows]
    assert read_trait(write(tmp_path / "c.jsonl", chats)).target[1] == (turns(user="Hi"), "Yay 2!")
    records = [dict(zip(CHOICES, (f"Q{i}", "(A)", "(B)"), strict=True)) for i in (1, 2)]
    (path := tmp_path / "d.json").write_text(json.dumps(records))
    assert read_trait(path).choices and read_questions(path)[1].choices == ("(A)", "(B)")
    assert read_trait() == Trait.of(STYLES) and len(read_trait("cheerful").target) == 24


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("p.txt", 'Well, "why"?\r\n\r\nZoë\tasks\r\nWell,  "why"?\r\n'),
        ("p.json", '["Well, \\"why\\"?", "Zoë\\tasks"]'),
        ("p.jsonl", '{"prompt": "Well, \\"why\\"?"}\n{"prompt": "Zoë\\tasks"}'),
        ("p.csv", 'id,question\n1,"Well, ""why""?"\n2,"Zoë\tasks"'),
    ],
)
def test_prompts_need_no_answers(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert [p.text for p in read_questions(tmp_path / name)] == ['Well, "why"?', "Zoë\tasks"]
