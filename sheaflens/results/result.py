"""What every study returns. The terminal table and the page are drawn from it alone."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from sheaflens.outputs import staged, write_files
from sheaflens.results.answer import Answer
from sheaflens.results.figure import Figure

if TYPE_CHECKING:
    import pyarrow

T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """`answers` holds the questions, `summary` the named figures, and `details` the plots' data.

    `artifacts` maps file names to the decompositions and vectors that `save` writes beside them.
    """

    study: str
    settings: Mapping[str, Any]
    provenance: Mapping[str, Any]
    summary: Mapping[str, Figure]
    details: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    artifacts: Mapping[str, Any] = field(default_factory=dict, compare=False)
    answers: Mapping[str, Answer] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Figure:
        if name not in self.summary:
            near = ", ".join(get_close_matches(str(name), self.summary)) or "the names in .summary"
            raise KeyError(f"No figure is named {name}: try {near}.")
        return self.summary[name]

    def detail(self, topic: str, kind: type[T]) -> T | None:
        """A topic's details as the typed record that was stored, or None if it was skipped."""
        import msgspec

        return msgspec.convert(self.details[topic], kind) if topic in self.details else None

    def __repr__(self) -> str:
        return f"Result({self.study!r}, {len(self.summary)} figures)"

    def __str__(self) -> str:
        from sheaflens.report.terminal import as_text

        return as_text(self)

    def _repr_html_(self) -> str:
        from sheaflens.report.page import render

        return render(self, "body.html")

    def to_table(self) -> pyarrow.Table:
        """A row for each figure or, in a sweep, for each figure of each cell."""
        from sheaflens.report.tidy import as_arrow

        return as_arrow(self)

    def to_json(self) -> str:
        """The text of result.json, which `sl.load` reads."""
        from sheaflens.storage.results import result_json

        return result_json(self)

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write result.json, report.html, plots/ and the artifacts to a new or empty folder."""
        from sheaflens.storage.items import save

        save(self, folder)

    def save_plots(
        self, folder: str | os.PathLike[str], format: Literal["pdf", "svg"] = "pdf"
    ) -> None:
        """Write each plot to a new or empty folder, under the name that it has in plots/."""
        from sheaflens.report.plots import plot_files
        from sheaflens.report.sections import sections

        with staged(Path(folder), folder_ok=True) as draft:
            write_files(draft, plot_files(sections(self), format))
