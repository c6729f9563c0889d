"""The evidence of an audit. Its answer, among its nulls, stands above these sections."""

from collections.abc import Iterator

from sheaflens.report.section import Section
from sheaflens.report.sections.audit import effects, places
from sheaflens.report.sections.audit.method import method
from sheaflens.results.details.audit import Setup
from sheaflens.results.result import Result


def sections(result: Result) -> Iterator[Section]:
    setup = result.detail("audit", Setup)
    assert setup is not None
    yield from effects.task(result, setup)
    yield from effects.shares(result, setup)
    yield from places.features(result)
    yield from places.search(result, setup)
    yield from places.layer_map(result, setup)
    yield from effects.doses(result, setup)
    yield from effects.prompts(result, setup)
    yield Section("Method, to paste", method(result, setup), in_terminal=False)
