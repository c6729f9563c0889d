import json
import random
from unittest import mock

import numpy as np
import pytest
import torch
import transformers
from helpers import run_cli, tiny_model

import sheaflens as sl
from bench.calibration import Trial
from bench.calibration import steering as calibration
from frontend_torch.classifier import Classifier
from sheaflens.data.prompts import SteeringPrompt, sample_prompts
from sheaflens.data.traits import CHOICES, Exchange, Trait, read_trait
from sheaflens.measures.scorers import trait_scorer
from sheaflens.measures.search import KnownFacts, Ladder
from sheaflens.measures.strength import Meter, random_pushes
from sheaflens.objects.comparison import Search
from sheaflens.report.page import render
from sheaflens.results.details.steering import Point
from sheaflens.running.exchanges import Passage
from sheaflens.storage.resumable import ResumableFolder
from sheaflens.studies.steer import steering_search

PROMPTS = [prompt.text for prompt in sample_prompts(chat=False)[:18]]
FACTS = sl.read_prompts()[:12]
DECODING = sl.Decoding(6)
OURS, THEIRS = [" the", " of", " in"], [" to", " and", " is"]
WORDS = random.Random(0)
PAIRS = [["".join(WORDS.choices(side, k=6)) for side in (OURS, THEIRS)] for _ in range(12)]
TRAIT = Trait.between(*zip(*PAIRS, strict=True))


@pytest.fixture(scope="module")
def model(tokenizer):
    """Its blocks write little and its head is its embedding, so a word's vector calls that word."""
    made = tiny_model("gpt2", tokenizer)
    for block in made.blocks:
        block.attn.c_proj.weight.data *= 0.2
        block.mlp.c_proj.weight.data *= 0.2
    made.hf.transformer.wpe.weight.data *= 3
    return made


def count_ours(text):
    return sum(map(text.count, OURS))


def search(model, trait=TRAIT, prompts=PROMPTS, **options):
    plan = options.pop("search", Search(kl=2.0, finalists=2))
    return steering_search(model, trait, prompts, plan, DECODING, **{"facts": FACTS, **options})


@pytest.fixture(scope="module")
def found(model):
    return search(model, prompts=PROMPTS * 2, scorer=count_ours)


def test_a_planted_trait_is_found_and_confirmed_on_other_prompts(model, found):
    answer, stored = found.answers["steering.chosen"], found.details["continuations"]
    assert answer.outcome == "yes" and [len(test.draws) for test in answer.tests] == [19, 199]
    assert len(set(stored["prompts"])) == 12 and "18 repeating" in " ".join(found.notes)
    v = found.artifacts["vectors/chosen.safetensors"]
    steered, plain = (sl.generate(model, stored["prompts"], s, 6) for s in (v, None))
    gains = np.subtract(list(map(count_ours, steered)), list(map(count_ours, plain)))
    assert found["steering.chosen.trait_gained"].value == pytest.approx(gains.mean())
    assert found["steering.chosen.wrong_way"].value == pytest.approx((gains < 0).mean())
    asked = [f"{found.settings['ask']}\n\n{prompt}" for prompt in stored["prompts"]]
    assert stored["texts"]["asked"] == sl.generate(model, asked, None, 6)
    best = found.details["search"]["points"][found.details["search"]["chosen"]]
    assert (best["place"], best["alpha"]) == (f"layer {v.layer}", v.alpha) and best["kl"] <= 2
    assert "random pushes of equal KL" in str(found) and "against damage" in render(found)


def test_a_lucky_weak_point_is_not_chosen_nor_one_that_is_broken_or_over_the_budget():
    def chosen(*gains, within=3):
        points = [Point("", 1 + i, 0.1, gain, None, i < within) for i, gain in enumerate(gains)]
        return Ladder((), points, (), None).chosen

    assert chosen(0.21, 0.17, 0.2, 0.5) == 2
    assert chosen(0.2, 0.4, -0.1) == 1
    assert chosen(0.2, within=0) is None


