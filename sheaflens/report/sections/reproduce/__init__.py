"""The paper's tables and figures in three columns: published, the paper's protocol, and ours."""

from collections.abc import Iterator

from sheaflens.report.section import Section
from sheaflens.report.sections.reproduce import geometry, influence, overview, retrieval, steering
from sheaflens.report.sections.reproduce.columns import Columns
from sheaflens.results.result import Result

# In the paper's order, with the part of the run that each needs.
EXHIBITS = (
    ("influence", influence.table_1),
    ("retrieval", retrieval.table_2),
    ("steering", steering.table_3),
    ("repetition", steering.repetition),
    ("topology", geometry.table_4),
    ("topology", geometry.kernel),
    ("discrimination", geometry.table_5),
    ("influence", influence.table_6),
    ("layers", influence.table_7),
    ("steering", steering.table_8),
    ("strengths", steering.strengths),
    ("retrieval", retrieval.table_9),
    ("retrieval", retrieval.table_10),
    ("spectrum", geometry.spectrum),
)


def sections(result: Result) -> Iterator[Section]:
    columns, parts = Columns(result), result.settings["parts"]
    exhibits = [build(columns) for part, build in EXHIBITS if part in parts]
    missing = list(dict.fromkeys(part for part, _ in EXHIBITS if part not in parts))
    yield from overview.opening(columns, exhibits, missing)
    yield from map(columns.section, [overview.figure_1(), *exhibits])
    yield from overview.closing(columns)
