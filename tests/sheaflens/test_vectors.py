import numpy as np
import pytest
import torch
from helpers import sine, tiny_model

import sheaflens as sl
from frontend_torch.passes.hooks import at_layer

PAIRS = sl.read_pairs()[:48]
STYLES = sl.read_styles()
CASUAL, FORMAL = STYLES.target[:10], STYLES.source_texts[:10]
PROMPTS = ["The cat", "A longer prompt with more words"]


@pytest.fixture(scope="module")
def dec(tiny):
    return sl.decompose(tiny(), PAIRS, k=16)


def vector(model, dec, **options):
    return sl.steering_vector(model, dec, **{"target": CASUAL, "source": FORMAL, **options})


def test_a_decomposition_knows_where_it_came_from(tiny, dec):
    assert (dec.layer, dec.model, dec.k, dec.m) == (2, tiny().name, 16, 4)
    a, b = (sl.activations(tiny(), side) for side in zip(*PAIRS, strict=True))
    assert dec.energy(a, b).mean() == pytest.approx(float(dec.eigenvalues.sum()), rel=1e-3)


def test_a_group_is_all_its_pairs(tiny):
    groups = [fact.expressions[:3] for fact in sl.read_facts()[:30]]
    pairs = [(g[i], g[j]) for g in groups for i, j in ((0, 1), (0, 2), (1, 2))]
    grouped, paired = (sl.decompose(tiny(), data, k=16) for data in (groups, pairs))
    np.testing.assert_allclose(grouped.eigenvalues, paired.eigenvalues, rtol=1e-3)


def test_a_planted_sink_leaves_the_subspaces_unchanged(tiny, dec):
    def plant(states):
        return torch.cat([states[:, :1] + 1e4, states[:, 1:]], dim=1)

    with at_layer(tiny(), 2, plant):
        sound, paper = (sl.decompose(tiny(), PAIRS, k=16, protocol=p) for p in ("default", "paper"))
    assert sine(sound.h1, dec.h1) < 1e-3
    assert paper.eigenvalues[-1] > 0.99 * paper.eigenvalues.sum()


@pytest.mark.parametrize(
    ("pairs", "options", "message"),
    [
        (PAIRS[:10], {"k": 10}, "too few for k = 10"),
        (PAIRS[:3], {}, "too few"),
        (PAIRS[:6] * 8, {"k": 16}, "42 repeating an earlier one, 6 pairs are too few"),
        ([(a, a) for a, _ in PAIRS], {"k": 16}, "48 with identical sides, 0 pairs"),
        (PAIRS, {"layer": 5}, "Layer 5 is out of range"),
        (PAIRS, {"k": 40}, "width of 32"),
        (["ab", "cd"], {}, "list of .* pairs"),
    ],
)
def test_meaningless_fits_are_refused(tiny, pairs, options, message):
    with pytest.raises(ValueError, match=message):
        sl.decompose(tiny(), pairs, **options)


def test_a_planted_shift_is_recovered_and_swapping_negates_it(tiny, dec):
    shift, marker = torch.arange(32.0), tiny().tokenizer.encode("#")[0]
    marked = [f"#{text}" for text in FORMAL]
    seen = []
    with (
        tiny().hf.get_input_embeddings().register_forward_pre_hook(lambda m, a: seen.append(a[0])),
        at_layer(tiny(), 2, lambda h: h + (seen[-1][:, 1:2, None] == marker) * shift),
    ):
        forward = vector(tiny(), dec, target=marked, method="caa")
        backward = vector(tiny(), dec, target=FORMAL, source=marked, method="caa")
    assert np.dot(forward.direction, shift.numpy()) > 0.99 * shift.norm()
    np.testing.assert_allclose(backward.vector, -forward.vector, atol=1e-4)


@pytest.mark.parametrize("method", ["caa", "h0_removed", "h1_dims", "fisher_dims", "random"])
def test_every_method_has_one_length(tiny, dec, method):
    rows = tiny().tokenizer(["<s>" + text for text in CASUAL + FORMAL]).input_ids
    with torch.no_grad():
        states = [
            tiny().hf(torch.tensor([r]), output_hidden_states=True).hidden_states[2] for r in rows
        ]
    median = torch.cat([h[0, 1:] for h in states]).norm(dim=1).median()
    length = np.linalg.norm(vector(tiny(), dec, method=method, alpha=0.5).vector)
    assert length == pytest.approx(0.5 * median.item(), rel=1e-3)


def test_the_papers_length_is_the_mean_pooled_norm(tiny):
    dec = sl.decompose(tiny(), PAIRS, k=16, protocol="paper")
    norms = np.linalg.norm(sl.activations(tiny(), PROMPTS, protocol="paper"), axis=1)
    assert vector(tiny(), dec, prompts=PROMPTS).scale == pytest.approx(norms.mean(), rel=1e-4)


def test_generate_and_steer_agree_and_zero_strength_does_nothing(tiny, dec):
    model, v = tiny(), vector(tiny(), dec, alpha=1.0)
    plain = sl.generate(model, PROMPTS, max_new_tokens=8)
    assert sl.generate(model, PROMPTS, v.with_alpha(0), max_new_tokens=8) == plain
    ids = model.tokenizer("<s>" + PROMPTS[0], return_tensors="pt")
    for steering in (v, sl.Ablation(dec, "h1")):
        with sl.steer(model, steering):
            own = model.hf.generate(**ids, max_new_tokens=8)[0, ids.input_ids.shape[1] :]
        ours = sl.generate(model, PROMPTS, steering, max_new_tokens=8)
        assert ours[0] == model.tokenizer.decode(own, skip_special_tokens=True) and ours != plain


def test_random_steering_is_fresh_for_each_prompt(tiny, dec):
    v = vector(tiny(), dec, method="random", alpha=2.0)
    assert len(set(sl.generate(tiny(), PROMPTS[:1] * 4, v, max_new_tokens=8))) == 4


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "weights differ"),
        ({"n_embd": 16}, "has width 32"),
        ({"n_layer": 1}, "for 4 layers"),
    ],
)
def test_a_vector_for_another_model_is_refused(tiny, dec, tokenizer, changes, message):
    with pytest.raises(sl.InputError, match=message):
        sl.generate(tiny_model("gpt2", tokenizer, **changes), PROMPTS, vector(tiny(), dec))


def test_a_zero_vector_and_a_long_prompt_are_refused(tiny, dec):
    with pytest.raises(sl.InputError, match="vector is zero"):
        vector(tiny(), dec, target=FORMAL[::-1])
    with pytest.raises(ValueError, match=r"159 more are to follow.*at most 160"):
        sl.generate(tiny(), PROMPTS, max_new_tokens=159)


def test_common_slips_name_their_fix(tiny, dec, tmp_path):
    model, v = tiny(), vector(tiny(), dec)
    slips = {
        "source_texts": lambda: vector(model, dec, source=STYLES.source),
        "what decompose returns": lambda: vector(model, None, method="h1_dims"),
        "what load_model returns": lambda: sl.steer(model.hf, v),
        "load reads a file": lambda: sl.generate(model, PROMPTS, "v.gguf"),
        "give plain text": lambda: sl.generate(model, [[{"role": "user"}]]),
        "would be a folder": lambda: sl.save(v, tmp_path / "v.pt"),
    }
    for fix, slip in slips.items():
        with pytest.raises(ValueError, match=fix):
            slip()
    with pytest.raises(KeyError, match=r"try influence\.h1\.effect"):
        sl.Result("influence", {}, {}, {"influence.h1.effect": None}, {})["h1.effect"]
