"""Build every variant that a comparison asks for."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np

from frontend_torch import Decoding, Model, Site
from sheaflens.data.prompts import SteeringPrompt
from sheaflens.data.traits import Trait
from sheaflens.errors import InputError, check_kind
from sheaflens.measures.pairs import read_split
from sheaflens.measures.splits import Pair, split_pairs
from sheaflens.measures.strength import Meter
from sheaflens.objects.comparison import Comparison
from sheaflens.objects.decomposition import Decomposition
from sheaflens.objects.origin import Origin
from sheaflens.objects.vectors import Ablation, Vector
from sheaflens.protocols import get_protocol
from sheaflens.results.details.steering import Variant
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.running.exchanges import Passage
from sheaflens.running.extraction import Style, read_trait_at
from sheaflens.running.generation import Steering, encode_prompts
from sheaflens.settings import Settings
from sheaflens.studies.steer.inputs import exported


@dataclass(frozen=True)
class ComparisonPlan:
    settings: Settings
    comparison: Comparison
    decoding: Decoding
    pairs: Sequence[Pair] | None

    @classmethod
    def of(
        cls,
        settings: Settings | None,
        comparison: Comparison | None,
        decoding: Decoding | None,
        pairs: Sequence[Pair] | None,
    ) -> "ComparisonPlan":
        check_kind("settings", settings, Settings | None, "Settings(...)")
        check_kind("comparison", comparison, Comparison | None, "Comparison(...)")
        check_kind("decoding", decoding, Decoding | None, "Decoding(...)")
        settings, comparison = settings or Settings(), comparison or Comparison()
        decoding = decoding or Decoding(seed=settings.seed)
        if comparison.kl and decoding.positions == "continuation":
            raise InputError(
                "A KL budget is measured on steered prompts: steer both, or give alpha."
            )
        return cls(settings, comparison, decoding, pairs)


@dataclass(frozen=True)
class Prepared:
    """`steerings` holds the unsteered model, the `vectors` and the ablations, by name."""

    steerings: dict[str, Steering | None]
    vectors: dict[str, Vector]
    variants: list[Variant]
    style: Style
    origin: Origin
    meter: Meter
    part: Part


def prepare(
    model: Model,
    plan: ComparisonPlan,
    trait: Trait,
    prompts: Sequence[SteeringPrompt],
    calibration: Sequence[SteeringPrompt],
    given: Vector | None,
) -> Prepared:
    """Fit each map on one reading of the pairs, and scale each vector on `calibration`."""
    settings, comparison, decoding = plan.settings, plan.comparison, plan.decoding
    layer = model.layer(given.layers[-1] if given and settings.layer is None else settings.layer)
    texts, add_bos = [prompt.text for prompt in prompts], get_protocol(settings.protocol).add_bos
    encode_prompts(model, texts, add_bos, decoding)
    variants = comparison.variants(settings.map, settings.protocol)
    decs, fitted = _fits(model, plan, layer, variants)
    site, reading = Site.residual(layer), (settings.protocol, settings.pooling, decoding.chat)
    style = read_trait_at(model, trait, [site], *reading, texts)[site]
    origin = decs[settings.map].origin if decs else style.origin
    vectors: dict[str, Vector] = {
        v.name: style.vector(decs.get(v.restriction), v.method, v.alpha, settings.seed)
        for v in variants
    }
    chosen = {
        "layer": layer,
        "restriction": settings.map if decs else None,
        "prompts": len(prompts),
    }
    alpha = None if comparison.kl else variants[0].alpha
    own = asdict(comparison) | chosen | {"alpha": alpha, "decoding": asdict(decoding)}
    parts = [fitted, Part({"steering.scale": Figure.of(style.scale)}, settings=own)]

    asked = [prompt.text for prompt in calibration]
    rows = encode_prompts(model, asked, add_bos, decoding) if comparison.kl else []
    metered = [Passage(row, range(len(row), len(row))) for row in rows]
    meter = Meter(model, metered, origin, decoding.positions)
    if comparison.kl:
        names = [variant.name for variant in variants if variant.part != "sweep"]
        matched = meter.match([vectors[name] for name in names], comparison.kl, near=False)
        for i in np.flatnonzero(matched.missed):
            raise InputError(
                f"No strength gives {names[i]} a KL of {comparison.kl:g}; the nearest is "
                f"{matched.kl[i].mean():.3g}, at alpha = {matched.vectors[i].alpha:.3g}: choose "
                "another budget."
            )
        vectors.update(zip(names, matched.vectors, strict=True))
        variants = [replace(variant, alpha=vectors[variant.name].alpha) for variant in variants]
        note = f"Strengths give a KL of {comparison.kl:g} on {len(rows)} held-out prompts."
        parts += [matched.part(names, settings.seed), Part(notes=[note])]

    main = [v.name for v in variants if v.part == "main" and v.method != "random"]
    parts += [exported(name, vectors[name]) for name in main]
    if given:
        vectors["imported"] = given
        variants.append(Variant("imported", "imported", settings.map, given.alpha, "main"))
    steerings: dict[str, Steering | None] = {"none": None, **vectors}
    if comparison.ablations:
        steerings["ablate_h1"] = Ablation(decs[settings.map], "h1")
        steerings["ablate_h0"] = Ablation(decs[settings.map], "h0")
    return Prepared(steerings, vectors, variants, style, origin, meter, Part.join(*parts))


def _fits(
    model: Model, plan: ComparisonPlan, layer: int, variants: Sequence[Variant]
) -> tuple[dict[str, Decomposition], Part]:
    """A decomposition for each map, or none if no variant needs one."""
    settings, comparison = plan.settings, plan.comparison
    if not comparison.needs_fit:
        return {}, Part()
    split = split_pairs(model, plan.pairs, settings, contrastive="contrastive" in comparison.maps)
    read = read_split(model, split, [layer], settings, held_out=False)[layer]
    maps = dict.fromkeys(variant.restriction for variant in variants)
    decs = {name: read.fit(split.k, split.m, name, settings.seed) for name in maps}
    return decs, Part.join(
        split.part(),
        Part(artifacts={"decomposition": decs[settings.map]}),
    )
