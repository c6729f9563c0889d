"""Collect a study's figures, notes and provenance as it runs."""

from collections.abc import Sequence
from typing import Any

from frontend_torch import Continuation, Model
from sheaflens.measures.assembly import assemble, used
from sheaflens.results.answer import Answer
from sheaflens.results.figure import Figure
from sheaflens.results.part import Part
from sheaflens.results.result import Result


class Figures:
    """What a measurement writes to. It needs no model."""

    def __init__(self) -> None:
        self.summary: dict[str, Figure] = {}
        self.details: dict[str, Any] = {}
        self.notes: list[str] = []
        self.answers: dict[str, Answer] = {}
        self.settings: dict[str, Any] = {}
        self.artifacts: dict[str, Any] = {}
        self._data: dict[str, Any] = {}

    def take(self, part: Part) -> None:
        self.summary.update(part.figures)
        self.answers.update(part.answers)
        self.details.update(part.details)
        self.notes += part.notes
        self.settings.update(part.settings)
        self.artifacts.update(part.artifacts)
        self._data.update(part.data)

    def add(self, name: str, number: Any, null: float | None = None) -> None:
        """Add a number or a `core_jax.Interval` to the summary."""
        self.summary[name] = Figure.of(number, null)


class Findings(Figures):
    def __init__(self, study: str, model: Model, **settings: Any) -> None:
        super().__init__()
        self.study = study
        self.model = model
        self.settings = settings
        self.artifacts: dict[str, Any] = {}
        self._data: dict[str, Any] = {}

    def used(self, role: str, data: Any) -> None:
        """Record the hash of an input: a file's bytes, or the texts themselves."""
        self.take(used(role, data))

    def keep_continuations(
        self, prompts: Sequence[str], names: Sequence[str], rows: Sequence[Sequence[Continuation]]
    ) -> None:
        texts = {name: [c.text for c in row] for name, row in zip(names, rows, strict=True)}
        self.details["continuations"] = {"prompts": list(prompts), "texts": texts}

    def result(self) -> Result:
        own = Part(
            self.summary,
            self.answers,
            self.details,
            self.notes,
            self.settings,
            self._data,
            self.artifacts,
        )
        return assemble(self.study, self.model, own)
