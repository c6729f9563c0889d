"""Scores of steered text: methods, fragility, the sweep over strengths, maps and ablations."""

from collections.abc import Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import GREY, PALETTE, forest, percent_scale
from sheaflens.report.section import Plot, Section, number
from sheaflens.report.sections.steering_search import search_sections
from sheaflens.report.sections.steering_table import SCORES, figure, table
from sheaflens.results.details.steering import (
    Compared,
    Continuations,
    Fragility,
    SearchedPoints,
    TraitScores,
    Variant,
)
from sheaflens.results.result import Result

TRAIT = ("trait_gained", "trait_gained.p", "wrong_way", "style_gained")
FACTS = ("facts_kept", "known_kept", "mcnemar_p", "cohens_h")
TEXT = ("text_changed", "repetition", "perplexity")
BRIEF = ("trait_gained", "style_gained", "facts_kept", "perplexity", "mcnemar_p")


def sections(result: Result) -> Iterator[Section]:
    if searched := result.detail("search", SearchedPoints):
        yield from search_sections(result, searched)
        return
    details, texts = (
        result.detail("steering", Compared),
        result.detail("continuations", Continuations),
    )
    names = [v.name for v in details.variants] if details else list(texts.texts if texts else ())
    if matched := [name for name in names if figure(result, name, "alpha").value is not None]:
        yield Section(
            "Strengths of equal effect",
            f"Each method's α was set to move the next token by a KL of {result.settings['kl']:g}.",
            tables=[table(result, matched, ("alpha", "kl"))],
        )
    if not details:
        return
    main, sweep, grid = (
        [v for v in details.variants if v.part == part] for part in ("main", "sweep", "grid")
    )
    # Results from before the trait was scored, and those of `reproduce`, have only the style.
    gain = "trait_gained" if "trait" in result.details else "style_gained"
    cost = "facts_kept" if details.fragility else "perplexity"
    yield _methods(result, [variant.name for variant in main], gain, cost)
    if details.fragility:
        yield _fragility(result, details.fragility)
    if sweep:
        yield _sweep(result, [v for v in main + sweep if v.method != "imported"], gain, cost)
    if grid:
        yield _grid(result, [v for v in main if v.method in {g.method for g in grid}] + grid, cost)
    if "steering.ablate_h1.repetition" in result.summary:
        yield _ablations(result)


def _said(result: Result, name: str, score: str) -> str:
    return SCORES[score][1](figure(result, name, score).value)


def _methods(result: Result, methods: Sequence[str], gain: str, cost: str) -> Section:
    names = ["none", *methods]

    def draw(canvas: Any) -> None:
        panels = canvas.subplots(1, 2, sharey=True)
        for axes, score in zip(panels, (gain, cost), strict=True):
            rows = [(n, figure(result, n, score), _color(methods, n)) for n in names]
            forest(axes, rows, rows[0][1].value)
            axes.set_xlabel(f"{SCORES[score][0]} (dashed: unsteered)")
        if cost == "facts_kept":
            percent_scale(panels[1].xaxis)

    best = max(methods, key=lambda name: figure(result, name, gain).value or 0)
    spent = [_said(result, name, cost) for name in (best, "random", "none")]
    method = (
        f"On {result.settings['prompts']:,} prompts, with vectors of length α × "
        f"{number(result['steering.scale'].value)}. "
    )
    if judged := result.detail("trait", TraitScores):
        method += (
            f"Trait gained is the rise in a score that does not use the vector: {judged.scorer}. "
        )
    method += (
        "Style gained is the movement along Δ when the unsteered model reads the text, where 1 is "
        "the whole distance from the source style to the target. Perplexity is under the "
        "unsteered model."
    )
    if cost == "facts_kept":
        method += (
            " A fact is kept if its answer is in the continuation; known facts are those that the "
            "unsteered model gets right. McNemar's test (Holm-corrected) and Cohen's h compare "
            "facts kept with the row called random."
        )
    shown = (TRAIT, FACTS, TEXT) if cost == "facts_kept" else (TRAIT, TEXT)
    about = f"{SCORES[gain][0].capitalize()} and {SCORES[cost][0]} for each method"
    return Section(
        "Steering methods",
        f"{best} has the most {SCORES[gain][0]} ({_said(result, best, gain)}). It gives "
        f"{SCORES[cost][0]} of {spent[0]}, against {spent[1]} under a random push and {spent[2]} "
        "unsteered.",
        method,
        [Plot(draw, about, 0.9 + 0.3 * len(names), "methods")],
        [table(result, names, scores) for scores in shown],
    )


