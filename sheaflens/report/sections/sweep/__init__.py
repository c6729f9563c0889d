"""A sweep's comparisons, heat maps, layer profiles and failures."""

from collections import Counter
from collections.abc import Iterator

from sheaflens.report.section import Section, Table
from sheaflens.report.sections.sweep import comparison, grids
from sheaflens.results.details.sweep import Difference, Row, as_rows
from sheaflens.results.result import Result


def sections(result: Result) -> Iterator[Section]:
    rows = as_rows(result.details["table"], Row)
    differences = as_rows(result.details.get("comparisons", {}), Difference)
    finished, failed = (int(result[f"sweep.{name}"].value or 0) for name in ("finished", "failed"))
    errors = Counter(row.error for row in rows if row.error)
    method = (
        "A heat map shows the mean over seeds. A profile shows each map at its best k and m, with "
        "the range over seeds as a band. The best of many cells is partly luck"
    )
    if result.answers:
        method += (
            ", so each cell's test allows for the number of cells. A cross marks a cell in which "
            "some seed does not beat its nulls."
        )
    else:
        method += ". This sweep ran no rank test: its p-values come from the figures' intervals."
    causes = Table(["cells", "cause"], [[str(n), error] for error, n in errors.items()], prose=True)
    finding = f"{finished:,} cells finished and {failed:,} failed."
    yield Section("Cells", finding, method, tables=[causes] * bool(errors))
    yield from comparison.sections(rows, differences)
    yield from grids.sections(rows, in_terminal=not differences)
