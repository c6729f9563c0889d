from dataclasses import astuple

import jax
import numpy as np
import pytest
from helpers import sine

import core_jax
import sheaflens as sl
from bench.calibration import Trial, pairs, retrieval, topology
from core_jax import batches
from core_jax.sheaf.fit import Choice
from core_jax.sheaf.refits import frames_of
from core_jax.stats.scrambles import scrambles
from sheaflens.measures.grid import fit_grid
from sheaflens.measures.pairs import PairVectors
from sheaflens.measures.sheaf import measure_grid
from sheaflens.measures.words import word_counts
from sheaflens.running.activations import capture

KEY = jax.random.key(0)
# The sizes of a study of 60 pairs on a tiny model, whose kernels other tests compile too.
FITTED, HELD_OUT, WIDTH = 48, 12, 32
RIDGE, PCA = Choice("ridge", 16, 4), Choice("pca", 8, 2)


def planted(seed):
    """Four directions of content, four of phrasing, and a weak rest."""
    rng = np.random.default_rng(seed)
    content, phrasing = np.r_[[3] * 4, [0] * 4, [0.5] * 24], np.r_[[0.2] * 4, [3] * 4, [0.4] * 24]
    x = content * rng.normal(size=(60, WIDTH)) + phrasing * rng.normal(size=(2, 60, WIDTH))
    parts = np.split(np.float32(x), [FITTED, FITTED + HELD_OUT], axis=1)
    return PairVectors(*map(tuple, parts), None)


@pytest.fixture(scope="module")
def alone():
    return measure_grid(fit_grid([planted(0)], [RIDGE], 0))[0][0]


def test_figures_match_plain_fits(alone):
    vectors = planted(0)
    dec, (a, b) = vectors.solve(16, 4, "ridge", 0), vectors.held_out
    for name, basis in {"h0": dec.h0, "h1": dec.h1, "full": np.eye(WIDTH)}.items():
        x, y = a @ np.asarray(basis), b @ np.asarray(basis)
        share = ((x - y) ** 2).mean() / (2 * np.r_[x, y].var(0).mean())
        assert alone.figures[f"phrasing_share.{name}"].value == pytest.approx(share, rel=1e-3)
    ratio = float(core_jax.mismatched_energy(dec, a, b).mean() / dec.energy(a, b).mean())
    assert alone.figures["discrimination.ratio"].value == pytest.approx(ratio, rel=1e-3)
    assert alone.answers["discrimination"].tests[0].statistic == pytest.approx(ratio, rel=1e-3)
    energy = float(dec.h0_energy(a, b).mean() / dec.h0_energy(*vectors.fitted).mean())
    assert alone.figures["stability.held_out_energy"].value == pytest.approx(energy, rel=1e-3)


def test_planted_content_gets_yes(alone):
    for name in ("stability.h0", "phrasing_share.h0", "phrasing_share.h1", "discrimination"):
        assert alone.answers[name].outcome == "yes", alone.answers[name]
        assert alone.figures[f"{name}.p"].value == pytest.approx(0.05)


def test_a_cell_does_not_depend_on_its_neighbours(alone):
    among = measure_grid(fit_grid([planted(1), planted(0)], [PCA, RIDGE], 0))[1][1]
    for name, figure in alone.figures.items():
        got, want = (np.array(astuple(f)[:4], float) for f in (among.figures[name], figure))
        np.testing.assert_allclose(got, want, rtol=2e-3, err_msg=name)


def test_an_accelerators_batches_give_what_threads_give(monkeypatch):
    a, b = (np.stack(side) for side in zip(planted(0).fitted, planted(1).fitted, strict=True))
    subsets = scrambles(KEY, 2, FITTED)[:, :30]
    threaded = frames_of(a, b, None, subsets, 16)
    monkeypatch.setattr(batches, "on_host", lambda _: False)
    batched = frames_of(a, b, None, subsets, 16)
    np.testing.assert_allclose(batched.scores, threaded.scores, atol=1e-3)


def test_scrambled_bases_are_fits_of_scrambled_pairs(tiny):
    texts = sl.read_pairs()[:FITTED]
    h0s, h1s = sl.decompose(tiny(), texts, k=16).scrambled(KEY, 3)
    partners = scrambles(KEY, 3, FITTED)[-1]
    swapped = [(a, texts[j][1]) for (a, _), j in zip(texts, partners, strict=True)]
    plain = sl.decompose(tiny(), swapped, k=16)
    assert h0s.shape == (3, WIDTH, 4) and max(sine(h0s[2], plain.h0), sine(h1s[2], plain.h1)) < 5e-3


def test_words_are_counted_in_scripts_without_spaces():
    counts = word_counts(["我喜欢猫 cats", "我喜欢狗 Cats"]).toarray()
    assert counts[0] @ counts[1] == 4


def with_facts_planted(model, lists, layers, *options):
    """A random model holds no facts, so each is given a point of its own in eight dimensions."""
    (x,), origin = capture(model, lists, layers, *options)[layers[0]]
    points = np.random.default_rng(0).normal(size=(len(x) // 4, WIDTH)) * (np.arange(WIDTH) < 8)
    return {layers[0]: ([np.float32(x + x.std() * points.repeat(4, 0))], origin)}


@pytest.mark.parametrize("topic", [pairs, retrieval, topology])
def test_noise_seldom_passes_and_the_strongest_effect_does(tiny, monkeypatch, topic):
    monkeypatch.setattr(pairs, "FITTED", FITTED)
    monkeypatch.setattr(pairs, "HELD_OUT", HELD_OUT)
    monkeypatch.setattr(pairs, "CHOICE", RIDGE)
    monkeypatch.setattr(retrieval, "capture", with_facts_planted)
    found = list(topic.rates(Trial(count=8, given=tiny())))
    assert all(rate.holds for rate in found)
    strongest = [rate for rate in found if rate.case == found[-1].case]
    assert max(rate.share("yes", "small") for rate in strongest) > 0.5
