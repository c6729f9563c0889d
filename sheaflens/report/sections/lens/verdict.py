"""The outcomes, what they support, what was skipped, and whether the model does the task."""

from collections.abc import Iterator

from sheaflens.report.section import Section, Table, number, percent, shown, side_of
from sheaflens.report.sections.lens.names import CRITERIA, figure_name, null_name
from sheaflens.results.figure import Figure
from sheaflens.results.result import Result

THRESHOLD = {"met": "met", "missed": "missed", "open": "unclear"}
NULL = {"met": "beaten", "missed": "not beaten", "open": "no test"}
PERFORMANCE = {
    "accuracy": ("right beats wrong", percent),
    "top1": ("top token is right", percent),
    "probability": ("probability of right", percent),
    "logit_difference": ("logit difference", number),
}


def sections(result: Result) -> Iterator[Section]:
    found, settings = result.details["criteria"], result.settings
    groups = {
        outcome: [code.upper() for code in found if found[code]["outcome"] == outcome]
        for outcome in ("pass", "fail", "inconclusive", "skipped")
    }
    counts = " ".join(
        f"{o.capitalize()}: {', '.join(codes)}." for o, codes in groups.items() if codes
    )
    yield Section(
        "Verdict",
        f"Circuit: {settings['circuit']}. Task: {settings['task']}, with "
        f"{settings['prompts']} prompts. {counts}",
        "A criterion passes only if the whole interval meets each published threshold and the "
        "value beats each null at p ≤ 0.05. Noise meets several of the thresholds, so neither "
        "half is enough. Whatever is fitted is scored on the other half of the prompts.",
        tables=[_thresholds(result), _nulls(result)],
    )
    yield from _performance(result)
    yield _patterns(result)
    yield Section(
        "Steps not taken",
        "The verdict says nothing on these.",
        tables=[Table(["step", "why"], list(_skipped(result)), prose=True)],
    )


def explained(result: Result, code: str) -> str:
    """One criterion's outcome, with the tests that decided it."""
    found = result.details["criteria"][code]
    clauses = []
    for state, verb in (("missed", "misses"), ("open", "cannot settle")):
        if names := [
            figure_name(code, t["figure"]) for t in found["thresholds"] if t["state"] == state
        ]:
            clauses.append(f"{verb} the threshold on {' and '.join(names)}")
    clauses = clauses or ["meets its thresholds"]
    gating = [null for null in found["nulls"] if null["gates"]]
    for state, verb in (("missed", "does not beat"), ("open", "has too few")):
        failed = [n for n in gating if n["state"] == state]
        if names := [f"{null_name(n)} on {figure_name(code, n['figure'])}" for n in failed]:
            clauses.append(f"{verb} {', or '.join(names)}")
    if all(null["state"] == "met" for null in gating):
        clauses.append("beats every null")
    return f"{found['outcome'].capitalize()}: it {'; it '.join(clauses)}. {found['reason']}".strip()


def _thresholds(result: Result) -> Table:
    rows = []
    for code, found in result.details["criteria"].items():
        cells = [
            [
                figure_name(code, test["figure"]),
                shown(result[f"{code}.{test['figure']}"]),
                f"{test['relation']} {test['bound']:g}: {THRESHOLD[test['state']]}",
            ]
            for test in found["thresholds"]
        ]
        beaten = [null["state"] == "met" for null in found["nulls"] if null["gates"]]
        lead = [CRITERIA[code], found["outcome"], f"{sum(beaten)} of {len(beaten)}" * bool(beaten)]
        for i, row in enumerate(cells or [["", "", ""]]):
            rows.append([*(["", "", ""] if i else lead), *row])
    return Table(
        ["criterion", "outcome", "nulls beaten", "figure", "value", "published threshold"], rows
    )


def _nulls(result: Result) -> Table:
    rows = []
    for code, found in result.details["criteria"].items():
        for i, null in enumerate(null for null in found["nulls"] if null["gates"]):
            name = f"{code}.{null['figure']}"
            p = result[f"{name}.p_{null['against']}"].value
            rows.append(
                [
                    "" if i else code.upper(),
                    figure_name(code, null["figure"]),
                    number(result[name].value),
                    null_name(null),
                    number(null["median"]),
                    NULL[null["state"]] + ("" if p is None else f", p = {p:.2g}"),
                ]
            )
    return Table(["", "figure", "value", "null", "its median", "result"], rows)


def _performance(result: Result) -> Iterator[Section]:
    models = {"task": result.provenance["model"], "compared_task": result.settings["compare"]}
    models = {prefix: name for prefix, name in models.items() if f"{prefix}.top1" in result.summary}
    if not models:
        return
    rows, findings = [], []
    for prefix, name in models.items():
        figures = {key: result.summary.get(f"{prefix}.{key}", Figure(None)) for key in PERFORMANCE}
        rows.append(
            [name, *(shown(figures[key], style) for key, (_, style) in PERFORMANCE.items())]
        )
        if (accuracy := figures["accuracy"]).value is None:
            findings.append(
                f"{name} ranks a right answer first on {percent(figures['top1'].value)} of prompts."
            )
            continue
        doubt = (
            ""
            if side_of(accuracy, 0.5) > 0
            else ", which does not beat chance: there may be no computation to explain"
        )
        findings.append(
            f"{name} prefers the right answer on {percent(accuracy.value)} of prompts{doubt}."
        )
    yield Section(
        "Does the model do the task?",
        " ".join(findings),
        "An answer is judged by its first token, and several answers by their summed probability.",
        tables=[Table(["model", *(label for label, _ in PERFORMANCE.values())], rows)],
    )


def _patterns(result: Result) -> Section:
    rows = [
        [
            ", ".join(f"{code.upper()} {outcome}" for code, outcome in p["needs"].items()),
            p["supports"],
            p["leaves_open"],
        ]
        for p in result.details["patterns"]
    ]
    failed = [
        code.upper()
        for code in ("c10", "c13")
        if result.details["criteria"][code]["outcome"] == "fail"
    ]
    text = "" if rows else "These outcomes together support no conclusion about the circuit. "
    text += "Geometry can back causal evidence for a circuit, but never replaces it."
    if failed:
        text += (
            f" A failed {' or '.join(failed)} is a warning that the circuit's structure "
            "does not match the claim, as this task's label and symmetry state it."
        )
    table = Table(["pattern", "what it supports", "what it leaves open"], rows, prose=True)
    return Section("What the evidence supports", text, tables=[table] if rows else [])


def _skipped(result: Result) -> Iterator[list[str]]:
    found = result.details["criteria"]
    for code, criterion in found.items():
        if criterion["reason"]:
            yield [
                CRITERIA[code] + ", in full" * (criterion["outcome"] != "skipped"),
                criterion["reason"],
            ]
    if len(found["m11"]["conditions"]) < 2:
        yield ["M11 between conditions", "The task has fewer than two conditions."]
    if "task.top1" not in result.summary:
        yield ["Task performance", "The task has no answers that can be scored."]
    yield ["Causal tests", "The lens never ablates or patches the circuit."]
