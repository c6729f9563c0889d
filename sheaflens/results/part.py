"""What one measure or one input adds to a Result."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sheaflens.results.answer import Answer
from sheaflens.results.figure import Figure


@dataclass(frozen=True)
class Part:
    """`details` holds typed records by topic, and `data` the provenance of inputs by role."""

    figures: Mapping[str, Figure] = field(default_factory=dict)
    answers: Mapping[str, Answer] = field(default_factory=dict)
    details: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)
    data: Mapping[str, Any] = field(default_factory=dict)
    artifacts: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def join(cls, *parts: Part) -> Part:
        """All of them, in order. Where two use one name, the later stands."""

        def merged(name: str) -> dict[str, Any]:
            return {key: value for part in parts for key, value in getattr(part, name).items()}

        notes = tuple(dict.fromkeys(note for part in parts for note in part.notes))
        names = ("figures", "answers", "details", "settings", "data", "artifacts")
        return cls(notes=notes, **{name: merged(name) for name in names})
