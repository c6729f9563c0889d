"""A sweep's result: one row for each figure of each cell, its answers and its comparisons."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace

import jax

from sheaflens.data import Source
from sheaflens.measures.assembly import versions
from sheaflens.report.tidy import COMPARISON_COLUMNS, as_csv, as_parquet, from_columns
from sheaflens.results.answer import Answer
from sheaflens.results.details.sweep import Difference, Row, as_columns
from sheaflens.results.figure import Figure
from sheaflens.results.plain import plain
from sheaflens.results.result import Result
from sheaflens.storage.resumable import ResumableFolder
from sheaflens.studies.sweep.answers import corrected, summed_up
from sheaflens.studies.sweep.cells import MOST_SAVED, Subject
from sheaflens.studies.sweep.comparison import compare
from sheaflens.studies.sweep.inputs import Inputs
from sheaflens.studies.sweep.ledger import Cell, Ledger

TABLES = [f"{name}.{form}" for name in ("comparisons", "table") for form in ("csv", "parquet")]
OUTPUTS = ("result.json", "report.html", "plots", *TABLES)


def sweep_result(inputs: Inputs, subjects: Sequence[Subject], ledger: Ledger) -> Result:
    cells = ledger.cells()
    by_question: dict[str, dict[int, Answer]] = defaultdict(dict)
    for number, cell in enumerate(cells):
        for name, answer in cell.part.answers.items() if cell.part else ():
            by_question[name][number] = answer
    by_cell: list[dict[str, Answer]] = [{} for _ in cells]
    differences, answers = compare(cells, ledger.arrays, inputs.config.resamples)
    for name, found in by_question.items():
        judged = dict(zip(found, corrected(list(found.values())), strict=True))
        answers |= _answers(name, [(cells[number].row, a) for number, a in judged.items()])
        for number, answer in judged.items():
            by_cell[number][name] = answer
    rows = [row for cell, own in zip(cells, by_cell, strict=True) for row in _rows(cell, own)]
    finished = sum(cell.part is not None for cell in cells)
    summary = {
        "sweep.finished": Figure(finished),
        "sweep.failed": Figure(len(cells) - finished),
        "sweep.comparisons": Figure(sum(map(len, by_cell))),
    }
    details = {"table": as_columns(rows, Row)}
    if differences:
        details["comparisons"] = as_columns(differences, Difference)
    data = (*(subject.pairs for subject in subjects), *inputs.data.values())
    files = [source for item in data if isinstance(source := getattr(item, "source", None), Source)]
    files = [source for i, source in enumerate(files) if source not in files[:i]]
    notes = (*map(Source.describe, files), *_notes(inputs, subjects, ledger))
    provenance = {
        "model": ", ".join(dict.fromkeys(s.label.model or s.label.data or "" for s in subjects)),
        "sources": [_described(subject, ledger) for subject in subjects],
        "versions": versions(),
        "devices": jax.local_device_count(),
        "data": list(map(asdict, files)),
    }
    stored = (plain(inputs.config), plain(provenance), summary, details, notes)
    return Result("sweep", *stored, ledger.decompositions(), answers)


def publish(result: Result, folder: ResumableFolder, *, csv: bool) -> None:
    """Write the tables and the report. Those of a different sweep move to earlier/N."""
    tables = {"table": result.to_table()}
    if "comparisons" in result.details:
        tables["comparisons"] = from_columns(result.details["comparisons"], COMPARISON_COLUMNS)
    files = {f"{name}.parquet": as_parquet(table) for name, table in tables.items()}
    files |= {f"{name}.csv": as_csv(table) for name, table in tables.items() if csv}
    earlier = folder.path / "table.parquet"
    if not (earlier.exists() and earlier.read_bytes() == files[earlier.name]):
        folder.set_aside(OUTPUTS)
    folder.publish(result, files)


def _answers(name: str, cells: Sequence[tuple[Row, Answer]]) -> dict[str, Answer]:
    """One for the whole sweep and, where there are several subjects, one for each."""
    by_subject: dict[str, dict[str, Answer]] = defaultdict(dict)
    for row, answer in cells:
        by_subject[row.subject][f"layer {row.layer}, {row.choice}, seed {row.seed}"] = answer
    if len(by_subject) == 1:
        return {name: summed_up(*by_subject.values())}
    whole = {f"{s}, {place}": a for s, own in by_subject.items() for place, a in own.items()}
    each = {f"{name}: {s}": replace(summed_up(own), minor=True) for s, own in by_subject.items()}
    return {name: summed_up(whole), **each}


def _rows(cell: Cell, answers: Mapping[str, Answer]) -> Iterator[Row]:
    """A figure with a null belongs to the answer of its own name, or else of the name above."""
    if cell.part is None:
        yield cell.row
        return
    unused = dict(answers)

    def tested(name: str) -> Row:
        unused.pop(name, None)
        alone, together = (
            max((test.p for test in answer.tests), default=None)
            for answer in (cell.part.answers[name], answers[name])  # type: ignore[union-attr]
        )
        return replace(cell.row, p=alone, p_holm=together, outcome=answers[name].outcome)

    for name, figure in cell.figures.items():
        above = [name.rpartition(".")[0]] * (figure.null is not None)
        row = next((tested(own) for own in (name, *above) if own in answers), cell.row)
        span = None if figure.low is None and figure.high is None else figure.span
        yield replace(row, figure=name, **{**vars(figure), "span": span})
    yield from (replace(tested(name), figure=name) for name in list(unused))


def _described(subject: Subject, ledger: Ledger) -> dict[str, object]:
    plan, label = ledger.plans[subject.number], subject.label
    hashes: dict[str, str] = {
        key: plan.model[key] for key in ("weights", "tokenizer") if key in plan.model
    }
    names = {"model": label.model, "data": label.data, "protocol": label.protocol}
    return {**plan.described, **names, **hashes}


def _notes(inputs: Inputs, subjects: Sequence[Subject], ledger: Ledger) -> Iterator[str]:
    for subject in subjects:
        yield from (f"{subject.label.subject}: {n}" for n in ledger.plans[subject.number].notes)
    yield "table.parquet has a row for each figure of each cell."
    if any(subject.saved for subject in subjects):
        yield "Its column decomposition says where each cell's fit is saved, for sl.load."
    for subject in (subject for subject in subjects if subject.series):
        if subject.saved and subject.series and not subject.series.placed:
            yield (
                f"{subject.label.data} does not say how many blocks lie below each of its layers: "
                "to use a fit on the model, give that to sl.load as layer."
            )
        elif not subject.saved and inputs.config.decompositions is None:
            yield (
                f"{subject.label.data} has over {MOST_SAVED} cells, so their fits were not saved: "
                "set decompositions = true to have them."
            )