def _fragility(result: Result, found: Fragility) -> Section:
    random, none = (_said(result, name, "facts_kept") for name in ("random", "none"))
    kept = f"({random} of facts kept, against {none} unsteered)"
    finding = {
        "undecided": f"The unsteered model gets only {found.known} facts right: too few "
        "to tell whether steering collapses it.",
        "robust": f"Random steering does not collapse this model at this strength {kept}.",
        "fragile": f"This model is fragile: random steering collapses it {kept}, while "
        f"{', '.join(found.spared)} does not.",
        "collapsed": f"Random steering collapses this model at this strength {kept}, and no "
        "directed method both escapes that and does significantly better.",
    }[found.verdict]
    if found.verdict == "robust" and found.collapsed:
        finding += f" It does collapse under {', '.join(found.collapsed)}."
    method = (
        "To collapse is to keep under half as many facts as the unsteered model, with p < 0.05 "
        "by McNemar's test against that model."
    )
    return Section("Fragility", finding, method)


def _sweep(result: Result, variants: Sequence[Variant], gain: str, cost: str) -> Section:
    methods = list(dict.fromkeys(variant.method for variant in variants))
    ordered = sorted(variants, key=lambda v: (methods.index(v.method), v.alpha))

    def point(name: str) -> tuple[float | None, float | None]:
        return figure(result, name, gain).value, figure(result, name, cost).value

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        for method in methods:
            line = [(0.0, "none"), *((v.alpha, v.name) for v in ordered if v.method == method)]
            points, color = [point(name) for _, name in sorted(line)], _color(methods, method)
            axes.plot(*zip(*points, strict=True), "o-", color=color, label=method, markersize=4)
            alpha, name = line[-1]
            beside = {"xytext": (6, -2), "textcoords": "offset points", "fontsize": 8}
            axes.annotate(f"α = {alpha:.2g}", point(name), color=color, **beside)
        axes.plot(*point("none"), "s", color="black", label="unsteered")
        axes.set(xlabel=SCORES[gain][0], ylabel=SCORES[cost][0])
        axes.margins(x=0.1)
        if cost == "facts_kept":
            percent_scale(axes.yaxis)
        canvas.legend(loc="outside right upper")

    names = [variant.name for variant in ordered]
    best = max(names, key=lambda name: point(name)[0] or 0)
    return Section(
        "Gain against damage as α grows",
        f"{best} has the most {SCORES[gain][0]} ({_said(result, best, gain)}), with "
        f"{SCORES[cost][0]} of {_said(result, best, cost)}. The best row of a sweep is partly "
        "luck: --search tests a choice on new prompts.",
        "Each line follows one method as α grows from zero. In the table, the number after @ is α, "
        "and a row without one has the main strength.",
        [Plot(draw, "Gain against damage as the strength grows", 3.8, "strength")],
        [table(result, names, BRIEF)],
    )


def _grid(result: Result, variants: Sequence[Variant], cost: str) -> Section:
    names = [v.name for v in sorted(variants, key=lambda v: v.method)]
    least, *_, most = sorted(names, key=lambda name: figure(result, name, cost).value or 0)
    return Section(
        "Restriction maps",
        f"Over the maps, {SCORES[cost][0]} runs from {_said(result, least, cost)} to "
        f"{_said(result, most, cost)}.",
        f"A row with no map in its name uses {result.settings['restriction']}. Other methods do "
        "not depend on the map. The best row of a grid is partly luck.",
        tables=[table(result, names, BRIEF)],
    )


def _ablations(result: Result) -> Section:
    names = ("none", "ablate_h1", "ablate_h0")
    none, h1, h0 = (_said(result, name, "repetition") for name in names)
    return Section(
        "Generation under ablation",
        f"Repetition is {h1} without H¹ and {h0} without H⁰, against {none} unedited.",
        "Repetition is the share of the first sentence's tokens in repeated runs of three.",
        tables=[table(result, names, ("facts_kept", *TEXT))],
    )


def _color(methods: Sequence[str], name: str) -> str:
    return GREY if name in ("none", "random") else PALETTE[methods.index(name) % len(PALETTE)]
