"""The steps that generate no text. Each hands shared activations to a study's own measure."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from core_jax.sheaf.fit import Choice
from core_jax.subspaces.controls import FAMILIES
from sheaflens.measures import holes
from sheaflens.measures.coordinates import coordinate_target
from sheaflens.measures.cross_validation import cross_validate
from sheaflens.measures.discrimination import measure_discrimination
from sheaflens.measures.fact_fits import Paraphrases
from sheaflens.measures.grid import Grid, fit_grid
from sheaflens.measures.influence import Design, measure_influence, sheaf_targets
from sheaflens.measures.nulls import study_keys
from sheaflens.measures.pairs import ModelVectors, read_split
from sheaflens.measures.retrieval import paraphrase_erasure, retrieve_facts
from sheaflens.measures.spectrum import measure_spectrum
from sheaflens.measures.stability import measure_stability
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.studies.reproduce.claims import Claim, judged
from sheaflens.studies.reproduce.shared import Shared
from sheaflens.studies.topology import PERCENTILES, STALK, usual_layers

GAP_KS = (32, 64, 128)
MATCHED = ("variance_matched",)  # the paper's only control
EASY, HARD = 0, 1
FOUND = "queries that find their fact"
RETRIEVAL_CLAIMS = {
    "over_random": (
        EASY,
        Claim("Does H⁰ find more facts than a random subspace?", "h0", "random", FOUND),
    ),
    "over_h1": (EASY, Claim("Does H⁰ find more facts than H¹?", "h0", "h1", FOUND)),
    "over_full": (
        HARD,
        Claim("Within a relation, does H⁰ beat the full space?", "h0", "full", FOUND),
    ),
    "over_leace": (
        EASY,
        Claim("Does H⁰ find more facts than LEACE's kept space?", "h0", "leace", FOUND),
    ),
}


def _grid(shared: Shared, vectors: ModelVectors) -> Grid:
    return fit_grid([vectors], [Choice(shared.settings.map, shared.k, shared.m)], shared.seed)


def spectrum(shared: Shared) -> Part:
    vectors, name = shared.by_layer[shared.layer], shared.settings.map
    part = measure_spectrum(_grid(shared, vectors))[0][0].part()
    smaller = {
        k: vectors.solve(k, min(shared.m, k // 2), name, shared.seed)
        for k in GAP_KS
        if k < shared.k
    }
    gaps = {k: Figure.of(fit.gap) for k, fit in smaller.items()} | {
        shared.k: part.figures["spectrum.gap"]
    }
    figures = {f"spectrum.gap.k{k}": gap for k, gap in gaps.items()}
    return Part.join(part, Part(figures))


def stability(shared: Shared) -> Part:
    return measure_stability(_grid(shared, shared.vectors))[0][0].part()


def discrimination(shared: Shared, corpus: str | None = None) -> Part:
    split, layer = (
        shared.split_of(shared.corpora.read(corpus)) if corpus else shared.split,
        shared.layer,
    )
    vectors = (
        read_split(shared.model, split, [layer], shared.settings, held_out=True)[layer]
        if corpus
        else shared.vectors
    )
    grid = _grid(shared, vectors)
    found = (measure(grid)[0][0].part() for measure in (measure_discrimination, cross_validate))
    return Part.join(*found, Part(notes=split.account.notes[1:]))  # the first describes the file


def influence(shared: Shared) -> Part:
    texts = shared.split.test_texts(shared.sizes.texts)
    return _against_controls(shared, texts, [shared.layer], None, FAMILIES, shared.sizes.controls)


def coordinates(shared: Shared) -> Part:
    return _coordinate_test(shared, shared.coordinate_texts, [_coordinate_layer(shared)])


def displacement(shared: Shared, described: bool) -> Part:
    texts = shared.split.test_texts(shared.sizes.displacement_texts)
    if described:
        return _against_controls(
            shared, texts, [shared.layer], "l2", MATCHED, shared.sizes.controls
        )
    return _coordinate_test(shared, texts, [_coordinate_layer(shared)])


def profile(shared: Shared, described: bool) -> Part:
    sizes, depth = shared.sizes, shared.model.n_layers
    spaced = np.linspace(0, depth, sizes.profile_layers or depth + 1).round()
    texts, layers = shared.split.test_texts(sizes.profile_texts), sorted(set(map(int, spaced)))
    if described:
        return _against_controls(shared, texts, layers, None, MATCHED, sizes.profile_controls)
    return _coordinate_test(shared, texts, layers)


def _coordinate_layer(shared: Shared) -> int:
    """On GPT-2 the released code works at layer 7, where the paper says 8."""
    return max(shared.layer - 1, 0)


def _against_controls(
    shared: Shared,
    texts: Sequence[str],
    layers: Sequence[int],
    effect: Any,
    families: Sequence[str],
    n_controls: int,
) -> Part:
    """With no `effect`, it is the protocol's."""
    protocol, seed = shared.settings.protocol, shared.seed
    effect = effect or (shared.plan.effect if protocol == "default" else None)
    targets = [t for n in layers for t in sheaf_targets(shared.fit(layer=n), ["h1"], seed)]
    design = Design(protocol, effect, families, n_controls, seed=seed)
    found = measure_influence(shared.model, targets, texts, design)
    return Part.join(found.part(), Part(settings={"layer": layers}))


