import json
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from helpers import sine

import core_jax
import sheaflens as sl
from sheaflens.report.page import render

PAIRS = sl.read_pairs()[:60]
SETTINGS = sl.Settings(k=16)
HOSTILE = "<script>alert(1)</script> [bold red]$\\frac$ \x1b[2J"
FAMILIES = ("variance_matched", "norm_matched", "random")


@pytest.fixture(scope="module")
def result(tiny):
    return sl.analyze(tiny(), PAIRS, SETTINGS, n_controls=4, prompts=[HOSTILE])


def test_the_summary_has_its_fixed_names_with_intervals(result):
    names = ["spectrum.gap", "spectrum.top_share", "discrimination.ratio", "discrimination.auc"]
    names += ["stability.h0", "stability.h1"]
    names += [f"influence.{h}.{family}" for h in ("h0", "h1") for family in FAMILIES]
    summary = json.loads(result.to_json())["summary"]
    assert all(summary[n]["low"] <= summary[n]["value"] <= summary[n]["high"] for n in names)
    assert result["influence.h1.variance_matched.energy_ratio"].value == pytest.approx(1, abs=0.01)


def test_a_result_is_saved_whole_and_never_overwritten(result, tmp_path):
    result.save(tmp_path)
    assert sl.load(tmp_path) == result
    assert sl.load(tmp_path / "decomposition").layer == 2
    with pytest.raises(sl.InputError, match="already holds files"):
        result.save(tmp_path)


def test_json_is_strict(result):
    odd = replace(result, summary={"x": sl.Figure.of(np.inf)}, details={"y": np.array([np.nan])})
    assert json.loads(odd.to_json(), parse_constant=pytest.fail)["details"] == {"y": [None]}


def test_users_text_stays_text(result):
    page = render(result)
    assert "<script" not in page and "&lt;script&gt;alert(1)" in page and "://" not in page
    text = str(replace(result, notes=(HOSTILE,)))
    assert "[bold red]" in text and "\x1b" not in text


def test_a_seed_fixes_the_result(tiny, result):
    def again(seed):
        return sl.analyze(tiny(), PAIRS, replace(SETTINGS, seed=seed), n_controls=4, prompts=[])

    assert again(0).summary == result.summary != again(1).summary


def test_unrelated_pairs_are_not_discriminated(tiny):
    texts = sl.Settings().ordered([text for text, _ in sl.read_pairs()[:120]])
    pairs = list(zip(texts[::2], texts[1::2], strict=True))
    found = sl.analyze(tiny(), pairs, SETTINGS, n_texts=0, prompts=[])["discrimination.cv.auc"]
    assert found.low < 0.5 < found.high


def test_the_stability_grid_covers_pairs_and_sizes(tiny):
    pairs = sl.read_pairs()[:200]
    result = sl.analyze(tiny(), pairs, SETTINGS, n_texts=0, prompts=[], stability_grid=True)
    cells = [(c["pairs"], c["k"], c["m"]) for c in result.details["stability"]["grid"]]
    assert cells == [(50, 32, 5), (50, 32, 10), (100, 32, 5), (100, 32, 10)]
    assert "How many pairs are needed" in render(result)


def test_a_profile_captures_once_and_equals_single_layers(tiny, result):
    model, calls = tiny(), []
    options = {"texts": 12, "n_controls": 4}
    with model.blocks[0].attn.register_forward_hook(lambda m, a, out: calls.append(len(out[0]))):
        sl.influence_study(model, PAIRS, SETTINGS, layers="all", **options)
        calls.clear()  # the first use tries the fast routes
        profile = sl.influence_study(model, PAIRS, SETTINGS, layers=[1, 2, 4], **options)
    assert sum(calls) == 2 * 48 + 12
    for family in FAMILIES:
        expected = result[f"influence.h1.{family}"].value
        assert profile[f"influence.layer2.h1.{family}"].value == pytest.approx(expected, rel=0.02)
    assert "Influence by layer" in render(profile)


def test_the_coordinate_test_prints_its_variance_mismatch(tiny):
    result = sl.influence_study(tiny(), PAIRS, SETTINGS, target="coordinates")
    assert result["influence.coordinates.variance_ratio"].value > 1
    assert "× the control's variance" in " ".join(str(result).split())


def test_an_unmatched_control_gives_no_ratio(tiny, monkeypatch):
    monkeypatch.setattr(core_jax.subspaces.controls, "MATCH_TOLERANCE", -1)
    dec = sl.decompose(tiny(), PAIRS[:48], k=16)
    result = sl.influence(tiny(), dec, [a for a, _ in PAIRS[48:]], n_controls=4)
    assert result["influence.h1.variance_matched"].value is None
    assert "has no ratio" in render(result)


@pytest.mark.weights
@pytest.mark.parametrize(
    ("protocol", "expected"),
    [("default", (0.022406, 16.583, 189.61)), ("paper", (0.018693, 878.55, 1040.7))],
)
def test_gpt2_on_mrpc_gives_the_float64_spectrum(corpora, gpt2, protocol, expected):
    pairs = sl.read_pairs(corpora / "mrpc" / "msr_paraphrase_train.txt")[:200]
    a, b = (sl.activations(gpt2, side, protocol=protocol) for side in zip(*pairs, strict=True))
    dec = core_jax.fit_sheaf(a, b)
    values = np.asarray(dec.eigenvalues)
    np.testing.assert_allclose((values[0], values[-1], values.sum()), expected, rtol=1e-3)
    x = np.concatenate([a, b], dtype=np.float64)
    axes = np.linalg.svd(x - x.mean(0), full_matrices=False)[2][:128].T
    vectors = axes @ np.linalg.svd((x[:200] - x[200:]) @ axes)[2].T
    assert max(sine(dec.h0, vectors[:, -20:]), sine(dec.h1, vectors[:, :20])) < 1e-3
    maps = [
        dec,
        *(core_jax.fit_sheaf(a, b, restriction=r) for r in ("cca", "contrastive", "whitened")),
    ]
    assert all(core_jax.overlap(u.h0, v.h0) < 0.95 for u, v in combinations(maps, 2))
