from collections import Counter
from dataclasses import replace
from itertools import combinations, pairwise

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sheaflens as sl
from core_jax.sheaf.discrimination import partners_of
from core_jax.sheaf.spectrum import jackknife_subsets
from core_jax.sheaf.stability import halves
from core_jax.stats.splits import beside_folds, clusters_of, coarsened, folds
from sheaflens.measures.facts import split_facts
from sheaflens.measures.splits import choose_pairs, split_pairs, split_rows

KEY = jax.random.key(0)
PAIRS = sl.read_pairs()[:60]
SETTINGS = sl.Settings(k=16)
SEEDS = st.integers(0, 10_000)


def linked(seed):
    """100 pairs, among them stars, chains and cliques, and negatives that reuse their sentences."""
    rng, pairs = np.random.default_rng(seed), []
    while len(pairs) < 100:
        texts = [f"text {len(pairs)} {i}" for i in range(rng.choice([2, 2, 2, 3, 4]))]
        shapes = (combinations(texts, 2), pairwise(texts))
        pairs += shapes[rng.integers(2)]
    pairs = [pairs[i] for i in rng.permutation(100)]
    firsts = [pairs[i][0] if i < 100 else f"other {i % 30}" for i in rng.permutation(160)]
    return pairs, [(first, f"wrong {i}") for i, first in enumerate(firsts)]


def texts(pairs, rows):
    return {text for row in np.ravel(rows) for text in pairs[row]}


@given(SEEDS, st.booleans())
def test_no_sentence_is_on_both_sides_of_any_split(seed, shuffle):
    pairs, negatives = linked(seed)
    split = split_rows(sl.Settings(seed=seed, shuffle=shuffle), pairs, negatives)
    fitted = texts(pairs, split.fitted) | texts(negatives, split.fitted_negatives)
    assert fitted.isdisjoint(
        texts(pairs, split.held_out) | texts(negatives, split.held_out_negatives)
    )
    assert len(split.fitted) == 80 and len(split.held_out) >= 15 and split.held_out_negatives

    clusters, key = clusters_of(pairs), jax.random.key(seed)
    for one, other in halves(key, clusters, 50):
        assert len(one) >= 45 and texts(pairs, one).isdisjoint(texts(pairs, other))
    found = folds(np.arange(100), clusters)
    others = beside_folds(found, pairs, negatives)
    assert len(np.unique(found.tested)) == found.tested.size >= 90 and others.size >= 80
    for trained, tested, wrong in zip(*found, others, strict=True):
        assert texts(pairs, trained).isdisjoint(texts(pairs, tested) | texts(negatives, wrong))
    for kept in jackknife_subsets(key, clusters, 80, 5):
        assert len(set(clusters[kept]) & set(np.delete(clusters, kept))) <= 1  # one may be cut
    assert (coarsened(clusters) == coarsened(clusters)[clusters]).all()
    assert (clusters[partners_of(clusters)] != clusters).all()


@given(SEEDS)
def test_repeating_reversing_or_reordering_rows_adds_no_evidence(seed):
    pairs, rng, settings = linked(seed)[0], np.random.default_rng(seed), sl.Settings(seed=seed)
    extra = [(b, f" {a}") for a, b in pairs[::2]] + pairs[::3] + [(a, a) for a, _ in pairs[:7]]
    once, padded = (choose_pairs(rows, settings) for rows in (pairs, pairs + extra))
    assert (padded.fitted, padded.held_out, padded.k) == (once.fitted, once.held_out, once.k)
    assert "50 reversing an earlier one, 34 repeating an earlier one, 7 with" in str(padded.part())
    mixed = choose_pairs([(pairs + extra)[i] for i in rng.permutation(191)], settings)
    used = Counter(frozenset(map(str.strip, pair)) for pair in mixed.fitted + mixed.held_out)
    assert len(mixed.fitted) == 80 and set(used.values()) == {1}


