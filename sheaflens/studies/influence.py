"""How much a subspace matters to the output, against matched controls."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Literal, get_args

import frontend_torch as ft
from core_jax.subspaces.controls import FAMILIES
from sheaflens.errors import InputError, check_choice
from sheaflens.measures import influence as ablations
from sheaflens.measures.coordinates import coordinate_targets
from sheaflens.measures.findings import Findings
from sheaflens.measures.nulls import study_keys
from sheaflens.measures.pairs import Pair, read_split, split_pairs
from sheaflens.objects.decomposition import Decomposition
from sheaflens.results.result import Result
from sheaflens.settings import Settings


def influence(
    model: ft.Model,
    dec: Decomposition,
    texts: Sequence[str],
    n_controls: int = 20,
    *,
    targets: Sequence[str] = ("h0", "h1"),
    controls: Sequence[str] = FAMILIES,
    effect: ft.Effect = "kl",
    seed: int = 0,
) -> Result:
    """Ablate H⁰ and H¹ on texts that `dec` was not fitted on, and compare with each control."""
    dec.origin.check(model, "decomposition")
    ablations.check_counts(len(texts), n_controls)
    check_choice("effect", effect, get_args(ft.Effect))
    for name in targets or [""]:
        check_choice("target", name, ("h0", "h1"))
    for family in controls or [""]:
        check_choice("control", family, FAMILIES)
    fit = {"k": dec.k, "m": dec.m, "restriction": dec.restriction, "protocol": dec.origin.protocol}
    findings = Findings("influence", model, layer=dec.layer, **fit, seed=seed)
    findings.settings.update(texts=len(texts), controls=n_controls, effect=effect)
    findings.used("texts", list(texts))
    stream = ablations.read_streams(model, texts, [dec.layer], dec.origin.protocol)[dec.layer]
    draws, resamples = study_keys(seed)
    drawn = ablations.subspace_targets(dec, stream, draws, n_controls, targets, controls)
    ablations.measure_influence(findings, stream, drawn, dec.center, effect=effect, key=resamples)
    return findings.result()


def influence_study(
    model: ft.Model,
    pairs: Sequence[Pair] | None = None,
    settings: Settings | None = None,
    *,
    layers: Sequence[int] | Literal["all"] | None = None,
    target: str = "both",
    effect: ft.Effect | None = None,
    texts: Sequence[str] | int | None = None,
    n_controls: int | None = None,
) -> Result:
    """Fit on some of the pairs and test influence, at one layer or as a profile over several.

    `target` is "h0", "h1", "both", or "coordinates" for the published coordinate test. `texts` is a
    list, or a number of first sentences to take from the held-out pairs. One layer defaults to
    50 texts × 20 controls, and a profile to 20 × 10.
    """
    settings = settings or Settings()
    check_choice("target", target, ("both", "h0", "h1", "coordinates"))
    effect = effect or ("l2" if target == "coordinates" else "kl")
    check_choice("effect", effect, get_args(ft.Effect))
    if layers is not None and settings.layer is not None:
        raise InputError("Give either one layer (--layer) or several (--layers), not both.")
    asked = range(model.n_layers + 1) if layers == "all" else layers or ()
    chosen = sorted(set(map(model.layer, asked))) or [model.layer(settings.layer)]
    profile, restriction = len(chosen) > 1, settings.restriction or "pca"
    n_controls = (10 if profile else 20) if n_controls is None else n_controls
    findings = Findings("influence", model, **asdict(settings))
    split = split_pairs(findings, pairs, settings)
    if texts is None or isinstance(texts, int):
        texts = split.test_texts(texts, 20 if profile else 50)
    else:
        findings.used("texts", list(texts))
    ablations.check_counts(len(texts), n_controls)
    findings.settings.update(
        layer=chosen if profile else chosen[0],
        restriction=restriction,
        texts=len(texts),
        controls=1 if target == "coordinates" else n_controls,
        effect=effect,
    )

    streams = ablations.read_streams(model, texts, chosen, settings.protocol)
    draws, resamples = study_keys(settings.seed)
    for layer, vectors in read_split(model, split, chosen, settings, held_out=False).items():
        stream = streams.pop(layer)
        dec = vectors.fit(split.k, split.m, restriction, settings.seed)
        prefix = f"influence.layer{layer}" if profile else "influence"
        if target == "coordinates":
            targets = coordinate_targets(findings, prefix, vectors.fitted, dec, stream)
        else:
            names = ("h0", "h1") if target == "both" else (target,)
            targets = ablations.subspace_targets(dec, stream, draws, n_controls, names)
        ablations.measure_influence(
            findings, stream, targets, dec.center, effect=effect, key=resamples, prefix=prefix
        )
    return findings.result()
