"""Where the behaviour is, the circuit that was found, and its tests."""

from collections.abc import Iterator

from sheaflens.report.section import Section
from sheaflens.report.sections import causal
from sheaflens.report.sections.locate import circuit, estimates, maps
from sheaflens.results.result import Result


def sections(result: Result) -> Iterator[Section]:
    yield from causal.performance(result)
    yield from maps.sections(result)
    yield from circuit.sections(result)
    yield from causal.circuit_tests(result)
    yield from estimates.sections(result)
