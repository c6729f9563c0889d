"""The assembled influence ratio, from a basis and texts to the figure."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import FAMILIES, tiny_model

import core_jax
import frontend_torch as ft
import sheaflens as sl
from bench.calibration import Trial
from bench.calibration import influence as calibration
from sheaflens.measures.ablation import Target
from sheaflens.measures.influence import Design, measure_influence

LAYER = 2
PAIRS = sl.read_pairs()
TEXTS = [a for a, _ in PAIRS[100:112]]


def plain_effects(model, basis, center, texts):
    """KL of the next token with an ordinary hook, one text at a time."""
    basis, center = (torch.tensor(np.asarray(x), dtype=torch.float32) for x in (basis, center))

    def ablate(module, args, states):
        edited = states - (states - center) @ basis @ basis.T
        return torch.cat([states[:, :1], edited[:, 1:]], 1)

    effects = []
    for text in texts:
        ids = torch.tensor([[0, *model.tokenizer.encode(text, add_special_tokens=False)]])
        with torch.no_grad():
            clean = model.hf(ids).logits[0, -1].log_softmax(0)
            with model.blocks[LAYER - 1].register_forward_hook(ablate):
                edited = model.hf(ids).logits[0, -1].log_softmax(0)
        effects.append(float(clean.exp() @ (clean - edited)))
    return np.array(effects)


def frame(seed, width=32, rank=2):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(width, rank)))[0]


@pytest.fixture(scope="module")
def planted(tokenizer):
    """A model whose logits lean on two coordinates, and a decomposition whose H¹ is those."""
    model = tiny_model("llama", tokenizer)
    model.hf.lm_head.weight.data[:, :2] *= 12
    dec = sl.decompose(model, PAIRS[:60], layer=LAYER, k=16, m=2)
    return model, replace(dec, h1=jnp.eye(32, 2), h0=jnp.asarray(frame(0), jnp.float32))


def test_the_ratio_is_the_targets_plain_effect_over_that_of_random_subspaces(planted):
    model, dec = planted
    result = sl.influence(model, dec, TEXTS, 60, controls=["random"], effect="kl")
    own = plain_effects(model, dec.h1, dec.center, TEXTS).mean()
    others = [plain_effects(model, frame(i), dec.center, TEXTS).mean() for i in range(1, 21)]
    assert result["influence.h1.effect"].value == pytest.approx(own, rel=1e-3)
    assert result["influence.h1.random"].value == pytest.approx(own / np.mean(others), rel=0.3)


def test_a_planted_subspace_stands_out_and_a_random_one_does_not(planted):
    model, dec = planted
    result = sl.influence(model, dec, TEXTS, 20, effect="kl")
    for family in ("variance_matched", "norm_matched", "random"):
        assert result[f"influence.h1.{family}"].low > 1.3
        assert result[f"influence.h0.{family}"].low < 1.3
        assert result[f"influence.h1.{family}"].value > 2 * result[f"influence.h0.{family}"].value


def test_controls_of_rank_one_hold_the_targets_energy(planted):
    model, _ = planted
    dec = sl.decompose(model, PAIRS[:60], layer=LAYER, k=16, m=1)
    result = sl.influence(model, dec, TEXTS, 20, effect="kl")
    for name in ("h0", "h1"):
        matched = f"influence.{name}.variance_matched"
        assert result[f"{matched}.energy_ratio"].value == pytest.approx(1, abs=0.01)
        assert 0 < result[matched].low < result[matched].high


def test_steering_changes_the_text_and_no_strength_does_not(planted):
    model, dec = planted
    vector = sl.steering_vector(model, dec, target=TEXTS[:6], source=TEXTS[6:], alpha=2.0)
    plain = sl.generate(model, TEXTS, max_new_tokens=8)
    assert sl.generate(model, TEXTS, vector.with_alpha(0), max_new_tokens=8) == plain
    steered = sl.generate(model, TEXTS, vector, max_new_tokens=8)
    assert all(a != b for a, b in zip(plain, steered, strict=True))


def test_only_the_planted_subspace_gets_a_yes(planted):
    model, dec = planted
    subspaces = [sl.Subspace(dec.h1, LAYER, "real"), sl.Subspace(dec.h0, LAYER, "noise")]
    result = sl.influence(model, subspaces, TEXTS)
    assert result.answers["influence.real"].outcome == "yes"
    assert result["influence.real.variance_matched.p"].value == pytest.approx(1 / 21)
    assert result.answers["influence.noise"].outcome == "no"
    assert str(result).index("Does real move") < str(result).index("Influence on the output")
    few = sl.influence(model, subspaces, TEXTS, 5)
    assert few.answers["influence.real"].outcome == "inconclusive"


def test_scale_repeats_and_other_ranks_change_nothing(planted):
    model, _ = planted
    vector = frame(3)[:, 0]
    alone = sl.influence(model, sl.Subspace(vector, LAYER, "u"), TEXTS)
    both = [sl.Subspace(frame(4), LAYER, "wide"), sl.Subspace(5 * torch.tensor(vector), LAYER, "u")]
    mixed = sl.influence(model, both, [*TEXTS, *TEXTS[:5]])
    for name, figure in alone.summary.items():
        assert mixed[name].value == pytest.approx(figure.value, rel=1e-3, abs=1e-6), name
    assert mixed["influence.u.random.overlap"].value < 2 / 32


def test_arrays_given_as_targets_are_the_ones_ablated(planted):
    model, dec = planted
    result = sl.influence(model, dec, TEXTS, targets={"h1": 3 * frame(5)}, effect="kl")
    expected = plain_effects(model, frame(5), dec.center, TEXTS).mean()
    assert result["influence.h1.effect"].value == pytest.approx(expected, rel=1e-3)


def test_an_answer_does_not_rest_on_rounding(tokenizer):
    model = tiny_model("llama", tokenizer)
    model.hf.to(torch.bfloat16)
    mean = np.asarray(sl.activations(model, TEXTS, LAYER)).mean(0)
    for block in model.blocks[LAYER:]:  # these drown any edit of the layer below
        block.mlp.down_proj.weight.data *= 1e-3
    model.hf.lm_head.weight.data *= 0.2
    site = sl.Site.mlp(3)
    answer = sl.influence(model, sl.Subspace(mean, site, "u"), TEXTS).answers["influence.u"]
    assert answer.outcome == "inconclusive" and "float32" in answer.because


def gpt2_hook(model, site, edit):
    """Each kind of site, by the names of GPT-2's own modules."""
    block, size = model.hf.transformer.h[site.block], model.width // model.config.n_head
    own = slice(size * (site.index or 0), size * ((site.index or 0) + 1))

    def head(module, args):
        z = args[0].clone()
        z[..., own] = edit(z[..., own])
        return z

    def write(module, args, output):
        written = args[0][..., own] @ module.weight[own]
        return output + edit(written) - written

    return {
        "residual": lambda: block.register_forward_pre_hook(lambda m, a: (edit(a[0]), *a[1:])),
        "head": lambda: block.attn.c_proj.register_forward_pre_hook(head),
        "head_write": lambda: block.attn.c_proj.register_forward_hook(write),
        "attention": lambda: block.attn.c_proj.register_forward_hook(lambda m, a, y: edit(y)),
        "neurons": lambda: block.mlp.c_proj.register_forward_pre_hook(lambda m, a: edit(a[0])),
        "mlp": lambda: block.mlp.register_forward_hook(lambda m, a, y: edit(y)),
    }[site.kind]()


