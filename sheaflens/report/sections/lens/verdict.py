"""The outcomes, what they support and what was skipped."""

from collections.abc import Iterator

from sheaflens.report.section import Section, Table, number, shown
from sheaflens.report.sections.lens.names import (
    CRITERIA,
    decisions,
    evidence,
    figure_name,
    null_name,
)
from sheaflens.results.details.lens import Pattern, Stability
from sheaflens.results.result import Result

THRESHOLD = {"met": "met", "missed": "missed", "open": "unclear"}
NULL = {"met": "beaten", "missed": "not beaten", "open": "no test"}


def sections(result: Result) -> Iterator[Section]:
    found, settings = decisions(result), result.settings
    groups = {
        outcome: [CRITERIA[code] for code in found if found[code].outcome == outcome]
        for outcome in ("pass", "fail", "inconclusive", "skipped")
    }
    counts = " ".join(
        f"{o.capitalize()}: {', '.join(codes)}." for o, codes in groups.items() if codes
    )
    yield Section(
        "The six published criteria",
        f"Circuit: {settings['circuit']}. Task: {settings['task']}, with "
        f"{settings['prompts']} prompts. {counts}",
        "A criterion passes only if the whole interval meets each published threshold and the "
        "value beats each null at p ≤ 0.05. Noise meets several of the thresholds, so neither "
        "half is enough. Whatever is fitted is scored on the other half of the prompts. "
        "Published circuits fail most criteria, so a failure does not mark a circuit as junk.",
        tables=[_thresholds(result)],
    )
    yield Section(
        "The criteria against their nulls",
        "",
        tables=[_nulls(result)],
        in_terminal=False,
        folded=True,
    )
    yield _patterns(result)
    if rows := list(_skipped(result)):
        table = Table(["step", "why"], rows, prose=True)
        yield Section("Steps not taken", "This report says nothing on these.", tables=[table])


def explained(result: Result, code: str) -> str:
    """One criterion's outcome, with the tests that decided it."""
    found = decisions(result)[code]
    clauses = []
    for state, verb in (("missed", "misses"), ("open", "cannot settle")):
        if names := [figure_name(code, t.figure) for t in found.thresholds if t.state == state]:
            clauses.append(f"{verb} the threshold on {' and '.join(names)}")
    clauses = clauses or ["meets its thresholds"]
    gating = [null for null in found.nulls if null.gates]
    for state, verb in (("missed", "does not beat"), ("open", "has too few")):
        failed = [n for n in gating if n.state == state]
        if names := [f"{null_name(n)} on {figure_name(code, n.figure)}" for n in failed]:
            clauses.append(f"{verb} {', or '.join(names)}")
    if all(null.state == "met" for null in gating):
        clauses.append("beats every null")
    return f"{found.outcome.capitalize()}: it {'; it '.join(clauses)}. {found.reason}".strip()


def _thresholds(result: Result) -> Table:
    rows = []
    for code, found in decisions(result).items():
        cells = [
            [
                figure_name(code, test.figure),
                shown(result[f"{code}.{test.figure}"]),
                f"{test.relation} {test.bound:g}: {THRESHOLD[test.state]}",
            ]
            for test in found.thresholds
        ]
        beaten = [null.state == "met" for null in found.nulls if null.gates]
        lead = [
            f"{CRITERIA[code]} ({code.upper()})",
            found.outcome,
            f"{sum(beaten)} of {len(beaten)}" * bool(beaten),
        ]
        for i, row in enumerate(cells or [["", "", ""]]):
            rows.append([*(["", "", ""] if i else lead), *row])
    return Table(
        ["criterion", "outcome", "nulls beaten", "figure", "value", "published threshold"], rows
    )


def _nulls(result: Result) -> Table:
    rows = []
    for code, found in decisions(result).items():
        for i, null in enumerate(null for null in found.nulls if null.gates):
            name = f"{code}.{null.figure}"
            p = result[f"{name}.p_{null.against}"].value
            rows.append(
                [
                    "" if i else CRITERIA[code],
                    figure_name(code, null.figure),
                    number(result[name].value),
                    null_name(null),
                    number(null.median),
                    NULL[null.state] + ("" if p is None else f", p = {p:.2g}"),
                ]
            )
    return Table(["", "figure", "value", "null", "its median", "result"], rows)


def _patterns(result: Result) -> Section:
    rows = [
        [
            ", ".join(f"{CRITERIA[code]} {outcome}" for code, outcome in p.needs.items()),
            p.supports,
            p.leaves_open,
        ]
        for p in result.detail("patterns", list[Pattern]) or ()
    ]
    failed = [
        CRITERIA[code] for code in ("c10", "c13") if decisions(result)[code].outcome == "fail"
    ]
    text = "" if rows else "These outcomes match none of the framework's patterns. "
    text += "Geometry can back causal evidence for a circuit, but never replaces it."
    if failed:
        text += (
            f" That {' and '.join(failed)} failed is a warning that the circuit's structure "
            "does not match the claim, as this task's label and symmetry state it."
        )
    table = Table(["pattern", "what it supports", "what it leaves open"], rows, prose=True)
    return Section("What the criteria support", text, tables=[table] if rows else [])


def _skipped(result: Result) -> Iterator[list[str]]:
    found = decisions(result)
    for code, criterion in found.items():
        if criterion.reason:
            yield [
                CRITERIA[code] + ", in full" * (criterion.outcome != "skipped"),
                criterion.reason,
            ]
    measured = found["m11"].outcome != "skipped"
    if measured and len(evidence(result, "m11", Stability).conditions) < 2:
        yield ["stability between conditions", "The task has fewer than two conditions."]
    if "causal" not in result.details:
        scored = {"task.top1", "task.clean"} & {*result.summary}
        why = "This run did not patch the circuit." if scored else "The task has no answers."
        yield ["causal tests", why]
