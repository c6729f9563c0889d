"""Scores of steered text: methods, fragility, the sweep over strengths, maps and ablations."""

from collections.abc import Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import GREY, PALETTE, forest, percent_scale
from sheaflens.report.section import Plot, Section, Table, number, percent, shown, side_of
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

Variants = Sequence[dict[str, Any]]

SCORES = {
    "facts_kept": ("facts kept", percent),
    "known_kept": ("of those known", percent),
    "text_changed": ("text changed", percent),
    "style_gained": ("style gained", number),
    "repetition": ("repetition", number),
    "perplexity": ("perplexity", number),
    "mcnemar_p": ("McNemar p", number),
    "cohens_h": ("Cohen's h", number),
    "alpha": ("α", number),
    "kl": ("KL", number),
}
FACTS = ("facts_kept", "known_kept", "mcnemar_p", "cohens_h")
TEXT = ("style_gained", "text_changed", "repetition", "perplexity")


def sections(result: Result) -> Iterator[Section]:
    if strengths := [n.split(".")[1] for n in result.summary if n.endswith(".alpha")]:
        yield Section(
            "Strengths of equal effect",
            f"Each method's α was set to move the next token by a KL of {result.settings['kl']:g}.",
            tables=[_table(result, strengths, ("alpha", "kl"))],
        )
    if not (details := result.details.get("steering")):
        return
    main, sweep, grid = (
        [v for v in details["variants"] if v["part"] == part] for part in ("main", "sweep", "grid")
    )
    yield _methods(result, [variant["name"] for variant in main])
    yield _fragility(result, details["fragility"])
    if sweep:
        yield _sweep(result, [v for v in main + sweep if v["method"] != "imported"])
    if grid:
        yield _grid(result, [v for v in main if v["method"] in {g["method"] for g in grid}] + grid)
    if "steering.ablate_h1.facts_kept" in result.summary:
        yield _ablations(result)


def _score(result: Result, name: str, score: str) -> Figure:
    return result.summary.get(f"steering.{name}.{score}", Figure(None))


def _table(result: Result, names: Sequence[str], scores: Sequence[str]) -> Table:
    rows = [[n, *(shown(_score(result, n, s), SCORES[s][1]) for s in scores)] for n in names]
    return Table(["", *(SCORES[score][0] for score in scores)], rows)


def _methods(result: Result, methods: Sequence[str]) -> Section:
    names = ["none", *methods]

    def draw(canvas: Any) -> None:
        panels = canvas.subplots(1, 2, sharey=True)
        for axes, score in zip(panels, ("style_gained", "facts_kept"), strict=True):
            rows = [(n, _score(result, n, score), _color(methods, n)) for n in names]
            forest(axes, rows, rows[0][1].value)
            axes.set_xlabel(f"{SCORES[score][0]} (dashed: unsteered)")
        percent_scale(panels[1].xaxis)

    gaining = [n for n in methods if side_of(_score(result, n, "style_gained"), 0) > 0]
    finding = "No method gains style beyond its interval."
    if gaining:
        best = max(gaining, key=lambda n: _score(result, n, "style_gained").value or 0)
        gain = number(_score(result, best, "style_gained").value)
        kept = {n: percent(_score(result, n, "facts_kept").value) for n in (best, "random", "none")}
        finding = (
            f"{best} gains the most style ({gain}) and "
            f"keeps {kept[best]} of facts, against {kept['random']} under a random push and "
            f"{kept['none']} unsteered."
        )
    return Section(
        "Steering methods",
        finding,
        f"On {result.settings['prompts']:,} prompts, with vectors of length α × "
        f"{number(result['steering.scale'].value)}. A fact is kept if its answer is in the "
        "continuation; known facts are those that the unsteered model gets right. McNemar's test "
        "(Holm-corrected) and Cohen's h compare facts kept with the random push. Style gained is "
        "the movement along Δ when the unsteered model reads the text, where 1 is the whole "
        "distance from the source style to the target. Perplexity is under the unsteered model.",
        [
            Plot(
                draw,
                "Style gained and facts kept by each method",
                0.9 + 0.3 * len(names),
                "methods",
            )
        ],
        [_table(result, names, FACTS), _table(result, names, TEXT)],
    )