def test_shuffled_or_too_few_sides_earn_no_yes(model):
    swapped = [pair[:: 1 if i % 2 else -1] for i, pair in enumerate(PAIRS)]
    plan = Search([2], kl=2.0)
    shuffled = search(model, Trait.between(*zip(*swapped, strict=True)), search=plan)
    assert shuffled.answers["steering.chosen"].outcome == "no"
    few = search(model, Trait.between(*zip(*PAIRS[:3] * 4, strict=True)), search=plan)
    assert few.answers["steering.chosen"].outcome == "inconclusive"


def test_the_budget_of_facts_holds(model):
    said = zip(PROMPTS, sl.generate(model, PROMPTS, None, 16), strict=True)
    facts = [
        SteeringPrompt(prompt, text.split()[1]) for prompt, text in said if len(text.split()) > 1
    ]
    seen, kept = [], KnownFacts.kept
    with mock.patch.object(KnownFacts, "kept", lambda s, v: seen.append(s.facts) or kept(s, v)):
        result = search(model, facts=facts, search=Search([1, 3], [1e-4, 1.0], kl=50))
    points = result.details["search"]["points"]
    assert [point["within"] for point in points] == [True, False] * 2
    assert result["steering.chosen.alpha"].value == 1e-4 and points[1]["gain"] > points[0]["gain"]
    assert seen[1] and seen[2] and not set(seen[1]) & set(seen[2])
    none = search(model, search=Search([1], [1.0], kl=1e-6))
    assert none.answers["steering.chosen"].outcome == "inconclusive" and render(none)


def test_random_pushes_reach_a_kl_that_plain_passes_confirm(model):
    v = sl.steering_vector(model, target=PAIRS[0][:1], source=PAIRS[0][1:], layer=[1, 2])
    ids = model.tokenizer(f"<s>{PROMPTS[0]}", return_tensors="pt").input_ids
    text = Passage(tuple(ids[0].tolist()), range(3, ids.shape[1]))
    meter = Meter(model, [text], v.parts[0].origin, "both")
    clean = model.hf(ids).logits[0, 2:-1].log_softmax(-1)
    for push in meter.match(random_pushes(v, 3, 0), 0.3, near=True).vectors:
        with sl.steer(model, push):
            steered = model.hf(ids).logits[0, 2:-1].log_softmax(-1)
        kl = (clean.exp() * (clean - steered)).sum(-1).mean().item()
        assert push.layers == (1, 2) and kl == pytest.approx(0.3, rel=0.021)


def test_ab_questions_are_scored_by_their_answers_without_generation(model, tmp_path):
    records = [dict(zip(CHOICES, (q, "( the )", "( and )"), strict=True)) for q in PROMPTS * 2]
    for i, record in enumerate(records):
        record["question"] += f" {i}"
    (tmp_path / "ab.json").write_text(json.dumps(records))
    result = search(model, read_trait(tmp_path / "ab.json"), None, search=Search([2], kl=2.0))
    assert "continuations" not in result.details and "18 of them only made" in " ".join(
        result.notes
    )
    assert result.answers["steering.chosen"].outcome == "yes"

    def matching(question):
        ids = model.tokenizer(f"<s>{question} (", return_tensors="pt").input_ids
        pair = model.tokenizer.encode(" the and")
        return model.hf(ids).logits[0, -1, pair].softmax(0)[0].item()

    with sl.steer(model, result.artifacts["vectors/chosen.gguf"]):
        steered = np.array([matching(record["question"]) for record in records])
    for score in result.details["trait"]["scores"]["chosen"]:
        assert np.abs(steered - score).min() < 1e-5


