"""Ablation against controls, at one layer or over several."""

from collections.abc import Iterator, Sequence
from typing import Any

from sheaflens.report.drawing import BLUE, GREY, PALETTE, RED, curve, forest, log_scale
from sheaflens.report.section import Plot, Section, Table, number, shown
from sheaflens.results.details.influence import NULLS, TARGETS, Ablated
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

EFFECTS = {
    "within_kl": "the KL divergence of the next token, at a sample of positions within the text",
    "own": "your own function of the logits",
    "kl": "the KL divergence of the next token",
    "mean_kl": "the mean KL divergence over positions",
    "l2": "the L2 change of the last logits",
}


def sections(result: Result) -> Iterator[Section]:
    tests = result.detail("influence", list[Ablated]) or []
    if len(tests) == 1:
        yield from _one_layer(result, tests[0].prefix, tests[0].controls)
    elif tests:
        yield _profile(result, tests)


def _method(result: Result) -> str:
    settings = result.settings
    text = (
        f"The effect is {EFFECTS[settings['effect']]}, on {settings['texts']} texts. A ratio is "
        "the target's mean effect over its controls', and 1 means no difference. "
    )
    if "coordinates" in settings:
        return text + (
            f"The target is the {settings['coordinates']} raw coordinates that differ most between "
            "paraphrases, and the control is the next as many. They are not matched in variance, "
            "so the ratio does not show that these directions are special."
        )
    return text + (
        f"Each family has {settings['controls']} controls. An interval, which resamples both texts "
        "and controls, says how well a ratio is known; single controls differ widely, so the test "
        "is the target's rank among them, p. Variance-matched controls ask whether the target "
        "matters more than any subspace "
        "that holds as much variance. Norm-matched ones move each token exactly as far, in a "
        "random direction. Random subspaces are not matched in size, and are shown because papers "
        "use them. Energy is what a control removes, relative to the target, and overlap is how "
        "much of it lies within the target."
    )


def _one_layer(result: Result, prefix: str, controls: dict[str, list[str]]) -> Iterator[Section]:
    cases = [(t, f, f"{prefix}.{t}.{f}") for t, families in controls.items() for f in families]

    def draw(canvas: Any) -> None:
        axes = canvas.subplots()
        rows = [(_label(t, f), result[n], BLUE if t == "h0" else RED) for t, f, n in cases]
        forest(axes, rows, 1)
        axes.set_xlabel("effect of the target ÷ effect of its controls")
        log_scale(axes, "x")

    def table(columns: dict[str, str]) -> Table:
        rows = [
            [_label(t, f)] + [shown(result.summary.get(n + end, Figure(None))) for end in columns]
            for t, f, n in cases
        ]
        return Table(["target vs control", *columns.values()], rows)

    yield Section(
        "Influence on the output",
        " ".join(_finding(result, prefix, target, controls[target]) for target in controls),
        _method(result),
        [Plot(draw, "Influence ratios with intervals", 0.9 + 0.32 * len(cases), "influence")],
        [
            table(
                {"": "ratio", ".p": "p", ".energy_ratio": "control's energy", ".overlap": "overlap"}
            )
        ],
    )
    effects = (f"{shown(result[f'{prefix}.{t}.effect'])} for {_name(t)}" for t in controls)
    yield Section(
        "Effect sizes",
        f"The mean effect itself is {' and '.join(effects)}.",
        "CLES is the chance that the target's effect on one text exceeds a control's on another. "
        "It and the Mann–Whitney test use one control for each text and ignore the pairing, so "
        "they describe the effects and decide nothing.",
        tables=[
            table({".cohens_d": "Cohen's d", ".cles": "CLES", ".mann_whitney_p": "Mann–Whitney p"})
        ],
        in_terminal=result.study == "influence",
    )


def _finding(result: Result, prefix: str, target: str, families: Sequence[str]) -> str:
    shown = [f for f in families if f != "random"] or families
    ratios = {family: result[f"{prefix}.{target}.{family}"].value for family in shown}
    clauses = [
        f"{number(r)} times as much as {NULLS[f]}" for f, r in ratios.items() if r is not None
    ]
    if not clauses:
        return f"No control could be matched to {_name(target)}."
    text = f"Removing {_name(target)} changes the output {', and '.join(clauses)}."
    if mismatch := result.summary.get(f"{prefix}.{target}.variance_ratio"):
        text += f" But the target holds {number(mismatch.value)}× the control's variance."
    return text


def _profile(result: Result, tests: Sequence[Ablated]) -> Section:
    layers, controls = [test.layer for test in tests], tests[0].controls

    def along(name: str) -> list[Figure]:
        return [result.summary.get(f"{test.prefix}.{name}", Figure(None)) for test in tests]

    def draw(canvas: Any) -> None:
        panels = canvas.subplots(1, len(controls), sharey=True, squeeze=False)[0]
        for axes, (target, families) in zip(panels, controls.items(), strict=True):
            for family, color in zip(families, PALETTE[2:], strict=False):
                curve(axes, layers, along(f"{target}.{family}"), family.replace("_", " "), color)
            axes.axhline(1, color=GREY, linestyle="--", linewidth=1)
            axes.set(title=_name(target), xlabel="layer")
            axes.locator_params(axis="x", integer=True)
        log_scale(panels[0], "y")
        panels[0].set_ylabel("target ÷ controls")
        canvas.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)

    findings, tables = [], []
    for target, families in controls.items():
        for family in (f for f in families if f != "random"):
            findings.append(_profile_finding(target, family, layers, along(f"{target}.{family}")))
        ends = {"": "ratio", ".p": "p", ".energy_ratio": "control's energy", ".overlap": "overlap"}
        columns = {f: [along(f"{target}.{f}{end}") for end in ends] for f in families}
        header = ["target vs control", "layer", *ends.values()]
        if target == "coordinates":
            header.append("variance ratio")
            columns[families[0]].append(along("coordinates.variance_ratio"))
        rows = [
            [_label(target, family), str(layer), *map(shown, figures)]
            for family in families
            for layer, *figures in zip(layers, *columns[family], strict=True)
        ]
        tables.append(Table(header, rows))
    method = _method(result) + " Each p allows for the number of layers, and the intervals do not."
    plot = Plot(draw, "Influence ratios by layer", 3.4, "influence-by-layer")
    return Section("Influence by layer", " ".join(findings), method, [plot], tables)


def _profile_finding(
    target: str, family: str, layers: Sequence[int], ratios: Sequence[Figure]
) -> str:
    known = [
        (r.value, layer) for layer, r in zip(layers, ratios, strict=True) if r.value is not None
    ]
    if not known:
        return ""
    (least, low), (most, high) = min(known), max(known)
    return (
        f"Against {NULLS[family]}, the ratio for {_name(target)} runs from {number(least)} at "
        f"layer {low} to {number(most)} at layer {high}."
    )


def _name(target: str) -> str:
    return TARGETS.get(target, target)


def _label(target: str, family: str) -> str:
    return f"{_name(target).removeprefix('the ')} vs {family.replace('_', ' ')}"
