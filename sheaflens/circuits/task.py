"""A task: prompts with labels and named positions and, optionally, answers and a symmetry."""

import math
import random
import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sheaflens.circuits.documents import Named, open_file
from sheaflens.data.documents import read_toml, texts, with_keys
from sheaflens.data.files import File
from sheaflens.data.formats import read_table
from sheaflens.data.source import Source
from sheaflens.data.table import Renames, Schema, Table, column_renames, key, quote
from sheaflens.errors import InputError

FEWEST_PROMPTS = 40
MOST_PROMPTS = 1000
FEWEST_IN_CLASS = 10
MOST_NUMERIC_CLASSES = 10  # numeric labels with more values than this are a quantity
MOST_CONDITIONS = 10
FEWEST_SYMMETRY = 4
MOST_SYMMETRY = 100
COLUMNS = ("prompt", "label", "answer", "wrong", "condition")

_MARK = re.compile(r"\[\[\s*(\w+)\s*:\s*([^\[\]]*[^\[\]\s])\s*\]\]")
_BROKEN_MARK = re.compile(r"\[\[\s*\w+\s*:")
_FLAG = "--task-columns"
_SCHEMA = Schema(
    [COLUMNS[:2]], f"name the columns prompt and label in a header or with {_FLAG} NAME=COLUMN."
)


@dataclass(frozen=True)
class Prompt:
    """`marks` gives the last character of each named span. Any of `answers` is right."""

    text: str
    label: str
    marks: Mapping[str, int] = field(default_factory=dict)
    answers: tuple[str, ...] = ()
    wrong: tuple[str, ...] = ()
    condition: str = ""

    @classmethod
    def marked(cls, text: str, label: str, **rest: Any) -> "Prompt":
        """From a text that names its positions, as in "Then [[S1:John]] left"."""
        first, *pieces = _MARK.split(text)
        plain, marks = first, {}
        for name, span, after in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
            if name in marks or name == "end":
                why = "is always the last token" if name == "end" else "is marked twice"
                raise InputError(f"the position {name} {why}; rename the mark.")
            marks[name] = len(plain + span) - 1
            plain += span + after
        if broken := _BROKEN_MARK.search(plain):
            raise InputError(f"the mark at {quote(broken[0])} is not whole; write [[NAME:text]].")
        return cls(plain, label, marks, **rest)


@dataclass(frozen=True)
class Task:
    """`symmetry` lists words that may be permuted. `separator` goes before them and answers."""

    name: str
    prompts: tuple[Prompt, ...] = field(repr=False)
    symmetry: tuple[str, ...] = ()
    separator: str = " "
    source: Source | None = None

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise InputError(f"{self.name}: {problem}")

    @property
    def numbers(self) -> list[float] | None:
        """The labels, if they are a quantity and not classes."""
        values = [_number(prompt.label) for prompt in self.prompts]
        numbers = [value for value in values if value is not None]
        return numbers if len(set(numbers)) > MOST_NUMERIC_CLASSES and numbers == values else None

    @property
    def classes(self) -> list[str]:
        """Each prompt's class. A quantity is cut at its median."""
        if (numbers := self.numbers) is None:
            return [prompt.label for prompt in self.prompts]
        cut = statistics.median_low(numbers)
        return [f"{'≤' if number <= cut else '>'} {cut:g}" for number in numbers]

    def split(self, seed: int, count: int | None = None) -> "Task":
        """`count` of the prompts, in an order that gives both halves half of every class."""
        n = len(self.prompts)
        if not FEWEST_PROMPTS <= (size := n if count is None else count) <= min(n, MOST_PROMPTS):
            raise InputError(
                f"Cannot run on {size:,} of the {n:,} prompts of {self.name}: set n_prompts "
                f"(--prompts) from {FEWEST_PROMPTS} to {min(n, MOST_PROMPTS):,}."
            )
        drawn = replace(self, prompts=tuple(random.Random(seed).sample(self.prompts, size)))
        pairs = sorted(zip(drawn.classes, drawn.prompts, strict=True), key=lambda pair: pair[0])
        halves = [[prompt for _, prompt in pairs[start::2]] for start in (0, 1)]
        for half in halves:
            random.Random(seed).shuffle(half)
        return replace(self, prompts=(*halves[0], *halves[1]))

    def _problem(self) -> str | None:
        n = len(self.prompts)
        if len({prompt.text for prompt in self.prompts}) < n:
            return "a prompt is repeated, so it could be both fitted and scored; keep one copy."
        if n < FEWEST_PROMPTS:
            return (
                f"{n} distinct prompts are too few; give {FEWEST_PROMPTS} or more, and ideally 400."
            )
        if len(classes := Counter(self.classes)) < 2:
            return f"every label is {quote(self.classes[0])}; give prompts of two or more classes."
        words = [label for label in classes if _number(label) is None]
        digits = sum(any(map(str.isdigit, label)) for label in classes)
        if words and digits > MOST_NUMERIC_CLASSES and min(classes.values()) < FEWEST_IN_CLASS:
            return f"the label {quote(words[0])} is not a number; write each like 1234.5."
        conditions = Counter(prompt.condition for prompt in self.prompts)
        for kind, counts in (("label", classes), ("condition", conditions)):
            name, count = counts.most_common()[-1]
            if count < FEWEST_IN_CLASS:
                return (
                    f"the {kind} {quote(name)} has only {count} of the prompts; check its "
                    f"spelling, or give each {kind} {FEWEST_IN_CLASS} or more."
                )
        if len(conditions) > MOST_CONDITIONS:
            return (
                f"{len(conditions)} conditions are over the limit of {MOST_CONDITIONS}; merge some."
            )
        size = len(self.symmetry)
        if size and not FEWEST_SYMMETRY <= size == len({*self.symmetry} - {""}) <= MOST_SYMMETRY:
            return f"symmetry must list {FEWEST_SYMMETRY} to {MOST_SYMMETRY} words, each once."
        return None


