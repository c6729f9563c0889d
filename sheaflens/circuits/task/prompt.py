"""One row of a task, and the marks that name places in its text."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from sheaflens.data.cells import quote
from sheaflens.errors import InputError

Chat = Sequence[Mapping[str, str]]  # turns, each with a "role" and a "content"
Choice = str | int  # a text, or a token's id

RESERVED = {"end": "is always the last token", "all": "always means every token"}

_MARK = re.compile(r"\[\[\s*(\w+)\s*:\s*([^\[\]]*[^\[\]\s])\s*\]\]")
_BROKEN_MARK = re.compile(r"\[\[\s*\w+\s*:")


@dataclass(frozen=True)
class Prompt:
    """A text, and what is known about it. `Prompt.marked` makes one from a text with marks.

    `marks` gives the last character of each named span. Any of `answers` is right. `corrupt` is the
    twin: a like text that should change the answer. `group` names the template. For a chat, `text`
    is the turns with a line feed between them, and `turns` has the role and the length of each.
    """

    text: str
    label: str = ""
    marks: Mapping[str, int] = field(default_factory=dict)
    answers: tuple[Choice, ...] = ()
    wrong: tuple[Choice, ...] = ()
    condition: str = ""
    corrupt: Prompt | None = None
    group: str = ""
    turns: tuple[tuple[str, int], ...] = ()

    @classmethod
    def marked(
        cls, text: str | Chat, label: str = "", *, corrupt: str | Chat | None = None, **rest: Any
    ) -> Prompt:
        """From a text or a chat that names its positions, as in "Then [[S1:John]] left".

        `corrupt` is the twin, written in the same way. The other arguments are the fields.
        """
        marks: dict[str, int] = {}
        contents: list[str] = []
        for content in [text] if isinstance(text, str) else [turn["content"] for turn in text]:
            contents.append(_unmark(content, marks, sum(map(len, contents)) + len(contents)))
        if not isinstance(text, str):
            roles = [turn["role"] for turn in text]
            rest["turns"] = tuple(zip(roles, map(len, contents), strict=True))
        twin = cls.marked(corrupt) if corrupt else None
        return cls("\n".join(contents), label, marks, corrupt=twin, **rest)

    @property
    def chat(self) -> list[dict[str, str]]:
        """The turns as a chat template takes them. A plain text has none."""
        turns, start = [], 0
        for role, length in self.turns:
            turns.append({"role": role, "content": self.text[start : start + length]})
            start += length + 1
        return turns

    @property
    def texts(self) -> tuple[str, ...]:
        """Its text, and its twin's if it has one."""
        return (self.text, self.corrupt.text) if self.corrupt else (self.text,)

    @property
    def identity(self) -> tuple[Any, ...]:
        """Rows that agree in this ask the model the same question, so they count once."""
        return self.texts, self.turns, frozenset(self.answers), frozenset(self.wrong)


def _unmark(text: str, marks: dict[str, int], start: int) -> str:
    """The text without its marks, which are added to `marks`, counting from `start`."""
    plain, *pieces = _MARK.split(text)
    for name, span, after in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        if name in marks or name in RESERVED:
            why = RESERVED.get(name, "is marked twice")
            raise InputError(f"the position {name} {why}; rename the mark.")
        marks[name] = start + len(plain + span) - 1
        plain += span + after
    if broken := _BROKEN_MARK.search(plain):
        raise InputError(f"the mark at {quote(broken[0])} is not whole; write [[NAME:text]].")
    return plain