def _coordinate_test(shared: Shared, texts: Sequence[str], layers: Sequence[int]) -> Part:
    fits = [(shared.fit(layer=layer), *shared.by_layer[layer].fitted) for layer in layers]
    targets, parts = zip(
        *(coordinate_target(*fit, profile=len(layers) > 1) for fit in fits), strict=True
    )
    design = Design(shared.settings.protocol, "l2", seed=shared.seed)
    found = measure_influence(shared.model, targets, texts, design)
    return Part.join(found.part(), *parts, Part(settings={"layer": layers}))


def retrieval(shared: Shared, restriction: str, on_facts: bool) -> Part:
    training, test = shared.facts.split(shared.sizes.tested_facts)
    x, pairs, seed = shared.expressions, shared.by_layer[shared.layer], shared.seed
    if on_facts:
        edges = shared.rules.all_edges
        choice = Choice(
            restriction, *shared.settings.dimensions(training.differences(edges), x.shape[1])
        )
        dec = Paraphrases(*training.paraphrases(x, edges)).fit(choice, seed, pairs.origin)
    else:
        dec = shared.fit(restriction)
    c, d = (side[: shared.sizes.leace_negatives] for side in shared.negatives)
    found = retrieve_facts(
        dec, paraphrase_erasure((pairs.fitted, (c, d)), x, training), x, test, seed
    )
    clusters = test.clusters[np.asarray(test.lookup(seed).query_facts)]
    claims = [
        judged(
            f"retrieval.{name}",
            claim,
            {n: hits[:, level] for n, hits in found.hits.items()},
            clusters,
            seed,
        )
        for name, (level, claim) in (RETRIEVAL_CLAIMS if on_facts else {}).items()
    ]
    settings = {"k": dec.k, "m": dec.m, "fitted_on": "facts" if on_facts else "pairs"}
    return Part.join(found.part(), *claims, Part(settings=settings))


def topology(shared: Shared, points: int) -> Part:
    """The points are the fitted pairs' first sentences, without repeats."""
    firsts, draws = [pair[0] for pair in shared.split.fitted], shared.sizes.draws
    rows = np.array([firsts.index(text) for text in dict.fromkeys(firsts)][:points])
    layers = usual_layers(shared.model.n_layers)
    clouds = {n: holes.cloud_of(shared.by_layer[n].fitted[0][rows], STALK, n) for n in layers}
    found = holes.find_holes(clouds, PERCENTILES, draws, study_keys(shared.seed)[0])
    settings = {"layer": layers, "k": STALK, "points": len(rows), "percentiles": PERCENTILES}
    return Part.join(found.part(), Part(settings=settings | {"draws": draws}))


def kernel(shared: Shared) -> Part:
    a, b = (side[: 3 * shared.sizes.kernel_pairs] for side in shared.by_layer[shared.layer].fitted)
    return holes.find_kernel(a, b, shared.layer).part()
