"""A task's columns: what they are called, here and in public files, and how their cells read."""

import json
import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from sheaflens.circuits.task.prompt import Chat, Choice
from sheaflens.data.cells import filled, key, quote
from sheaflens.data.columns import Schema
from sheaflens.data.table import Table

FLAG = "--task-columns"
# After our own name come those of EAP-IG, feature-circuits and BLiMP.
SPELLINGS = {
    "prompt": ("clean", "clean_prefix", "one_prefix_prefix", "two_prefix_prefix_good", "messages"),
    "label": (),
    "answer": ("answers", "clean_answer", "one_prefix_word_good", "two_prefix_word"),
    "wrong": ("patch_answer", "one_prefix_word_bad"),
    "corrupt": ("corrupted", "patch_prefix", "two_prefix_prefix_bad"),
    "answer_id": ("answer_ids", "correct_idx"),
    "wrong_id": ("wrong_ids", "incorrect_idx"),
    "group": (),
    "condition": (),
}
COLUMNS = tuple(SPELLINGS)
SCHEMA = Schema(
    [
        (prompt, other)
        for prompt in ("prompt", *SPELLINGS["prompt"])
        for name in ("label", "answer", "corrupt", "answer_id")
        for other in (name, *SPELLINGS[name])
    ],
    f"name the columns prompt, and label, answer or corrupt, in a header or with {FLAG} "
    "NAME=COLUMN.",
)

_OF_IDS = re.compile(r"(?i:(^|[\W_])(token)?(ids?|idx|idxs|index|indices))$|[a-z](Ids?|IDs?|Idx)$")
_CHAT = re.compile(r'\[\s*\{\s*"(role|content)"')


def with_spellings(table: Table) -> Table:
    """The table with each of our names pointing at the file's column for it."""
    renames, names = dict(table.renames), set(map(key, table.names))
    for side in ("answer", "wrong"):
        if side in renames and _OF_IDS.search(table.name(side)):  # such as answer=correct_idx
            renames[f"{side}_id"] = renames.pop(side)
    for ours, others in SPELLINGS.items():
        if ours not in renames:
            free = names - {key(replace(table, renames=renames).name(name)) for name in renames}
            # A name that the file lacks stands for no column.
            renames[ours] = next((n for n in (ours, *others) if key(n) in free), f"no {ours}")
    return replace(table, renames=renames)


def prompts(table: Table, name: str, chat: bool) -> list[str | Chat]:
    """A column of texts or chats, full or wholly empty. With `chat`, a text is a user's turn."""

    def read(row: int, value: Any) -> str | Chat:
        if isinstance(value, str) and _CHAT.match(value.strip()):
            try:
                value = json.loads(value)
            except (ValueError, RecursionError):
                raise table.error(row, f"the chat in {name} is not valid JSON; mend it.") from None
        if not isinstance(value, list | tuple) or (len(value) == 1 and isinstance(value[0], str)):
            text = table.text(value, row, name, required=False)
            return [{"role": "user", "content": text}] if chat and text else text
        if not value or not all(isinstance(turn, Mapping) for turn in value):
            raise table.error(row, f"{name} is a list; give a text, or turns of role and content.")
        return [{k: table.text(turn.get(k), row, k) for k in ("role", "content")} for turn in value]

    return [read(row, value) for row, value in enumerate(table.values(name))]


def choices(table: Table, name: str) -> list[tuple[Choice, ...]]:
    """The answers of each row: token ids if a column of ids was named, or else texts."""
    texts, ids = _lists(table, name), _lists(table, f"{name}_id")
    if any(texts) or not any(ids):
        # pandas writes a column of whole numbers as 1900.0.
        floats = all(re.fullmatch(r"-?[0-9]+\.0", item) for cell in texts for item in cell)
        return [tuple(item[:-2] for item in cell) if floats else cell for cell in texts]
    for row, cell in enumerate(ids):
        if bad := [item for item in cell if not re.fullmatch(r"[0-9]{1,9}(\.0+)?", item)]:
            raise table.error(row, f"{quote(bad[0])} is not a token id; give a whole number.")
    return [tuple(int(float(item)) for item in cell) for cell in ids]


def _lists(table: Table, name: str) -> list[tuple[str, ...]]:
    """A column of lists, or of texts with | between the choices. It is full or wholly empty."""

    def split(row: int, value: Any) -> tuple[str, ...]:
        if isinstance(value, str) and (listed := re.fullmatch(r"\s*\[(.+)\]\s*", value)):
            items = re.findall(r"""\s*(?:'([^']*)'|"([^"]*)"|([0-9]+))\s*(?:,|$)""", listed[1])
            if len(items) == listed[1].count(",") + 1:  # a list, as pandas writes one in a CSV
                value = ["".join(item) for item in items]
        parts = value if isinstance(value, list | tuple) else [value]
        joined = "|".join(table.text(part, row, name, required=False) for part in parts)
        return tuple(dict.fromkeys(filter(None, map(str.strip, joined.split("|")))))

    cells = [split(row, value) for row, value in enumerate(table.values(name))]
    if any(cells) and not all(cells):
        raise table.error(cells.index(()), f"{name} is empty; fill it in on every {table.unit}.")
    return cells


def complete(table: Table) -> Table:
    """Without the rows that lack something which the others have."""
    return table.complete(
        *(n for n in COLUMNS if n == "prompt" or any(map(filled, table.values(n))))
    )