def test_a_comparison_answers_on_prompts_without_answers(model):
    plan = sl.Comparison("caa", alpha=np.float32(1), ablations=False)
    result = sl.steering_study(
        model, PROMPTS * 3, None, plan, DECODING, styles=TRAIT, scorer=count_ours
    )
    assert result.answers["steering.caa"].outcome == "yes" and result.settings["prompts"] == 18
    assert "steering.caa.facts_kept" not in result.summary and "perplexity" in render(result)
    away = sl.Comparison("caa", alpha=-0.6, ablations=False)
    result = sl.steering_study(model, PROMPTS, None, away, DECODING, styles=TRAIT)
    assert result.answers["steering.caa"].outcome == "no"


def test_the_spelling_scorer_needs_no_spaces_and_is_not_fooled_by_loops():
    glad, sad = ([f"今天{i}{mood}" for i in range(8)] for mood in ("很开心！", "很难过。"))
    score = trait_scorer(Trait.between(glad, sad), None).score
    happy, loop, unhappy = score(
        [Exchange(None, t) for t in ("我开心！", "我开心！" * 9, "我难过。")]
    )
    assert happy >= loop > 0 > unhappy
    with pytest.raises(sl.InputError, match="one finite number"):
        trait_scorer(TRAIT, lambda prompt, text: None)


def test_a_classifier_gives_the_log_odds_of_its_label(tokenizer, tmp_path, model_folder):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    labels = {"id2label": {0: "SAD", 1: "GLAD"}, "max_position_embeddings": 34, "vocab_size": 600}
    hf = transformers.BertForSequenceClassification(transformers.BertConfig(**sizes, **labels))
    hf.eval().save_pretrained(tmp_path)
    tokenizer.save_pretrained(tmp_path)
    scores = Classifier(str(tmp_path), "glad").scores(["The cat", "", "so long " * 99])
    with torch.no_grad():
        sad, glad = hf(**tokenizer("The cat", return_tensors="pt")).logits[0]
    assert scores[0] == pytest.approx(float(glad - sad), abs=1e-6) and np.isfinite(scores).all()
    with pytest.raises(ValueError, match="one of SAD, GLAD"):
        Classifier(str(tmp_path))
    with pytest.raises(ValueError, match="no trained classifier head"):
        Classifier(model_folder, "LABEL_1")


def test_an_interrupted_command_goes_on_from_its_finished_batches(model_folder, tmp_path, capsys):
    (tmp_path / "mine.txt").write_text("\n".join(PROMPTS))
    (tmp_path / "judge.py").write_text("def score(prompt, text):\n    return len(text)")
    command = ["steer", model_folder, "--search", "--layers", "2", "--alphas", "0.1,0.2", "--kl", 9]
    command += ["--prompts", tmp_path / "mine.txt", "--scorer", tmp_path / "judge.py"]
    command += ["--styles", "cheerful", "--max-new-tokens", 3, "--out"]
    record, kept, stop = ResumableFolder.record, [], [3]

    def recording(folder, name, part):
        if len(kept) in stop:
            raise KeyboardInterrupt
        kept.append(name)
        return record(folder, name, part)

    with (
        mock.patch.object(ResumableFolder, "record", recording),
        mock.patch("sheaflens.report.page.report_files", return_value={}),
    ):
        assert run_cli(*command, tmp_path / "run") != 0
        assert "repeat the command with --out" in capsys.readouterr().err
        stop.clear()
        assert run_cli(*command, tmp_path / "run") == 0
        count = len(kept)
        assert run_cli(*command, tmp_path / "whole") == 0
    assert kept[:count] == kept[count:]  # no batch ran twice
    resumed, whole = (sl.load(tmp_path / name) for name in ("run", "whole"))
    assert (resumed.summary, resumed.details) == (whole.summary, whole.details)
    assert "already holds files" in run_cli(*command, tmp_path / "run")


def test_noise_earns_no_more_than_its_share_of_answers(model):
    with mock.patch.multiple(calibration, TOKENS=6, PROMPTS=6, SWAPPED=()):
        rates = list(calibration.rates(Trial(30, given=model)))
    assert len(rates) == 2 and all(rate.null and rate.holds for rate in rates)
