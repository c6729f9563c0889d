"""A Result as HTML: one self-contained page, or a notebook's cell. No script and no request."""

import base64
import json
from collections.abc import Mapping

import jinja2

from sheaflens.report.answers import KEY, leading
from sheaflens.report.plots import plot_files
from sheaflens.report.section import Section, shown
from sheaflens.report.sections import headline, sections
from sheaflens.results.result import Result

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("sheaflens.report", "."),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(result: Result, template: str = "page.html") -> str:
    """The whole page or, with the template "body.html", the part that sits in any other page."""
    parts = sections(result)
    return _fill(template, result, parts, plot_files(parts, "svg"))


def report_files(result: Result) -> dict[str, bytes]:
    """The page and its plots, by relative path. Each plot is drawn once, for both its uses."""
    parts = sections(result)
    plots = plot_files(parts, "svg")
    page = _fill("page.html", result, parts, plots)
    # A file name that is not UTF-8 holds characters that cannot be encoded.
    files = {"report.html": page.encode(errors="backslashreplace")}
    return files | {f"plots/{name}": svg for name, svg in plots.items()}


def _fill(template: str, result: Result, parts: list[Section], plots: Mapping[str, bytes]) -> str:
    # An SVG in an <img> can neither run a script nor fetch anything.
    images = ("data:image/svg+xml;base64," + base64.b64encode(s).decode() for s in plots.values())
    record = {"settings": result.settings, "provenance": result.provenance}
    return _TEMPLATES.get_template(template).render(
        result=result,
        answers=leading(result),
        key=KEY,
        headline=headline(result),
        sections=[(part, [(plot, next(images)) for plot in part.plots]) for part in parts],
        shown=shown,
        record=json.dumps(record, indent=1, ensure_ascii=False),
    )
