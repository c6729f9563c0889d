"""One self-contained HTML page. It has no script and makes no request."""

import base64
import json
from importlib.resources import files

import jinja2

from sheaflens.report.drawing import as_svg
from sheaflens.report.section import Plot, shown
from sheaflens.report.sections import headline, sections
from sheaflens.result import Result


def render(result: Result) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = files("sheaflens.report").joinpath("page.html").read_text(encoding="utf-8")
    record = {"settings": result.settings, "provenance": result.provenance}
    return environment.from_string(template).render(
        result=result,
        headline=headline(result),
        sections=sections(result),
        image=_data_url,
        shown=shown,
        record=json.dumps(record, indent=1, ensure_ascii=False),
    )


def _data_url(plot: Plot) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(as_svg(plot)).decode()
