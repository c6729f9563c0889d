import numpy as np
import pytest
import torch
from concept_erasure import LeaceEraser
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression

from core_jax.subspaces import retrieval
from core_jax.subspaces.leace import fit_leace, pair_distances
from sheaflens.data import read_facts
from sheaflens.measures.facts import FactRows
from sheaflens.measures.words import word_counts


@pytest.fixture(scope="module")
def facts():
    return FactRows.of(read_facts()[:64])


def plain_hits(x, lookup):
    members, member_facts, queries, facts, relations = map(np.asarray, lookup)
    centroids = np.stack([x[members[member_facts == f]].mean(0) for f in range(len(relations))])
    cosines = x[queries] @ centroids.T / np.linalg.norm(centroids, axis=1)
    rivals = np.where(relations == relations[facts, None], cosines, -np.inf)
    return np.c_[cosines.argmax(1), rivals.argmax(1)] == facts[:, None]


def test_retrieval_matches_a_plain_search(facts):
    rng = np.random.default_rng(0)
    x = np.float32(rng.normal(size=(64, 8))[facts.groups] + 0.7 * rng.normal(size=(320, 8)))
    hits = retrieval.retrieve(x, facts.lookup(0))
    np.testing.assert_array_equal(hits, plain_hits(x, facts.lookup(0)))
    assert 0.2 < hits[:, 0].mean() < hits[:, 1].mean() < 1


def test_ties_count_as_guesses(facts):
    np.testing.assert_allclose(
        retrieval.chance_hits(facts.lookup(0)).mean(0), [1 / 64, 1 / 16], 1e-5
    )


def test_tfidf_matches_scikit_learn(facts):
    x = TfidfVectorizer(token_pattern=r"\w+").fit_transform(facts.texts).toarray()
    hits = retrieval.retrieve_tfidf(word_counts(facts.texts), facts.lookup(0))
    np.testing.assert_array_equal(hits, plain_hits(x, facts.lookup(0)))


@pytest.mark.parametrize("n", [300, 20])
def test_leace_matches_concept_erasure(n):
    rng = np.random.default_rng(0)
    label = np.arange(n) % 3 == 0
    x = rng.normal(size=(n, 30)) @ rng.normal(size=(30, 30)) + label[:, None] * rng.normal(size=30)
    theirs = LeaceEraser.fit(torch.tensor(x), torch.tensor(label).double())(torch.tensor(x))
    np.testing.assert_allclose(fit_leace(x, label).kept(np.float32(x)), theirs, atol=2e-3)


def test_a_probe_finds_paraphrases_before_leace_and_not_after():
    rng = np.random.default_rng(0)
    x = np.float32(np.repeat(rng.normal(size=(400, 10)), 2, 0) + 0.4 * rng.normal(size=(800, 10)))
    first, label = np.arange(0, 800, 2), np.arange(400) % 2 == 0
    cases = np.asarray(pair_distances(x, first, np.where(label, first + 1, first - 1)))
    erased = np.asarray(fit_leace(cases, label).kept(cases))
    before, after = (LogisticRegression().fit(v, label).score(v, label) for v in (cases, erased))
    assert before > 0.9 and after < 0.55
