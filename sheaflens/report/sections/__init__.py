"""What each study's report says. A module here turns one topic of a Result into sections."""

from importlib import import_module
from importlib.util import find_spec

from sheaflens.report.answers import evidence, others
from sheaflens.report.section import Section, Table, shown
from sheaflens.results.result import Result

# Each module has `sections(result)`, which yields nothing for a part that was skipped. A study
# that is not listed has one module, of its own name, or else gets a table of its figures.
TOPICS = {
    "analyze": (
        "spectrum",
        "discrimination",
        "phrasing",
        "stability",
        "influence",
        "continuations",
    ),
    "retrieve": ("retrieval",),
    "steer": ("steering", "continuations"),
}


def sections(result: Result) -> list[Section]:
    names = [f"{__name__}.{topic}" for topic in TOPICS.get(result.study, (result.study,))]
    if result.study.isidentifier() and find_spec(names[0]):
        own = [section for name in names for section in import_module(name).sections(result)]
    else:
        rows = [[name, shown(figure)] for name, figure in result.summary.items()]
        own = [Section("Figures", "", tables=[Table(["name", "value"], rows)])]
    return [*evidence(result), *own, *others(result)]


def headline(result: Result) -> str:
    settings = result.settings
    if result.study == "sweep":
        return f"Intervals in the table are 95%, from {settings['resamples']:,} resamples."
    names = ("site", "layer", "protocol", "restriction", "k", "m", "seed")
    parts = [f"{name} {settings[name]}" for name in names if settings.get(name) is not None]
    parts.append(result.provenance["quantization"] or result.provenance["dtype"])
    return f"{' · '.join(parts)}. Brackets hold 95% intervals unless said otherwise."
