"""What every study returns. The terminal table and the page are drawn from it alone."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from difflib import get_close_matches
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from sheaflens.errors import InputError
from sheaflens.outputs import check_version, staged, write_files

if TYPE_CHECKING:
    import pyarrow

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Figure:
    """A value, its 95% interval and what chance gives. Each is None where there is none."""

    value: float | None
    low: float | None = None
    high: float | None = None
    null: float | None = None

    @classmethod
    def of(cls, number: Any, null: float | None = None) -> Figure:
        """From a number or a `core_jax.Interval`."""
        parts = [getattr(number, name, None) for name in ("estimate", "low", "high")]
        value, low, high = parts if parts[0] is not None else (number, None, None)
        return cls(*(None if v is None else plain(float(v)) for v in (value, low, high, null)))


@dataclass(frozen=True)
class Result:
    """`summary` holds the named figures, and `details` the data behind the plots.

    `artifacts` maps file names to the decompositions and vectors that `save` writes beside them.
    """

    study: str
    settings: Mapping[str, Any]
    provenance: Mapping[str, Any]
    summary: Mapping[str, Figure]
    details: Mapping[str, Any]
    notes: tuple[str, ...] = ()
    artifacts: Mapping[str, Any] = field(default_factory=dict, compare=False)

    def __getitem__(self, name: str) -> Figure:
        if name not in self.summary:
            near = ", ".join(get_close_matches(str(name), self.summary)) or "the names in .summary"
            raise KeyError(f"No figure is named {name}: try {near}.")
        return self.summary[name]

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
        try:
            fields = json.loads(path.read_text(encoding="utf-8"))
            check_version(path, fields.pop("format_version"), FORMAT_VERSION)
            summary = {name: Figure(**figure) for name, figure in fields["summary"].items()}
            return cls(**{**fields, "summary": summary, "notes": tuple(fields["notes"])})
        except (json.JSONDecodeError, UnicodeError, AttributeError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged or is not a result ({error}): copy or save it again."
            ) from error

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write result.json, report.html, plots/ and the artifacts to a new or empty folder."""
        from sheaflens.report.page import report_files
        from sheaflens.storage import save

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


def plain(value: Any) -> Any:
    """Strict JSON: arrays become lists, and inf and NaN become None."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
