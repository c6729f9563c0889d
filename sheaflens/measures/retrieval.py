"""Fit on some facts, and retrieve others in H⁰ and in its baselines."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

import core_jax
from core_jax.subspaces import retrieval
from core_jax.subspaces.leace import Eraser, fit_leace, pair_distances
from sheaflens.measures.facts import FactRows
from sheaflens.measures.findings import Findings
from sheaflens.measures.pairs import Vectors
from sheaflens.measures.words import word_counts
from sheaflens.objects.decomposition import Decomposition
from sheaflens.protocols import Protocol

RANDOM_SUBSPACES = 20


def fit_facts(
    x: Float[Array, "n d"],
    part: FactRows,
    rules: Protocol,
    restriction: str,
    k: int,
    m: int,
    key: PRNGKeyArray,
) -> core_jax.Decomposition:
    if rules.all_edges:
        return core_jax.fit_groups(x[part.rows], part.groups, k, m, restriction, key=key)
    a, b = (x[rows] for rows in part.edges())
    return core_jax.fit_sheaf(a, b, k, m, restriction, key=key)


def fit_eraser(
    findings: Findings,
    labelled: tuple[Vectors, Vectors] | None,
    x: Float[Array, "n d"],
    training: FactRows,
) -> Eraser:
    """LEACE on paraphrase against non-paraphrase.

    Labelled pairs give each sentence its pair's label. Otherwise a case is the coordinate-wise
    distance |a − b| between two expressions of one fact, or of two facts.
    """
    if labelled is not None and len(labelled[1][0]):
        yes, no = map(jnp.concatenate, labelled)
        findings.settings["leace_label"] = "sentences of labelled paraphrases and non-paraphrases"
    else:
        a, b = training.edges()
        yes, no = (pair_distances(x, a, rows) for rows in (b, np.roll(b, len(b) // 2)))
        findings.settings["leace_label"] = "distances within a fact and between facts"
    eraser = fit_leace(jnp.concatenate([yes, no]), np.arange(len(yes) + len(no)) < len(yes))
    return replace(eraser, mean=x[training.rows].mean(0))


def measure_retrieval(
    findings: Findings,
    dec: Decomposition,
    eraser: Eraser,
    x: Float[Array, "n d"],
    test: FactRows,
    seed: int,
) -> None:
    task, texts, key = test.task(seed), x[test.rows], jax.random.key(seed)
    center = dec.center
    spaces = {
        "h0": dec.core.embed(texts, center=dec.origin.rules.center),
        "full": texts - center,
        "leace": eraser.kept(texts) - center,
        "leace_erased": eraser.erased(texts),
    }
    bases = {
        "h1": dec.h1[None],
        "pca": dec.axes[None, :, : dec.m],
        "random": core_jax.random_subspaces(key, RANDOM_SUBSPACES, x.shape[1], dec.m),
    }
    hits = {name: retrieval.retrieve(embedded, task) for name, embedded in spaces.items()}
    hits |= {name: retrieval.retrieve_in(texts - center, b, task) for name, b in bases.items()}
    hits["tfidf"] = retrieval.retrieve_tfidf(word_counts(test.texts), task)
    _score(findings, hits, task, key)


def _score(
    findings: Findings, hits: dict[str, Float[Array, "queries 2"]], task: retrieval.Task, key: Array
) -> None:
    """Resample facts, since a fact's queries succeed and fail together."""
    facts, relations = np.asarray(task.query_facts), np.asarray(task.relations)
    has_rival = np.bincount(relations)[relations[facts]] > 1
    table = np.stack(jax.device_get(list(hits.values())), axis=1)
    chance = np.asarray(retrieval.chance_hits(task))
    for column, (level, rows) in enumerate((("easy", facts >= 0), ("hard", has_rival))):
        if not rows.any():
            for name in hits:
                findings.add(f"retrieval.{name}.{level}", None)
            continue
        found = core_jax.bootstrap_mean(table[rows, :, column], key=key, clusters=facts[rows])
        for i, name in enumerate(hits):
            findings.add(
                f"retrieval.{name}.{level}", jax.device_get(found)[i], chance[rows, column].mean()
            )
