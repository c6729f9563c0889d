"""The steps that generate no text. Each hands shared readings to a study's own measurement."""

from collections.abc import Sequence

import jax
import numpy as np

from core_jax.subspaces.controls import FAMILIES
from frontend_torch import Effect
from sheaflens.measures import holes
from sheaflens.measures.coordinates import coordinate_target
from sheaflens.measures.discrimination import measure_discrimination
from sheaflens.measures.findings import Findings
from sheaflens.measures.influence import Design, measure_influence, sheaf_targets
from sheaflens.measures.pairs import read_split
from sheaflens.measures.retrieval import fit_eraser, fit_facts, measure_retrieval
from sheaflens.measures.stability import measure_spectrum, measure_stability
from sheaflens.objects.decomposition import located
from sheaflens.studies.reproduce.readings import Readings
from sheaflens.studies.topology import PERCENTILES, STALK, usual_layers

GAP_KS = (32, 64, 128)
MATCHED = ("variance_matched",)  # the paper's only control


def spectrum(findings: Findings, read: Readings) -> None:
    dec, vectors = read.fit(), read.by_layer[read.layer]
    measure_spectrum(findings, dec.core, vectors, read.resamples)
    for k in (k for k in GAP_KS if k < dec.k):
        smaller = vectors.solve(k, min(dec.m, k // 2), "pca", read.seed)
        findings.add(f"spectrum.gap.k{k}", smaller.gap)
    findings.summary[f"spectrum.gap.k{dec.k}"] = findings.summary["spectrum.gap"]


def stability(findings: Findings, read: Readings) -> None:
    measure_stability(findings, read.fit().core, read.vectors, read.resamples, grid=False)


def discrimination(findings: Findings, read: Readings, corpus: str | None = None) -> None:
    if corpus is None:
        vectors, dec = read.vectors, read.fit()
    else:
        split, layer = read.split_of(read.corpora.others[corpus]), read.layer
        vectors = read_split(read.model, split, [layer], read.settings, held_out=True)[layer]
        dec = vectors.fit(read.k, read.m, "pca", read.seed)
    measure_discrimination(findings, dec.core, vectors, read.resamples)


def influence(findings: Findings, read: Readings) -> None:
    texts = read.split.test_texts(read.sizes.texts)
    _ablate(findings, read, texts, [read.layer], "kl", FAMILIES, read.sizes.controls)


def coordinates(findings: Findings, read: Readings) -> None:
    _ablate(findings, read, read.coordinate_texts, [_coordinate_layer(read)], "l2")


def displacement(findings: Findings, read: Readings, described: bool) -> None:
    texts = read.split.test_texts(read.sizes.displacement_texts)
    if described:
        _ablate(findings, read, texts, [read.layer], "l2", MATCHED, read.sizes.controls)
    else:
        _ablate(findings, read, texts, [_coordinate_layer(read)], "l2")


def profile(findings: Findings, read: Readings, described: bool) -> None:
    sizes, depth = read.sizes, read.model.n_layers
    spaced = np.linspace(0, depth, sizes.profile_layers or depth + 1).round()
    texts, layers = read.split.test_texts(sizes.profile_texts), sorted(set(map(int, spaced)))
    if described:
        _ablate(findings, read, texts, layers, "kl", MATCHED, sizes.profile_controls)
    else:
        _ablate(findings, read, texts, layers, "l2")


def _coordinate_layer(read: Readings) -> int:
    """On GPT-2 the released code works at layer 7, where the paper says 8."""
    return max(read.layer - 1, 0)


def _ablate(
    findings: Findings,
    read: Readings,
    texts: Sequence[str],
    layers: Sequence[int],
    effect: Effect,
    families: Sequence[str] = (),
    n_controls: int = 1,
) -> None:
    """H¹ against `families` of controls or, with none, the coordinate test."""
    seed, targets, parts = read.settings.seed, [], []
    for layer in layers:
        dec, fitted = read.fit(layer=layer), read.by_layer[layer].fitted
        if families:
            targets += sheaf_targets(dec, ["h1"], seed)
        else:
            target, part = coordinate_target(dec, *fitted, profile=len(layers) > 1)
            targets.append(target)
            parts.append(part)
    design = Design(
        read.settings.protocol, effect, families or ["random"], max(2, n_controls), seed=seed
    )
    findings.settings.update(layer=layers)
    for part in (measure_influence(findings.model, targets, texts, design).part(), *parts):
        findings.take(part)


def retrieval(findings: Findings, read: Readings, restriction: str, on_facts: bool) -> None:
    training, test = read.facts.split(read.sizes.tested_facts)
    x, fitted = read.expressions, read.by_layer[read.layer]
    if on_facts:
        k, m = read.settings.dimensions(training.differences(read.rules.all_edges), x.shape[1])
        core = fit_facts(x, training, read.rules, restriction, k, m, jax.random.key(read.seed))
        dec = located(core, fitted.origin)
    else:
        dec = read.fit(restriction)
    findings.settings.update(k=dec.k, m=dec.m, fitted_on="facts" if on_facts else "pairs")
    c, d = (side[: read.sizes.leace_negatives] for side in read.negatives)
    eraser = fit_eraser(findings, (fitted.fitted, (c, d)), x, training)
    measure_retrieval(findings, dec, eraser, x, test, read.seed)


def topology(findings: Findings, read: Readings, points: int) -> None:
    """The points are the fitted pairs' first sentences, without repeats."""
    firsts = [pair[0] for pair in read.split.fitted]
    rows = np.array([firsts.index(text) for text in dict.fromkeys(firsts)][:points])
    layers = usual_layers(read.model.n_layers)
    findings.settings.update(
        layer=layers, k=STALK, points=len(rows), percentiles=PERCENTILES, draws=read.sizes.draws
    )
    clouds = {n: holes.cloud_of(read.by_layer[n].fitted[0][rows], STALK, n) for n in layers}
    holes.measure_holes(findings, clouds, PERCENTILES, read.sizes.draws, read.draws)


def kernel(findings: Findings, read: Readings) -> None:
    a, b = (side[: 3 * read.sizes.kernel_pairs] for side in read.by_layer[read.layer].fitted)
    holes.measure_kernel(findings, a, b, read.layer)
