"""Plots as SVG and PDF files, with text that stays text."""

import io
import re
import warnings
from collections.abc import Iterable
from itertools import count
from typing import Any

from sheaflens.errors import check_choice
from sheaflens.report.section import Plot, Section

# Without dates, the same result gives the same bytes.
METADATA = {"svg": {"Date": None, "Creator": None}, "pdf": {"CreationDate": None}}
STYLE: dict[Any, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10.5,
    "figure.constrained_layout.wspace": 0.06,
    "font.sans-serif": ["DejaVu Sans", "Arial"],  # Arial is narrower, so the layout holds for it.
    "font.size": 10,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "svg.fonttype": "none",
    "svg.hashsalt": "sheaflens",
    "text.parse_math": False,  # a user's dollar signs stay text
}
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def plot_files(sections: Iterable[Section], format: str) -> dict[str, bytes]:
    """Every plot in order, by file name."""
    check_choice("plot format", format, METADATA)
    files: dict[str, bytes] = {}
    for plot in (plot for section in sections for plot in section.plots):
        stem = "-".join(re.findall("[a-z0-9]+", (plot.name or plot.description).lower()))[:150]
        names = (f"{stem}{f'-{n}' if n > 1 else ''}.{format}" for n in count(1))
        files[next(name for name in names if name not in files)] = drawn(plot, format)
    return files


def drawn(plot: Plot, format: str) -> bytes:
    import matplotlib.style
    from matplotlib.figure import Figure as Canvas

    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        canvas = Canvas(figsize=(8, plot.height), layout="constrained")
        plot.draw(canvas)
        canvas.savefig(file := io.BytesIO(), format=format, metadata=METADATA[format])
    # One control character in a label would make the whole SVG invalid.
    data = file.getvalue()
    return _NOT_XML.sub("\ufffd", data.decode()).encode() if format == "svg" else data
