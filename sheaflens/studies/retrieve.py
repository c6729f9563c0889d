"""Whether H⁰ holds facts: retrieval of held-out facts in H⁰ and in its baselines."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

import core_jax
from core_jax.subspaces import retrieval
from frontend_torch import Model
from sheaflens.data import Fact, read_facts
from sheaflens.errors import InputError
from sheaflens.measures.facts import FactRows
from sheaflens.measures.findings import Findings
from sheaflens.measures.pairs import Pair, read_split, split_pairs
from sheaflens.measures.retrieval import fit_eraser, fit_facts, measure_retrieval
from sheaflens.objects.decomposition import located
from sheaflens.protocols import get_protocol
from sheaflens.results.result import Result
from sheaflens.running.activations import capture
from sheaflens.settings import MAPS, Settings, supported_k

FEWEST_EXPRESSIONS = 4
FEWEST_FACTS = 30
WIDE_K = 384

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
    read = capture(model, [everything.texts], [layer], settings.protocol, settings.pooling)
    (x,), origin = read[layer]

    def on_facts(part: FactRows) -> Fit:
        return lambda name, k: fit_facts(x, part, rules, name, k, m, key)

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

    eraser = fit_eraser(findings, labelled, x, training)
    measure_retrieval(findings, dec, eraser, x, test, settings.seed)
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
