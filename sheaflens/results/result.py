"""What every study returns. The terminal table and the page are drawn from it alone."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from sheaflens.errors import InputError
from sheaflens.outputs import check_version, staged, write_files
from sheaflens.results.answer import Answer
from sheaflens.results.figure import Figure
from sheaflens.results.plain import plain

if TYPE_CHECKING:
    import pyarrow

FORMAT_VERSION = 1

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
        summary = {
            name: {k: v for k, v in vars(figure).items() if k != "null" or v is not None}
            for name, figure in self.summary.items()
        }
        fields = {"format_version": FORMAT_VERSION, **vars(self), "summary": summary}
        del fields["artifacts"]
        return json.dumps(plain(fields), ensure_ascii=False, allow_nan=False, indent=1)

    @classmethod
    def from_json(cls, path: Path) -> Result:
        import msgspec

        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            check_version(path, fields.pop("format_version"), FORMAT_VERSION)
            summary = {name: Figure(**figure) for name, figure in fields["summary"].items()}
            answers = msgspec.convert(fields.get("answers", {}), dict[str, Answer])
            return cls(
                **{
                    **fields,
                    "summary": summary,
                    "notes": tuple(fields["notes"]),
                    "answers": answers,
                }
            )
        except (json.JSONDecodeError, UnicodeError, AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged or is not a result ({error}): copy or save it again."
            ) from error

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write result.json, report.html, plots/ and the artifacts to a new or empty folder."""
        from sheaflens.report.page import report_files
        from sheaflens.storage.items import save

        with staged(Path(folder), folder_ok=True) as draft:
            write_files(draft, report_files(self))
            for name, artifact in self.artifacts.items():
                save(artifact, draft / name)

    def save_plots(
        self, folder: str | os.PathLike[str], format: Literal["pdf", "svg"] = "pdf"
    ) -> None:
        """Write each plot to a new or empty folder, under the name that it has in plots/."""
        from sheaflens.report.plots import plot_files
        from sheaflens.report.sections import sections

        with staged(Path(folder), folder_ok=True) as draft:
            write_files(draft, plot_files(sections(self), format))