def _fragility(result: Result, found: dict[str, Any]) -> Section:
    random, none = (percent(_score(result, n, "facts_kept").value) for n in ("random", "none"))
    kept = f"({random} of facts kept, against {none} unsteered)"
    finding = {
        "undecided": f"The unsteered model gets only {found['known']} facts right: too few "
        "to tell whether steering collapses it.",
        "robust": f"Random steering does not collapse this model at this strength {kept}.",
        "fragile": f"This model is fragile: random steering collapses it {kept}, while "
        f"{', '.join(found['spared'])} does not.",
        "collapsed": f"Random steering collapses this model at this strength {kept}, and no "
        "directed method both escapes that and does significantly better.",
    }[found["verdict"]]
    if found["verdict"] == "robust" and found["collapsed"]:
        finding += f" It does collapse under {', '.join(found['collapsed'])}."
    method = (
        "To collapse is to keep under half as many facts as the unsteered model, with p < 0.05."
    )
    return Section("Fragility", finding, method)


def _sweep(result: Result, variants: Variants) -> Section:
    methods = list(dict.fromkeys(variant["method"] for variant in variants))
    ordered = sorted(variants, key=lambda v: (methods.index(v["method"]), v["alpha"]))

    def point(name: str) -> tuple[float | None, float | None]:
        return _score(result, name, "style_gained").value, _score(result, name, "facts_kept").value

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        for method in methods:
            line = [
                (0, "none"),
                *((v["alpha"], v["name"]) for v in ordered if v["method"] == method),
            ]
            points, color = [point(name) for _, name in sorted(line)], _color(methods, method)
            axes.plot(*zip(*points, strict=True), "o-", color=color, label=method, markersize=4)
            alpha, name = line[-1]
            beside = {"xytext": (6, -2), "textcoords": "offset points", "fontsize": 8}
            axes.annotate(f"α = {alpha:.2g}", point(name), color=color, **beside)
        axes.plot(*point("none"), "s", color="black", label="unsteered")
        axes.set(xlabel="style gained", ylabel="facts kept")
        axes.margins(x=0.1)
        percent_scale(axes.yaxis)
        canvas.legend(loc="outside right upper")

    names = [variant["name"] for variant in ordered]
    floor = _score(result, "none", "facts_kept").low or 0
    safe = [
        n
        for n in names
        if (point(n)[1] or 0) >= floor and side_of(_score(result, n, "style_gained"), 0) > 0
    ]
    finding = "No strength gains style while keeping facts within the unsteered model's interval."
    if safe:
        best = max(safe, key=lambda n: point(n)[0] or 0)
        finding = (
            f"Of the variants whose facts kept lie within or above the unsteered model's interval, "
            f"{best} gains the most style ({number(point(best)[0])})."
        )
    return Section(
        "Style against facts as α grows",
        finding,
        "Each line follows one method as α grows from zero. Up and to the right is better. In "
        "the table, the number after @ is α, and a row without one has the main strength.",
        [Plot(draw, "Style gained against facts kept as the strength grows", 3.8, "strength")],
        [_table(result, names, ("facts_kept", "style_gained", "perplexity", "mcnemar_p"))],
    )


def _grid(result: Result, variants: Variants) -> Section:
    names = [v["name"] for v in sorted(variants, key=lambda v: v["method"])]
    kept = [_score(result, name, "facts_kept").value or 0 for name in names]
    return Section(
        "Restriction maps",
        f"Over the maps, facts kept range from {percent(min(kept))} to {percent(max(kept))}.",
        f"A row with no map in its name uses {result.settings['restriction']}. Other methods do "
        "not depend on the map. The best row of a grid is partly luck.",
        tables=[_table(result, names, ("facts_kept", "style_gained", "perplexity", "mcnemar_p"))],
    )


def _ablations(result: Result) -> Section:
    names = ("none", "ablate_h1", "ablate_h0")
    none, h1, h0 = (number(_score(result, name, "repetition").value) for name in names)
    return Section(
        "Generation under ablation",
        f"Repetition is {h1} without H¹ and {h0} without H⁰, against {none} unedited.",
        "Repetition is the share of the first sentence's tokens in repeated runs of three.",
        tables=[_table(result, names, ("facts_kept", "text_changed", "repetition", "perplexity"))],
    )


def _color(methods: Sequence[str], name: str) -> str:
    return GREY if name in ("none", "random") else PALETTE[methods.index(name) % len(PALETTE)]