def test_added_rows_leave_a_study_and_a_fit_as_they_were(tiny):
    padded = [*PAIRS, *((b, a) for a, b in PAIRS), *((a, a) for a, _ in PAIRS)]
    once, again = (sl.analyze(tiny(), p, SETTINGS, n_texts=0, prompts=[]) for p in (PAIRS, padded))
    assert (again.summary, again.answers) == (once.summary, once.answers)
    with pytest.warns(UserWarning, match="60 reversing an earlier one, 60 with identical sides"):
        dec = sl.decompose(tiny(), iter(padded), k=16)
    np.testing.assert_array_equal(dec.h0, sl.decompose(tiny(), PAIRS, k=16).h0)
    assert (dec.restriction, sl.Settings(protocol="paper").map) == ("ridge", "pca")


def test_negatives_made_from_the_pairs_own_sentences_are_still_tested(tiny):
    given = sl.read_pairs()
    others = tuple(
        (a, given[200 + 60 * j + i][1]) for j in (0, 1) for i, (a, _) in enumerate(PAIRS)
    )
    pairs, settings = (
        replace(given, items=PAIRS, negatives=others),
        replace(SETTINGS, fit=30, held_out=30),
    )
    result = sl.analyze(
        tiny(), pairs, replace(settings, restriction="contrastive"), n_texts=0, prompts=[]
    )
    found = result["discrimination.labelled.auc"]
    assert result.details["cross_validation"]["negatives"] >= 20 and found.low < found.value


def test_unrelated_pairs_split_as_plain_slices():
    settings = sl.Settings(seed=3, fit=30, held_out=25)
    order = settings.ordered(range(60))
    assert split_rows(settings, PAIRS)[:2] == (order[:30], order[30:55])


def test_file_order_fits_the_first_pairs_even_if_a_later_one_is_linked():
    pairs = [*PAIRS[:30], (PAIRS[0][0], "Another way to say it."), *PAIRS[30:]]
    split = split_rows(sl.Settings(fit=30, shuffle=False), pairs)
    assert split[:2] == (list(range(30)), list(range(31, 43)))


def test_one_large_cluster_is_split_around_and_one_alone_is_refused():
    chain = [(f"link {i}", f"link {i + 1}") for i in range(300)]
    split = choose_pairs([*chain, *PAIRS[:50]], sl.Settings(held_out=30))
    assert len(split.held_out) == 30 and set(split.held_out) <= set(PAIRS)
    with pytest.raises(sl.InputError, match="linked by shared sentences"):
        choose_pairs(chain, sl.Settings())


def test_a_long_text_is_left_out_for_every_seed(tiny):
    for seed in range(5):
        split = split_pairs(tiny(), [*PAIRS, ("word " * 300, "Short.")], sl.Settings(seed=seed))
        assert sorted(split.fitted + split.held_out) == sorted(PAIRS)
        assert "1 too long for the model" in split.part().notes[0]


def test_numpy_scalars_become_python_ones():
    settings = sl.Settings(*np.array([2, 16, 4]), shuffle=np.True_, seed=np.int32(1))
    assert repr(settings) == repr(sl.Settings(2, 16, 4, seed=1))
    with pytest.raises(sl.InputError, match="k must be a whole number"):
        sl.Settings(k=16.5)


@pytest.mark.parametrize("study", [sl.decompose, sl.analyze])
def test_two_lists_are_not_taken_for_two_groups(tiny, study):
    with pytest.raises(sl.InputError, match=r"zip\(a, b\)"):
        study(tiny(), tuple(map(list, zip(*PAIRS, strict=True))))


def test_facts_that_share_an_expression_stay_together():
    given = sl.read_facts()[:60]
    facts = [
        replace(f, expressions=(*f.expressions, f"Link {i // 3}.")) for i, f in enumerate(given)
    ]
    split = split_facts(facts, sl.Settings())
    assert set(split.training.texts).isdisjoint(split.test.texts) and len(split.test.facts) == 18
    assert [split.texts[row] for row in split.test.rows] == split.test.texts
