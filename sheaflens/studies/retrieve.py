"""Whether H⁰ holds facts: retrieval of held-out facts in H⁰ and in its baselines."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

import core_jax
from core_jax import retrieval
from core_jax.leace import Eraser, fit_leace, pair_distances
from frontend_torch import Model
from sheaflens.capture import capture
from sheaflens.data import Fact, read_facts
from sheaflens.errors import InputError
from sheaflens.fitting import located
from sheaflens.protocols import get_protocol
from sheaflens.result import Result
from sheaflens.settings import MAPS, Settings, supported_k
from sheaflens.studies.findings import Findings
from sheaflens.studies.steps.facts import FactRows, word_counts
from sheaflens.studies.steps.pairs import Pair, read_split, split_pairs

FEWEST_EXPRESSIONS = 4
FEWEST_FACTS = 30
WIDE_K = 384
RANDOM_SUBSPACES = 20

Fit = Callable[[str, int], core_jax.Decomposition]  # from a map and k


def retrieve(
    model: Model,
    facts: Sequence[Fact] | None = None,
    settings: Settings | None = None,
    *,
    pairs: Sequence[Pair] | None = None,
) -> Result:
    """Fit on 70% of the facts, or on `pairs` if given, and retrieve the other 30%.

    Unless `settings` names a map, the default protocol takes the map and k that retrieve best on
    validation facts, which are a part of the 70%. The paper's protocol uses PCA.
    """
    settings = settings or Settings()
    rules, layer = get_protocol(settings.protocol), model.layer(settings.layer)
    findings = Findings("retrieve", model, **asdict(settings))
    facts = read_facts() if facts is None else facts
    everything = FactRows.of(settings.ordered(usable(facts, settings, pairs is not None)))
    _describe(findings, facts, everything)
    training, test = everything.split()
    inner, validation = training.split()
    key = jax.random.key(settings.seed)
    choosing = settings.restriction is None and settings.protocol == "default"

    if pairs is None:
        smallest = (inner if choosing else training).differences(rules.all_edges)
    else:
        split = split_pairs(findings, pairs, settings, contrastive=choosing)
        smallest = len(split.fitted)
    k, m = settings.dimensions(smallest, model.width)
    (x,), origin = capture(model, [everything.texts], [layer], settings.protocol, settings.pooling)[
        layer
    ]

    def on_facts(part: FactRows) -> Fit:
        if rules.all_edges:
            return lambda name, k: core_jax.fit_groups(
                x[part.rows], part.groups, k, m, name, key=key
            )
        a, b = (x[rows] for rows in part.edges())
        return lambda name, k: core_jax.fit_sheaf(a, b, k, m, name, key=key)

    fit, trial_fit = on_facts(training), on_facts(inner)
    labelled = None
    if pairs is not None:
        split = replace(split, held_out=[])
        vectors = read_split(model, split, [layer], settings, held_out=True)[layer]
        labelled = (vectors.fitted, vectors.held_out_negatives)
        validation, origin = training, vectors.origin
        fit = trial_fit = lambda name, k: vectors.solve(k, m, name, settings.seed)

    restriction = settings.restriction or "pca"
    if choosing:
        wide = min(WIDE_K, supported_k(smallest), model.width)
        ks = sorted({k, max(k, wide)}) if settings.k is None else [k]
        task = validation.task(settings.seed)
        restriction, k = _choose(findings, trial_fit, ks, x[validation.rows], task)
    dec = findings.artifacts["decomposition"] = located(fit(restriction, k), origin)
    findings.settings.update(layer=layer, restriction=restriction, k=k, m=m)
    findings.settings["fitted_on"] = "facts" if pairs is None else "pairs"

    task, texts = test.task(settings.seed), x[test.rows]
    eraser = _eraser(findings, labelled, x, training)
    center = dec.center
    spaces = {
        "h0": dec.core.embed(texts, center=rules.center),
        "full": texts - center,
        "leace": eraser.kept(texts) - center,
        "leace_erased": eraser.erased(texts),
    }
    bases = {
        "h1": dec.h1[None],
        "pca": dec.axes[None, :, :m],
        "random": core_jax.random_subspaces(key, RANDOM_SUBSPACES, model.width, m),
    }
    hits = {name: retrieval.retrieve(embedded, task) for name, embedded in spaces.items()}
    hits |= {name: retrieval.retrieve_in(texts - center, b, task) for name, b in bases.items()}
    hits["tfidf"] = retrieval.retrieve_tfidf(word_counts(test.texts), task)
    _score(findings, hits, task, key)
    return findings.result()


def usable(facts: Sequence[Fact], settings: Settings, has_pairs: bool) -> list[Fact]:
    """The facts with enough expressions, or an error if there are too few for the study."""
    kept = [fact for fact in facts if len(fact.expressions) >= FEWEST_EXPRESSIONS]
    if len(kept) < FEWEST_FACTS:
        raise InputError(
            f"Retrieval needs {FEWEST_FACTS} facts with {FEWEST_EXPRESSIONS} or more expressions "
            f"each, but got {len(kept)}: add facts or expressions."
        )
    if settings.fit is not None and not has_pairs:
        raise InputError("fit (--fit) counts pairs: give pairs (--pairs) too, or leave it out.")
    return kept


def _describe(findings: Findings, given: Sequence[Fact], kept: FactRows) -> None:
    findings.used("facts", given)
    training, test = kept.split()
    short = len(given) - len(kept.facts)
    findings.notes.append(
        f"Of {len(given):,} facts, {short:,} had fewer than {FEWEST_EXPRESSIONS} expressions and "
        f"were left out, {len(training.facts):,} were for training and {len(test.facts):,} tested."
    )
    if alone := sum(n == 1 for n in Counter(fact.relation for fact in test.facts).values()):
        findings.notes.append(
            f"{alone} of the tested facts share their relation with no other. They have no rival, "
            "so the hard task leaves them out."
        )


def _choose(
    findings: Findings,
    fit: Fit,
    ks: Sequence[int],
    texts: Float[Array, "n d"],
    task: retrieval.Task,
) -> tuple[str, int]:
    """The map and k of best easy accuracy on validation facts; the simpler wins a tie."""
    trials: list[dict[str, Any]] = []
    findings.details["validation"] = trials
    for k in ks:
        # Training is the slow part, and it gains from every dimension.
        for name in (name for name in MAPS if name != "learned" or k == ks[-1]):
            if (dec := fit(name, k)).rank == k:
                easy = float(
                    np.mean(jax.device_get(retrieval.retrieve(dec.embed(texts), task))[:, 0])
                )
                trials.append({"restriction": name, "k": k, "easy": easy})
    if not trials:  # the fit itself will say why
        return "pca", ks[0]
    best = max(trials, key=lambda trial: trial["easy"])
    return best["restriction"], best["k"]


def _eraser(
    findings: Findings,
    labelled: tuple[tuple[Array, Array], tuple[Array, Array]] | None,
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
