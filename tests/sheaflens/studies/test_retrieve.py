from dataclasses import replace

import pytest

import sheaflens as sl
from sheaflens.report.page import render

FACTS = sl.read_facts()[:50]
FIXED = sl.Settings(restriction="whitened", k=16)
SPACES = ("full", "h0", "h1", "pca", "random", "leace", "tfidf")


def test_the_map_is_chosen_without_the_tested_facts(tiny):
    settings = sl.Settings(k=16, shuffle=False)
    result = sl.retrieve(tiny(), FACTS, settings)
    swapped = sl.retrieve(tiny(), FACTS[:35] + sl.read_facts()[100:115], settings)
    trials = result.details["validation"]
    assert trials == swapped.details["validation"] and len(trials) == 6
    assert result.settings["restriction"] == max(trials, key=lambda t: t["easy"])["restriction"]
    for space in SPACES:
        assert (
            result[f"retrieval.{space}.easy"].value <= result[f"retrieval.{space}.hard"].value + 0.1
        )
    assert result["retrieval.tfidf.easy"].low > result["retrieval.tfidf.easy"].null
    assert "TF-IDF" in render(result)


def test_the_papers_protocol_uses_pca(tiny):
    result = sl.retrieve(tiny(), FACTS, sl.Settings(protocol="paper", k=16))
    assert result.settings["restriction"] == "pca" and "validation" not in result.details


def test_h0_can_be_fitted_on_labelled_pairs(tiny, tmp_path):
    pairs = sl.read_pairs()[:60]
    rows = [f"{a}\t{b}\t1\n{a}\t{pairs[i - 1][1]}\t0" for i, (a, b) in enumerate(pairs)]
    (tmp_path / "p.tsv").write_text("\n".join(["sentence1\tsentence2\tlabel", *rows]), "utf-8")
    result = sl.retrieve(tiny(), FACTS, FIXED, pairs=sl.read_pairs(tmp_path / "p.tsv"))
    assert result.settings["fitted_on"] == "pairs" and "labelled" in result.settings["leace_label"]


def test_a_fact_alone_in_its_relation_is_no_free_hit(tiny):
    result = sl.retrieve(tiny(), [replace(fact, relation=fact.id) for fact in FACTS], FIXED)
    assert result["retrieval.h0.hard"].value is None
    assert "no rival" in render(result)


def test_too_few_facts_and_repeated_ones_are_refused(tiny):
    short = [replace(fact, expressions=fact.expressions[:3]) for fact in FACTS[10:]]
    with pytest.raises(sl.InputError, match="needs 30 facts with 4 or more expressions"):
        sl.retrieve(tiny(), [*FACTS[:10], *short])
    with pytest.raises(sl.InputError, match="but got 2 different ones"):
        sl.retrieve(tiny(), FACTS[:2] * 25, FIXED)


def test_copies_of_facts_and_long_expressions_change_nothing(tiny):
    padded = [replace(f, expressions=(*f.expressions, *f.expressions, "and " * 300)) for f in FACTS]
    once, again = (sl.retrieve(tiny(), facts, FIXED) for facts in (FACTS, padded + padded))
    assert again.summary == once.summary
    assert "50 too long for the model" in " ".join(again.notes)
    assert once.answers["retrieval.words"].outcome == "no"
    assert once.answers["retrieval"].tests[0].statistic == pytest.approx(
        once["retrieval.h0.easy"].value
    )
