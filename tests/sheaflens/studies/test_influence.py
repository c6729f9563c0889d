"""The assembled influence ratio, from a basis and texts to the figure."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from helpers import tiny_model

import sheaflens as sl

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
