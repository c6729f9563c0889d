"""The lens: the causal tests, how the geometry compares with them, and then each criterion."""

from collections.abc import Iterator

from sheaflens.report.section import Section
from sheaflens.report.sections import causal
from sheaflens.report.sections.lens import beside, criteria, verdict
from sheaflens.results.result import Result


def sections(result: Result) -> Iterator[Section]:
    for module in (causal, beside, verdict, criteria):
        yield from module.sections(result)
