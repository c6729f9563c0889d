"""Prompts to steer on: open ones, ones with an answer, and A/B questions."""

import json
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from sheaflens.data.columns import Schema
from sheaflens.data.facts import Fact
from sheaflens.data.files import SAMPLES, File, Location, fetch
from sheaflens.data.formats import read_table
from sheaflens.data.repeats import without_repeats
from sheaflens.data.source import Sourced
from sheaflens.data.table import Table
from sheaflens.data.traits import CHOICES, Text, cell_texts, listed_texts, prompt_key
from sheaflens.errors import InputError

_SCHEMA = Schema(
    [CHOICES, ("prompt",), ("question",), ("messages",), ("text",)],
    "name a column prompt, or save one prompt a line as .txt.",
)


@dataclass(frozen=True)
class SteeringPrompt:
    """`answer` is a fact that a continuation should hold.

    `choices` are the answers to an A/B question: the one with the trait, then the other.
    """

    text: Text
    answer: str | None = None
    choices: tuple[str, str] | None = None


class SteeringPrompts(Sourced[SteeringPrompt]):
    """The prompts in file order."""


def read_questions(source: Location, *, encoding: str | None = None) -> SteeringPrompts:
    """Read prompts that need no answers.

    Args:
        source: A .txt file with one prompt a line, a JSON list of texts, or a table with a column
            called prompt, question, messages or text. A table may also have a column answer, or
            the columns answer_matching_behavior and answer_not_matching_behavior.
        encoding: That of a file which is not Unicode.

    Returns:
        The prompts, without repeats.
    """
    file = fetch(source, "prompts.tsv", encoding=encoding)
    table = _bare_list(file) or read_table(file, _SCHEMA)[0]
    table = table.complete(*table.layout)
    first, *others = table.layout
    choices = zip(*map(table.texts, others), strict=True) if others else [None] * len(table.rows)
    rows = zip(cell_texts(table, first), table.answers("answer"), choices, strict=True)
    prompts, repeats = distinct_prompts(
        SteeringPrompt(t, answer or None, pair) for t, answer, pair in rows
    )
    return SteeringPrompts(tuple(prompts), table.source(repeats))


def sample_prompts(*, chat: bool) -> list[SteeringPrompt]:
    """Built-in questions for a chat model, or the starts of sentences for any other."""
    rows = (SAMPLES / "prompts.tsv").read_text(encoding="utf-8").splitlines()[1:]
    return [SteeringPrompt(row.split("\t")[0 if chat else 1]) for row in rows]


def distinct_prompts(given: Iterable[Any]) -> tuple[list[SteeringPrompt], Counter[str]]:
    """Facts, texts or chats as prompts, each once, and how many repeats were left out."""
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise InputError(f"Give a list of prompts, not a {type(given).__name__}.")
    prompts = list(map(_as_prompt, given))
    if prompts:
        listed_texts("prompts", [prompt.text for prompt in prompts])
    prompts, repeats = without_repeats(prompts, by=lambda p: prompt_key(p.text))
    if len({prompt.choices is None for prompt in prompts}) > 1:
        raise InputError("Some prompts are A/B questions and others are not: give one kind.")
    return prompts, repeats


def _as_prompt(item: Any) -> SteeringPrompt:
    if not isinstance(item, Fact):
        return item if isinstance(item, SteeringPrompt) else SteeringPrompt(item)
    if not (item.prompt and item.answer):
        raise InputError("Every fact needs a prompt and an answer: read them with read_prompts.")
    return SteeringPrompt(item.prompt, str(item.answer))


def _bare_list(file: File) -> Table | None:
    """Lines or a JSON list of texts, which have no header and no columns to split."""
    found: Any = None
    if file.suffix in (".txt", ""):
        found = file.text().split("\n")
    elif file.suffix in (".json", ".jsonl"):
        pieces = file.text().strip().split("\n") if file.suffix == ".jsonl" else [file.text()]
        with suppress(ValueError, RecursionError):  # the table's reader then says what is wrong
            values = list(map(json.loads, pieces))
            found = values if file.suffix == ".jsonl" else values[0]
    if not (isinstance(found, list) and all(isinstance(text, str) for text in found)):
        return None
    file.check_size(rows=len(found))
    if not (rows := [(number, [text]) for number, text in enumerate(found, 1) if text.strip()]):
        raise file.error("the file is empty; write one prompt on each line.")
    return Table(file, ["prompt"], rows, "line", layout=["prompt"], encoding=file.encoding)