def assert_matches_hooks(model, site, hook):
    texts = TEXTS[:3]
    pooled = torch.tensor(np.asarray(sl.activations(model, texts, site)))
    ends = torch.tensor(np.asarray(sl.activations(model, texts, site=site, position="end")))
    u, center, effects = ends[0] / ends[0].norm(), pooled.mean(0), []
    for text, mean, end in zip(texts, pooled, ends, strict=True):
        seen = []

        def edit(h, seen=seen):
            seen.append(h[0, 1:].clone())
            return torch.cat([h[:, :1], (h - ((h - center) @ u)[..., None] * u)[:, 1:]], 1)

        ids = [
            model.tokenizer.bos_token_id,
            *model.tokenizer.encode(text, add_special_tokens=False),
        ]
        with torch.no_grad():
            clean = model.hf(torch.tensor([ids])).logits[0].log_softmax(1)
            with hook(model, site, edit):
                edited = model.hf(torch.tensor([ids])).logits[0].log_softmax(1)
        effects.append(float((clean.exp() * (clean - edited)).sum(1)[1:].mean()))
        torch.testing.assert_close(
            [mean, end], [seen[0].mean(0), seen[0][-1]], atol=1e-3, rtol=1e-3
        )
    subspace = sl.Subspace(ends[0], site, "u")
    result = sl.influence(model, subspace, texts, 2, controls=["norm_matched"], effect="mean_kl")
    assert result["influence.u.effect"].value == pytest.approx(np.mean(effects), rel=5e-3)


