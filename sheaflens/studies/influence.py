"""How much a subspace matters to the output, against matched controls."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, Literal

import numpy as np

import frontend_torch as ft
from core_jax.subspaces.controls import FAMILIES
from frontend_torch.effects import OwnEffect
from sheaflens.errors import InputError, check_choice, check_kind
from sheaflens.measures.ablation import Target
from sheaflens.measures.assembly import assemble, used
from sheaflens.measures.coordinates import coordinate_target
from sheaflens.measures.influence import Design, check_texts, measure_influence, sheaf_targets
from sheaflens.measures.pairs import read_split
from sheaflens.measures.splits import Pair, split_pairs
from sheaflens.objects.decomposition import Decomposition
from sheaflens.objects.subspace import Subspace
from sheaflens.results.answer import FEWEST_DRAWS
from sheaflens.results.part import Part
from sheaflens.results.result import Result
from sheaflens.running.activations import Position
from sheaflens.settings import Settings


def influence(
    model: ft.Model,
    dec: Decomposition | Subspace | Sequence[Subspace],
    texts: Sequence[str],
    n_controls: int = 20,
    *,
    targets: Sequence[str] | Mapping[str, Any] | None = None,
    controls: Sequence[str] = FAMILIES,
    effect: ft.Effect | OwnEffect | None = None,
    position: Position = "all",
    seed: int = 0,
) -> Result:
    """Ablate a subspace, and ask whether that moves the output more than matched controls do.

    Args:
        model: what `load_model` returns.
        dec: a `Subspace` at any site, a list of them with different names, or a `Decomposition`,
            which stands for its H⁰ and H¹. Each gets its own answer.
        texts: texts that it was not fitted on. A repeated text counts once.
        n_controls: the controls in each family. An answer needs at least 19.
        targets: for a decomposition, "h0", "h1" or both; or your own arrays by name, which are
            then ablated at its layer and toward its mean.
        controls: the families, from "variance_matched", "norm_matched" and "random".
        effect: "within_kl", the next token's KL at positions within the text; "kl", at its end,
            which is the default under the paper's protocol or with a `position`; "mean_kl"; "l2";
            or a function from the last token's clean and edited logits to a size for each row.
        position: the tokens to edit, as in `activations`. By default, all but attention sinks.
        seed: for the controls and the intervals.

    Returns:
        A `Result` with `answers["influence.NAME"]`, and a ratio `influence.NAME.FAMILY` with its
        p-value `influence.NAME.FAMILY.p` for each family.

    Example:
        >>> u = Subspace(direction, Site.mlp(8), name="mine")
        >>> result = influence(model, u, texts, n_controls=39)
        >>> result.answers["influence.mine"].outcome, result["influence.mine.variance_matched"]
    """
    check_kind("model", model, ft.Model, "what load_model returns, or Model(hf_model, tokenizer)")
    if isinstance(dec, Decomposition):
        chosen, origins = _of_decomposition(dec, targets, seed), [dec.origin]
        settings = {"layer": dec.layer, "k": dec.k, "m": dec.m, "restriction": dec.restriction}
    else:
        given = _subspaces(dec, targets)
        chosen, origins = [Target(u) for u in given], [u.origin for u in given if u.origin]
        settings = {"site": ", ".join(dict.fromkeys(str(u.site_in(model)) for u in given))}
    notes = [note for origin in origins for note in origin.check(model, "subspace")]
    if len(protocols := {origin.protocol for origin in origins} or {"default"}) > 1:
        raise InputError("These subspaces were found under two protocols: test them apart.")
    families = [controls] if isinstance(controls, str) else controls
    design = Design(protocols.pop(), effect, families, n_controls, position, seed)
    found = measure_influence(model, chosen, texts, design)
    settings |= {"protocol": design.protocol, "position": position, "seed": seed}
    inputs = Part(notes=notes, settings=settings), used("texts", list(texts))
    return assemble("influence", model, *inputs, found.part())


def _of_decomposition(
    dec: Decomposition, targets: Sequence[str] | Mapping[str, Any] | None, seed: int
) -> list[Target]:
    if isinstance(targets, Mapping) and targets:
        return [
            Target(Subspace(u, dec.layer, name, center=dec.center)) for name, u in targets.items()
        ]
    names = ("h0", "h1") if targets is None else [targets] if isinstance(targets, str) else targets
    return sheaf_targets(dec, list(dict.fromkeys(names)), seed)


def _subspaces(given: Any, targets: object) -> list[Subspace]:
    items = list(given) if isinstance(given, list | tuple) else [given]
    items = [Subspace(u, name="vector") if hasattr(u, "direction") else u for u in items]
    for item in items or [None]:
        fix = "a Decomposition from decompose, or Subspace(array, site), as in Subspace(fit.h1, 8)"
        check_kind("The subspace", item, Subspace, fix)
    if targets is not None:
        raise InputError("targets chooses parts of a Decomposition: leave it out for a Subspace.")
    if len({u.name for u in items}) < len(items):
        raise InputError("Two subspaces have one name: give each its own, with name=.")
    return items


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

    Args:
        model: what `load_model` returns.
        pairs: paraphrases; by default the built-in sample.
        settings: where to read and what to fit.
        layers: a list, or "all", for a profile. Its answers allow for the number of layers.
        target: "h0", "h1", "both", or "coordinates" for the published coordinate test.
        effect: as in `influence`; "l2" by default for the coordinates.
        texts: a list, or how many first sentences to take from the held-out pairs: by default
            50, or 20 for a profile.
        n_controls: the controls in each family: by default 20, or 19 for a profile.

    Returns:
        A `Result` as from `influence`. A profile's names start with `influence.layerN`.
    """
    settings = settings or Settings()
    check_choice("target", target, ("both", "h0", "h1", "coordinates"))
    if layers is not None and settings.layer is not None:
        raise InputError("Give either one layer (--layer) or several (--layers), not both.")
    asked = (
        range(model.n_layers + 1) if isinstance(layers, str) else () if layers is None else layers
    )
    chosen = sorted(set(map(model.layer, asked))) or [model.layer(settings.layer)]
    profile, restriction = len(chosen) > 1, settings.map
    n_controls = (FEWEST_DRAWS if profile else 20) if n_controls is None else n_controls
    effect = effect or ("l2" if target == "coordinates" else None)
    design = Design(settings.protocol, effect, n_controls=n_controls, seed=settings.seed)
    split = split_pairs(model, pairs, settings)
    resolved = {"layer": chosen if profile else chosen[0], "restriction": restriction}
    inputs = [Part(settings=asdict(settings) | resolved), split.part()]
    if texts is None or isinstance(texts, int | np.integer):
        texts = split.test_texts(None if texts is None else int(texts), 20 if profile else 50)
    else:
        inputs.append(used("texts", list(texts)))
    check_texts(len(texts))

    targets, parts = [], []
    for vectors in read_split(model, split, chosen, settings, held_out=False).values():
        dec = vectors.fit(split.k, split.m, restriction, settings.seed)
        if target == "coordinates":
            coordinates, part = coordinate_target(dec, *vectors.fitted, profile=profile)
            targets.append(coordinates)
            parts.append(part)
        else:
            targets += sheaf_targets(
                dec, ("h0", "h1") if target == "both" else [target], settings.seed
            )
    found = measure_influence(model, targets, texts, design)
    return assemble("influence", model, *inputs, found.part(), *parts)