def read_task(source: Named, *, columns: Renames = None) -> Task:
    """Read a table of prompts, or a TOML file that holds or names one and may add a symmetry.

    `columns` gives the table's own names, as in `{"prompt": "sentence"}`.
    """
    file, renames = open_file(source), column_renames(columns, COLUMNS, _FLAG)
    if file.suffix != ".toml":
        return _from_table(read_table(file, _SCHEMA, renames)[0])
    document = with_keys(read_toml(file), ("prompts", "symmetry", "separator"), file.name)
    prompts, separator = document.get("prompts"), document.get("separator", " ")
    if not isinstance(separator, str):
        raise file.error('separator must be a text, such as " " or "".')
    if isinstance(prompts, str):
        table = read_table(open_file(Path(source).parent / prompts), _SCHEMA, renames)[0]
    elif renames:
        raise file.error(f"its prompts are not in a table with columns; leave out {_FLAG}.")
    else:
        table = _inline(file, prompts)
    symmetry = texts(document.get("symmetry", []), f"{file.name}: symmetry")
    return _from_table(table, tuple(symmetry), separator)


def _number(label: str) -> float | None:
    try:
        return value if math.isfinite(value := float(label)) else None
    except ValueError:
        return None


def _inline(file: File, prompts: Any) -> Table:
    if not isinstance(prompts, list):
        raise file.error('there are no prompts; add prompts = "FILE", or [[prompts]] tables.')
    rows = [
        (number, list(map(with_keys(row, COLUMNS, f"{file.name}, prompt {number}").get, COLUMNS)))
        for number, row in enumerate(prompts, 1)
    ]
    return Table(file, COLUMNS, rows, "prompt")


def _from_table(table: Table, symmetry: tuple[str, ...] = (), separator: str = " ") -> Task:
    columns = table.texts("prompt", required=True), table.categories("label", required=True)
    if columns[0] and key(columns[0][-1]) in ("total", "grandtotal", "sum"):
        raise table.error(-1, f"this looks like a spreadsheet's total; delete the {table.unit}.")
    answers, wrong = _choices(table, "answer"), _choices(table, "wrong")
    conditions = table.categories("condition", required=any(table.texts("condition")))
    if any(wrong) and not any(answers):
        raise table.file.error("there is a wrong column but no answer column; add it.")
    prompts: dict[str, Prompt] = {}
    numbers: dict[str, int] = {}
    for row, (text, label) in enumerate(zip(*columns, strict=True)):
        rest = {"answers": answers[row], "wrong": wrong[row], "condition": conditions[row]}
        try:
            prompt = Prompt.marked(text, label, **rest)
        except InputError as error:
            raise table.error(row, str(error)) from None
        if (first := prompts.setdefault(prompt.text, prompt)) != prompt:
            earlier = f"{quote(text)} is also the prompt of {table.unit} {numbers[prompt.text]}"
            if first.label != label:
                raise table.error(row, f"{earlier}, labelled {quote(first.label)}; keep one.")
            raise table.error(
                row,
                f"{earlier}, with other marks, answers or condition; keep one row for each prompt, "
                "and join its answers as in was|is.",
            )
        numbers.setdefault(prompt.text, table.rows[row][0])
    source = table.source(Counter({"repeating a prompt": len(table.rows) - len(prompts)}))
    return Task(table.file.name, tuple(prompts.values()), symmetry, separator, source)


def _choices(table: Table, name: str) -> list[tuple[str, ...]]:
    """A column of lists, or of texts with | between the choices. It is full or wholly empty."""

    def split(row: int, value: Any) -> tuple[str, ...]:
        items: Sequence[Any] = value if isinstance(value, list) else [value]
        joined = "|".join(table.text(item, row, name, required=False) for item in items)
        return tuple(filter(None, map(str.strip, joined.split("|"))))

    cells = [split(row, value) for row, value in enumerate(table.values(name))]
    if any(cells) and not all(cells):
        raise table.error(cells.index(()), f"{name} is empty; fill it in on every {table.unit}.")
    return cells