def sites(block, head=1):
    kinds = (sl.Site.residual, sl.Site.attention, sl.Site.neurons, sl.Site.mlp)
    return [
        sl.Site.head(block, head),
        sl.Site.head_write(block, head),
        *(kind(block) for kind in kinds),
    ]


@pytest.mark.parametrize("site", sites(3), ids=str)
def test_every_kind_of_site_matches_hooks_on_gpt2s_own_modules(tiny, site):
    assert_matches_hooks(tiny(), site, gpt2_hook)


@pytest.mark.weights
def test_every_kind_of_site_matches_hooks_on_gpt2(gpt2):
    for site in sites(8, 6):
        if site.kind != "neurons":  # their spectrum takes seconds
            assert_matches_hooks(gpt2, site, gpt2_hook)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_hooked_passes(tiny, family):
    for site in (sl.Site.mlp(1), sl.Site.attention(3)):
        assert_matches_hooks(tiny(family), site, ft.at_site)


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(32), "is zero"),
        (np.full(32, np.nan), "inf or NaN"),
        (np.ones((32, 2)), "mix of those"),
        (np.ones((2, 32)), "transpose"),
        (np.ones(31), "has width 31"),
    ],
)
def test_a_bad_array_is_refused(tiny, array, message):
    with pytest.raises(sl.InputError, match=message):
        sl.influence(tiny(), sl.Subspace(array, LAYER), TEXTS)


def test_a_bare_fit_is_refused_and_can_become_a_subspace(tiny):
    fit = core_jax.fit_sheaf(*np.random.default_rng(0).normal(size=(2, 60, 32)), 16, 2)
    with pytest.raises(sl.InputError, match=r"Subspace\(fit.h1"):
        sl.influence(tiny(), fit, TEXTS)
    np.testing.assert_allclose(sl.Subspace(fit.h1, LAYER).basis, fit.h1, atol=1e-5)


def test_a_fit_must_also_beat_refits_on_scrambled_pairs(planted):
    model, dec = planted
    answer = sl.influence(model, dec, TEXTS, targets="h1").answers["influence.h1"]
    assert answer.outcome == "yes" and answer.tests[-1].null == "refits on scrambled pairs"
    stored = sl.influence(model, replace(dec, scores=None), TEXTS, targets="h1")
    assert stored.answers["influence.h1"].outcome == "inconclusive"


def test_noise_rarely_earns_a_yes_and_a_strong_effect_mostly_does(tiny):
    rates = list(calibration.rates(Trial(count=60, given=tiny())))
    assert all(rate.holds for rate in rates) and rates[-1].share("yes") > 0.6


def test_rounding_does_not_change_the_controls_that_a_seed_draws(planted):
    model, dec = planted
    short = ["The cat sat down.", "A dog ran off."]  # fewer tokens than dimensions
    a, b = (
        sl.influence(model, sl.Subspace(dec.h1, LAYER, center=dec.center * scale), short)
        for scale in (1, 1 + 1e-6)
    )
    name = "influence.subspace.variance_matched"
    assert a[name].value == pytest.approx(b[name].value, rel=1e-2)


def test_refits_stop_once_they_have_ruled_out_a_yes(planted):
    model, dec = planted
    weaker = sl.Subspace(np.eye(32)[:, [0, 5]], LAYER, "h1", center=dec.center)
    target = Target(weaker, lambda count: jnp.stack([dec.h1] * count))
    answer = measure_influence(model, [target], TEXTS, Design()).part().answers["influence.h1"]
    assert answer.outcome == "no" and answer.tests[0].passed
    assert answer.tests[-1].stopped and len(answer.tests[-1].draws) == 4
