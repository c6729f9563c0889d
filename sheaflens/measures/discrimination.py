"""Consistency energy of paraphrases against random pairs and labelled non-paraphrases."""

import numpy as np
from jaxtyping import PRNGKeyArray

import core_jax
from core_jax import Decomposition
from core_jax.sheaf.discrimination import FOLDS, Discrimination, discriminate_labelled, folds, probe
from sheaflens.measures.findings import Figures
from sheaflens.measures.pairs import PairVectors
from sheaflens.settings import supported_k

STORED_PARTNERS = 5


def measure_discrimination(
    findings: Figures, dec: Decomposition, vectors: PairVectors, key: PRNGKeyArray
) -> None:
    """On the held-out pairs, then by cross-validation over the fitted and held-out ones."""
    matched = dec.energy(*vectors.held_out)
    mismatched = core_jax.mismatched_energy(dec, *vectors.held_out)
    add(findings, "discrimination", core_jax.discriminate(matched, mismatched, key=key))
    shown = np.asarray(mismatched)[:STORED_PARTNERS].ravel()
    energies = findings.details["energies"] = {"paraphrases": matched, "random pairs": shown}
    if len(vectors.held_out_negatives[0]) >= 2 * FOLDS:
        energies["labelled non-paraphrases"] = dec.energy(*vectors.held_out_negatives)
    cross_validate(findings, dec, vectors, key)


def cross_validate(
    findings: Figures, dec: Decomposition, vectors: PairVectors, key: PRNGKeyArray
) -> None:
    (a, test_a), (b, test_b) = map(folds, vectors.everything())
    k = min(dec.k, supported_k(a.shape[1]))
    fits = core_jax.fit_sheaf(
        a, b, k, min(dec.m, k // 2), dec.restriction, negatives=vectors.negatives, key=key
    )
    matched = fits.energy(test_a, test_b)
    mismatched = core_jax.mismatched_energy(fits, test_a, test_b)
    add(
        findings,
        "discrimination.cv",
        core_jax.discriminate(matched, mismatched, key=key, pool=True),
    )
    findings.add("discrimination.cv.probe", probe(matched, mismatched[:, 0]), null=0.5)
    tested = findings.details["cross_validation"] = {"pairs": matched.size, "k": k}

    c, d = vectors.held_out_negatives
    if len(c) >= 2 * FOLDS:
        others = fits.energy(folds(c)[1], folds(d)[1])
        add(findings, "discrimination.labelled", discriminate_labelled(matched, others, key=key))
        findings.add("discrimination.labelled.probe", probe(matched, others), null=0.5)
        tested["negatives"] = others.size
    elif len(c):
        findings.notes.append(f"{len(c)} labelled non-paraphrases are too few to test against.")


def add(findings: Figures, prefix: str, found: Discrimination) -> None:
    findings.add(f"{prefix}.ratio", found.ratio, null=1)
    findings.add(f"{prefix}.auc", found.auc, null=0.5)
