"""The geometry lens: the verdict first, then each criterion."""

from collections.abc import Iterator

from sheaflens.report.section import Section
from sheaflens.report.sections.lens import criteria, verdict
from sheaflens.results.result import Result


def sections(result: Result) -> Iterator[Section]:
    yield from verdict.sections(result)
    yield from criteria.sections(result)
