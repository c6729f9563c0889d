"""Read a task from a table, a TOML file or rows in Python."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from sheaflens.circuits.documents import Named, open_file
from sheaflens.circuits.task import columns as cells
from sheaflens.circuits.task.columns import COLUMNS, FLAG, SCHEMA
from sheaflens.circuits.task.prompt import Prompt
from sheaflens.circuits.task.whole import Task
from sheaflens.data.cells import quote
from sheaflens.data.columns import Renames, column_renames
from sheaflens.data.documents import read_toml, texts, with_keys
from sheaflens.data.files import File
from sheaflens.data.formats import read_table
from sheaflens.data.table import Table
from sheaflens.errors import InputError, check_kind

_YEARS = re.compile(r"\b(\d\d)(\d\d)\b\D+\1$")
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3000-\u9fff\uff00-\uffef]$")


def read_task(
    source: Named | Iterable[Mapping[str, Any]],
    *,
    columns: Renames = None,
    chat: bool = False,
    separator: str | None = None,
    encoding: str | None = None,
) -> Task:
    """Read a task.

    Args:
        source: a table in any input format, a TOML file that holds or names one, or a list of
            dictionaries. Each row has a `prompt`, and may have a `corrupt` twin, `answer` and
            `wrong` (or `answer_id` and `wrong_id`), a `label`, a `group` and a `condition`.
        columns: the table's own names, as in `{"prompt": "sentence"}` or "prompt=sentence".
        chat: whether each text is a user's turn in the model's chat template. A prompt that is a
            list of turns is always a chat.
        separator: what stands between a prompt and its answer. By default it is a space, or
            nothing in a script that has no spaces.
        encoding: that of a file which is not Unicode, such as "cp1250".

    Returns:
        The task. Its `source` counts the rows that were read and left out.

    Example:
        task = sl.read_task("pairs.csv", columns="prompt=base,corrupt=source")
    """
    renames, symmetry = column_renames(columns, COLUMNS, FLAG), list[str]()
    if not isinstance(source, str | os.PathLike):
        table = read_table(_as_file(source), SCHEMA, renames)[0]
    elif (file := open_file(source, encoding)).suffix != ".toml":
        table = read_table(file, SCHEMA, renames)[0]
    else:
        known = ("prompts", "symmetry", "separator", "chat")
        document = with_keys(read_toml(file), known, file.name)
        separator = document.get("separator") if separator is None else separator
        chat = chat or document.get("chat", False)
        if not isinstance(separator, str | None) or not isinstance(chat, bool):
            raise file.error('separator must be a text, such as " " or "", and chat true or false.')
        symmetry = texts(document.get("symmetry", []), f"{file.name}: symmetry")
        if isinstance(prompts := document.get("prompts"), str):
            table = read_table(open_file(Path(source).parent / prompts, encoding), SCHEMA, renames)[
                0
            ]
        elif renames:
            raise file.error(f"its prompts are not in a table with columns; leave out {FLAG}.")
        else:
            table = _inline(file, prompts)
    task = replace(_from_table(cells.with_spellings(table), chat), symmetry=tuple(symmetry))
    if all(_UNSPACED.search(prompt.text[-1]) for prompt in task.prompts):
        task = replace(task, separator="")
    task = _greater_than(task)
    return task if separator is None else replace(task, separator=separator)


def _as_file(rows: Any) -> File:
    """Rows in Python are read as JSON, so that they pass the checks that a file does."""
    rows = rows.to_dict("records") if hasattr(rows, "to_dict") and hasattr(rows, "iloc") else rows
    check_kind("The task", rows, Iterable, "a file, or a list of dictionaries")

    def plain(value: Any) -> Any:
        check_kind("A task's cell", getattr(value, "tolist", value), type(len), "a text or a list")
        return value.tolist()

    listed = rows if isinstance(rows, Mapping) else list(rows)
    return File("the task", ".json", json.dumps(listed, default=plain).encode())


def _inline(file: File, prompts: Any) -> Table:
    if not isinstance(prompts, list):
        raise file.error('there are no prompts; add prompts = "FILE", or [[prompts]] tables.')
    rows = [
        (number, list(map(with_keys(row, COLUMNS, f"{file.name}, prompt {number}").get, COLUMNS)))
        for number, row in enumerate(prompts, 1)
    ]
    return Table(file, COLUMNS, rows, "prompt")


def _from_table(table: Table, chat: bool) -> Task:
    table = cells.complete(table)
    written = cells.prompts(table, "prompt", chat)
    fields: dict[str, list[Any]] = {
        **{name: table.categories(name) for name in ("label", "condition", "group")},
        "corrupt": cells.prompts(table, "corrupt", chat),
        "answers": cells.choices(table, "answer"),
        "wrong": cells.choices(table, "wrong"),
    }
    if any(fields["wrong"]) and not any(fields["answers"]):
        raise table.file.error("there is a wrong column but no answer column; add it.")
    kept: dict[Any, Prompt] = {}
    firsts: dict[str, tuple[int, Prompt]] = {}
    causes: list[str | None] = [None] * len(written)
    for row, text in enumerate(written):
        try:
            prompt = Prompt.marked(text, **{name: column[row] for name, column in fields.items()})
        except InputError as error:
            raise table.error(row, str(error)) from None
        line, first = firsts.setdefault(prompt.text, (table.rows[row][0], prompt))
        earlier = f"{quote(prompt.text)} is also the prompt of {table.unit} {line}"
        if first.label != prompt.label:
            raise table.error(row, f"{earlier}, labelled {quote(first.label)}; keep one.")
        if (first.marks, first.condition) != (prompt.marks, prompt.condition):
            raise table.error(row, f"{earlier}, with other marks or another condition; keep one.")
        if prompt.corrupt and prompt.corrupt.text == prompt.text:
            causes[row] = "whose twin is the prompt itself"
        elif prompt.wrong and set(prompt.answers) == set(prompt.wrong):
            causes[row] = "whose right and wrong answers are the same"
        elif kept.setdefault(prompt.identity, prompt) is not prompt:
            causes[row] = "repeating a prompt"
    if causes and not kept:
        raise table.file.error(f"it has only rows {causes[0]}; check its columns.")
    source = table.without(causes).source(columns=COLUMNS)
    return Task(table.file.name, tuple(kept.values()), source=source)


def _greater_than(task: Task) -> Task:
    """EAP-IG's file has no answers: the label is the year that an answer must exceed."""
    found = [_YEARS.search(prompt.text[-200:]) for prompt in task.prompts]
    years = [int(match[2]) for match in found if match]
    if task.has_answers or [p.label.lstrip("0") for p in task.prompts] != list(map(str, years)):
        return task
    endings = tuple(f"{year:02}" for year in range(100))
    prompts = [
        replace(prompt, answers=endings[year + 1 :], wrong=endings[: year + 1])
        for prompt, year in zip(task.prompts, years, strict=True)
    ]
    note = f"{task.name} is the greater-than task: any later year, up to 99, counts as right."
    if max(years) == 99:
        raise task.error("no year is later than 99; remove the rows that have that label.")
    return replace(
        task, prompts=tuple(prompts), separator="", metric="probability_difference", notes=(note,)
    )
