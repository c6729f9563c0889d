"""A trait to steer toward: texts, replies or chats that have it, and others that do not."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from sheaflens.data.columns import Columns, Schema, column_names
from sheaflens.data.files import SAMPLES, Location, fetch
from sheaflens.data.formats import any_table, read_table
from sheaflens.data.repeats import text_key, without_repeats
from sheaflens.data.source import Source
from sheaflens.data.styles import Styles, read_styles
from sheaflens.data.table import Table
from sheaflens.errors import InputError

Text: TypeAlias = str | Sequence[Mapping[str, str]]

CHOICES = ("question", "answer_matching_behavior", "answer_not_matching_behavior")
_USAGE = "--style-columns TARGET,SOURCE"
_SIDES = [("target", "source"), ("chosen", "rejected"), ("casual", "formal"), CHOICES[1:]]


class Exchange(NamedTuple):
    """A plain text has no prompt, and a reply that the model is to write is None."""

    prompt: Text | None
    reply: str | None

    @classmethod
    def of(cls, text: Text) -> Exchange:
        if isinstance(text, str):
            return cls(None, text)
        replied = len(text) > 1 and text[-1]["role"] == "assistant"
        return cls(text[:-1], text[-1]["content"]) if replied else cls(text, None)

    @property
    def question(self) -> Text | None:
        """The prompt without its system message."""
        if self.prompt is None or isinstance(self.prompt, str):
            return self.prompt
        return [turn for turn in self.prompt if turn["role"] != "system"] or self.prompt


@dataclass(frozen=True)
class Trait:
    """What has the trait, and what lacks it. Make one with `read_trait` or `Trait.between`.

    If `paired`, the items at one index belong together. With `choices` they are two answers to an
    A/B question, and only the tokens that tell them apart count. `instruction` is the target's
    system prompt.
    """

    target: tuple[Exchange, ...] = field(repr=False)
    source_texts: tuple[Exchange, ...] = field(repr=False)
    paired: bool
    target_name: str = "target"
    source_name: str = "source"
    choices: bool = False
    instruction: str | None = None
    source: Source | None = None

    @classmethod
    def between(
        cls,
        target: Iterable[Text] | str | None,
        source: Iterable[Text] | str | None,
        questions: Iterable[Text] | None = None,
    ) -> Trait:
        """The trait that tells `target` from `source`.

        Args:
            target: Texts or chats that have the trait. With `questions`, a reply to each of them,
                or one system prompt under which the model replies.
            source: The same, without the trait. An empty system prompt stands for none.
            questions: What both sides are asked.

        Example:
            >>> Trait.between("You are cheerful.", "You are gloomy.", ["How was your day?"])
        """
        asked = None if questions is None else listed_texts("questions", questions)
        one, other = _side("target", target, asked), _side("source", source, asked)
        instruction = target if isinstance(target, str) and target.strip() else None
        return cls(one, other, len(one) == len(other), instruction=instruction)

    @classmethod
    def of(cls, styles: Styles | Trait) -> Trait:
        if isinstance(styles, Trait):
            return styles
        if not isinstance(styles, Styles):
            kind = type(styles).__name__
            raise InputError(f"styles cannot be a {kind}: give Trait.between(target, source).")
        known = ("paired", "target_name", "source_name", "source")
        sides = cls.between(styles.target, styles.source_texts)
        return replace(sides, **{name: getattr(styles, name) for name in known})

    @property
    def sides(self) -> tuple[tuple[Exchange, ...], tuple[Exchange, ...]]:
        return self.target, self.source_texts

    @property
    def toward(self) -> str:
        """The target, as a part of a sentence."""
        named = "the matching answers" if self.choices else f"“{self.target_name}”"
        return "the target" if self.target_name == "target" else named

    def distinct(self) -> tuple[Trait, Counter[str]]:
        """The trait without its repeats, and how many were left out for each cause."""
        if self.paired:
            pairs = zip(*self.sides, strict=True)
            kept, counts = without_repeats(pairs, by=lambda pair: list(map(_key, pair)))
            one, other = ([pair[side] for pair in kept] for side in (0, 1))
        else:
            (one, counts), (other, more) = (without_repeats(s, by=_key) for s in self.sides)
            counts += more
        return self._with(one, other), counts

    def without(self, questions: Collection[str]) -> Trait:
        """The trait without the replies to these questions, given by their `prompt_key`."""
        flags = [[prompt_key(one.question or "") not in questions for one in s] for s in self.sides]
        if self.paired:
            flags = [list(map(all, zip(*flags, strict=True)))] * 2
        one, other = (
            [item for item, kept in zip(side, keep, strict=True) if kept]
            for side, keep in zip(self.sides, flags, strict=True)
        )
        return self._with(one, other)

    def _with(self, one: Sequence[Exchange], other: Sequence[Exchange]) -> Trait:
        if not (one and other):
            raise InputError(
                "No target and source texts are left: give more, and ones that differ."
            )
        return replace(self, target=tuple(one), source_texts=tuple(other))


def read_trait(
    source: Location = None, *, columns: Columns = None, encoding: str | None = None
) -> Trait:
    """Read a trait: styles as `read_styles` does, replies to questions, chats or A/B questions.

    Args:
        source: A path, "cheerful" for a built-in trait, or None for the built-in casual style.
        columns: The target's column and the source's, by name or by position from 1.
        encoding: That of a file which is not Unicode.

    Returns:
        The trait. With a column called question or prompt, the texts are replies to it.

    Example:
        >>> read_trait("sycophancy.json")  # question, answer_matching_behavior, answer_not_...
    """
    if str(source) == "cheerful" and not Path("cheerful").is_file():
        source, columns = SAMPLES / "cheerful.tsv", columns or ("cheerful", "plain")
    layouts = _SIDES if columns is None else [column_names(columns, _USAGE, most=2)]
    schema = Schema(layouts, f"name the columns target and source, or choose them with {_USAGE}.")
    # A pipe can be read only once.
    if source is not None and not Path(source).is_fifo():
        file = fetch(source, encoding=encoding)
        table = any_table(file, schema)
        sides = next(iter(schema.matches(table.names)), ())
        asked = [
            n
            for n in ("question", "prompt")
            if table.find(n) not in (None, *map(table.find, sides))
        ]
        if sides and (asked or any(map(is_chat, table.values(sides[0])))):
            return _exchanges(read_table(file, schema)[0], asked[:1])
    return Trait.of(read_styles(source, columns=columns, encoding=encoding))


def is_chat(value: object) -> bool:
    """Whether this is a list of messages that each have a role and content."""
    if not isinstance(value, list | tuple) or not value:
        return False
    keys = ("role", "content")
    return all(
        isinstance(m, Mapping) and all(isinstance(m.get(k), str) for k in keys) for m in value
    )


def cell_texts(table: Table, name: str) -> list[Text]:
    """A column whose cells are texts or chats."""
    cells = enumerate(table.values(name))
    return [cell if is_chat(cell) else table.text(cell, row, name) for row, cell in cells]


def prompt_key(text: Text) -> str:
    """What is compared of a prompt: its words, whether or not they are in a chat."""
    return text_key(text if isinstance(text, str) else "\n".join(m["content"] for m in text))


def listed_texts(name: str, texts: Any) -> list[Text]:
    """Any collection of texts or chats, as a list."""
    if isinstance(texts, str | Mapping) or not isinstance(texts, Iterable) or is_chat(texts):
        kind = "single chat" if is_chat(texts) else type(texts).__name__
        fix = "a list of texts, such as styles.source_texts, or a system prompt with questions="
        raise InputError(f"{name} cannot be a {kind}: give {fix}.")
    found = list(texts)
    for number, text in enumerate(found, 1):
        if not (text.strip() if isinstance(text, str) else is_chat(text)):
            raise InputError(
                f"Item {number} of {name} is {text!r:.60}: give plain text, or a list of messages "
                "that each have a role and content."
            )
    if not found:
        raise InputError(f"{name} is empty: give at least one text.")
    return found


def instructed(instruction: str, question: Text) -> Text:
    """The question as a chat under a system prompt, which replaces its own."""
    turns = [{"role": "user", "content": question}] if isinstance(question, str) else question
    system = [{"role": "system", "content": instruction}] if instruction.strip() else []
    return [*system, *(turn for turn in turns if not (system and turn["role"] == "system"))]


def _side(name: str, given: Any, questions: list[Text] | None) -> tuple[Exchange, ...]:
    if questions is None:
        return tuple(map(Exchange.of, listed_texts(name, given)))
    if isinstance(given, str):
        return tuple(Exchange(instructed(given, question), None) for question in questions)
    replies = [reply for reply in listed_texts(name, given) if isinstance(reply, str)]
    if len(replies) != len(questions):
        raise InputError(
            f"{name} has {len(replies)} replies for {len(questions)} questions: give one text for "
            "each, or one system prompt."
        )
    return tuple(map(Exchange, questions, replies))


def _exchanges(table: Table, asked: list[str]) -> Trait:
    table = table.complete(*asked, *table.layout)
    one, other = (cell_texts(table, name) for name in table.layout)
    chats = any(map(is_chat, (*one, *other)))
    trait = Trait.between(one, other, cell_texts(table, asked[0]) if asked and not chats else None)
    choices = tuple(table.layout) == CHOICES[1:]
    names = ("not matching", "matching") if choices else map(table.name, table.layout[::-1])
    source_name, target_name = names
    trait, repeats = trait.distinct()
    source = table.source(repeats, [*asked, *table.layout])
    return replace(
        trait, target_name=target_name, source_name=source_name, choices=choices, source=source
    )


def _key(exchange: Exchange) -> str:
    return json.dumps([prompt_key(exchange.prompt or ""), text_key(exchange.reply or "")])
