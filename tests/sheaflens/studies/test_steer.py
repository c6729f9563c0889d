from dataclasses import replace

import numpy as np
import pytest
import torch

import sheaflens as sl
from sheaflens.measures import steering_scores
from sheaflens.measures.text_scores import contains, repetition
from sheaflens.report.page import render

PAIRS = sl.read_pairs()[:60]
FACTS = sl.read_facts()[:20]
SETTINGS = sl.Settings(k=16, shuffle=False)
DECODING = sl.Decoding(8)


def study(model, comparison, facts=FACTS, **options):
    return sl.steering_study(model, facts, SETTINGS, comparison, DECODING, pairs=PAIRS, **options)


def test_the_study_scores_every_variant_and_keeps_every_text(tiny, tmp_path):
    result = study(tiny(), sl.Comparison(alpha=1.0, alphas=[0, 1.0], maps=["ridge", "whitened"]))
    texts = result.details["continuations"]["texts"]
    assert len(texts) == 1 + 6 + 6 + 2 + 2 and all(len(row) == 20 for row in texts.values())
    for name in texts:
        for score in ("facts_kept", "style_gained", "repetition", "perplexity"):
            figure = result[f"steering.{name}.{score}"]
            assert figure.low <= figure.value <= figure.high
    assert texts["caa@0"] == texts["none"] != texts["caa"]
    assert result["steering.caa@0.style_gained"].value == pytest.approx(0, abs=1e-4)
    result.save(tmp_path)
    exported = sl.load(tmp_path / "vectors" / "caa.gguf")
    assert sl.generate(tiny(), [fact.prompt for fact in FACTS], exported, 8) == texts["caa"]
    again = study(tiny(), sl.Comparison(["caa"], ablations=False), vector=exported)
    assert again.details["continuations"]["texts"]["imported"] == texts["caa"]


def test_a_kl_budget_is_reached_on_prompts_that_are_not_tested(tiny):
    model = tiny()
    result = study(model, sl.Comparison(["h0_removed"], kl=0.2, ablations=False))
    assert result.details["continuations"]["prompts"] == [fact.prompt for fact in FACTS[:16]]
    divergences = []
    for fact in FACTS[16:]:
        ids = model.tokenizer("<s>" + fact.prompt, return_tensors="pt").input_ids
        clean = model.hf(ids).logits[0, -1].log_softmax(-1)
        with sl.steer(model, result.artifacts["vectors/h0_removed.gguf"]):
            steered = model.hf(ids).logits[0, -1].log_softmax(-1)
        divergences.append((clean.exp() * (clean - steered)).sum())
    assert torch.stack(divergences).mean().item() == pytest.approx(0.2, rel=0.021)
    with pytest.raises(sl.InputError, match="choose another budget"):
        study(model, sl.Comparison(["caa"], kl=1e4))


def test_completions_need_counterfactuals(tiny):
    comparison = sl.Comparison(["caa"], ablations=False)
    with pytest.raises(sl.InputError, match="CounterFact"):
        study(tiny(), comparison, styles="completions")
    facts = [replace(fact, counterfactual="Mars") for fact in FACTS]
    result = study(tiny(), comparison, facts, styles="completions")
    target, source = (
        sl.activations(tiny(), [f"{f.prompt} {getattr(f, end)}" for f in facts]).mean(0)
        for end in ("counterfactual", "answer")
    )
    delta = np.asarray(target - source)
    direction = result.artifacts["vectors/caa.gguf"].direction
    np.testing.assert_allclose(direction, delta / np.linalg.norm(delta), atol=1e-3)


def test_generated_text_is_text_in_the_page(tiny):
    result = sl.quick_look(tiny(), ["Hello"], SETTINGS, decoding=DECODING, pairs=PAIRS)
    result.details["continuations"]["texts"]["caa"] = ["<img src=x onerror=alert(1)>"]
    assert "<img" not in render(result) and "&lt;img src=x" in render(result)


@pytest.mark.parametrize(
    ("none", "random", "caa", "verdict"),
    [
        (40, 2, 35, "fragile"),
        (40, 2, 4, "collapsed"),
        (40, 36, 4, "robust"),
        (3, 0, 3, "undecided"),
    ],
)
def test_fragility(none, random, caa, verdict):
    kept = {
        name: np.arange(100) < n for name, n in {"none": none, "random": random, "caa": caa}.items()
    }
    variants = sl.Comparison(["caa"]).variants("pca")
    assert steering_scores.compare_facts(kept, variants).fragility.verdict == verdict


@pytest.mark.parametrize(
    ("text", "answer", "found"),
    [
        ("in PARIS.", "Paris", True),
        ("Parisian", "Paris", False),
        ("New\nYork!", "new york", True),
        ("C++ is", "C++", True),
        ("首都是北京市。", "北京", True),
        ("首都はローマです", "ローマ", True),
        ("수도는 부산입니다", "부산", True),
        ("เมืองหลวงคือกรุงเทพมหานคร", "กรุงเทพ", True),
        ("首都是Lima吧", "lima", True),
        ("首都是Limassol", "lima", False),
        ("भारतीय", "भारत", False),
        ("в Москве", "Москв", False),
        ("in 1900.", "1900.0", True),
        ("in １９００年", "1900", True),
        ("about 1900.0 m", "1900", True),
        ("about 1900.5 m", "1900", False),
        ("about 2.5 m", "5", False),
        ("in 19000", "1900.0", False),
        ("anything", " ", False),
    ],
)
def test_a_fact_is_kept_as_whole_words(text, answer, found):
    assert contains(text, answer) == found


@pytest.mark.parametrize(
    ("text", "share"),
    [
        ("a b c d", 0),
        ("a a a a a", 1),
        ("x y a b c a b c", 0.75),
        ("a b c . a b c . a b c", 0),
        ("", 0),
    ],
)
def test_repetition_counts_loops_in_the_first_sentence(text, share):
    assert repetition([f" {word}" for word in text.split()]) == share
