"""Paraphrase pairs, with or without labels."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from sheaflens.data.files import Location, fetch
from sheaflens.data.formats import read_table
from sheaflens.data.source import Sourced
from sheaflens.data.table import Schema, Table, column_names, filled, key, quote

HUB = {
    "mrpc": ("nyu-mll/glue", "mrpc/train-00000-of-00001.parquet"),
    "paws": ("google-research-datasets/paws", "labeled_final/train-00000-of-00001.parquet"),
    "qqp": ("nyu-mll/glue", "qqp/train-00000-of-00001.parquet"),
}
_USAGE = "--columns A,B[,LABEL]"
_SCHEMA = Schema(
    layouts=[
        ("sentence1", "sentence2"),
        ("sentence_a", "sentence_b"),
        ("text1", "text2"),
        ("text_a", "text_b"),
        ("question1", "question2"),
        ("#1 String", "#2 String"),
        ("text", "paraphrase"),
        ("original", "paraphrase"),
        ("a", "b"),
    ],
    fix=f"name the columns sentence1 and sentence2 in a header, or choose them with {_USAGE}.",
    headerless=True,
)
_LABEL_NAMES = {"label", "quality", "isduplicate", "isparaphrase"}
_LABEL_HINT = re.compile(r"label|score|class|similar|duplicate|gold|judg|verdict|^is(?!o|bn|sue)")
_BOOKKEEPING = re.compile(r"(#\d|q|pair|row)?(id\d?|idx|index)|split|unnamed:0")
_CLASSES = ("paraphrase", "duplicate", "equivalent")
_WORDS = dict.fromkeys(("true", "yes", *_CLASSES), True)
_WORDS |= dict.fromkeys(("false", "no", *(f"not{word}" for word in _CLASSES)), False)


@dataclass(frozen=True)
class Pairs(Sourced[tuple[str, str]]):
    """The paraphrases in file order. Pairs labelled as not paraphrases are in `negatives`."""

    negatives: tuple[tuple[str, str], ...] = field(default=(), repr=False)


def read_pairs(source: Location = None, *, columns: Sequence[str] | None = None) -> Pairs:
    """Read a file, "mrpc", "paws" or "qqp", or with None the built-in sample.

    `columns` names the two text columns and, optionally, the label column. A label column of
    "none" takes every row as a paraphrase.
    """
    names = [] if columns is None else column_names(columns, _USAGE, most=3)
    schema = _SCHEMA
    if names:
        wanted = names[:2] + [name for name in names[2:] if key(name) != "none"]
        schema = Schema([wanted], f"correct the names in {_USAGE}.")
    table, (first, second, *label) = read_table(fetch(source, "pairs.tsv", HUB), schema)
    pairs = zip(table.texts(first, required=True), table.texts(second, required=True), strict=True)
    if len(names) < 3:
        label = _label_column(table, first, second)
    labels = _labels(table, label[0]) if label else [True] * len(table.rows)

    groups: dict[bool, list[tuple[str, str]]] = {True: [], False: []}
    for pair, positive in zip(pairs, labels, strict=True):
        groups[positive].append(pair)
    if not groups[True]:
        raise table.file.error(f"{label[0]} marks no row as a paraphrase; mark them with 1.")
    left_out = Counter({"labelled as not paraphrases": len(groups[False])})
    return Pairs(tuple(groups[True]), table.source(left_out), tuple(groups[False]))


def _label_column(table: Table, first: str, second: str) -> list[str]:
    """The label column, if any. Missing one would pass non-paraphrases off as paraphrases."""
    others = [name for name in table.names if key(name) not in (key(first), key(second))]
    known = [name for name in others if key(name) in _LABEL_NAMES]
    if len(known) == 1:
        return known
    for name in known or others:
        if known or _looks_like_label(table, name):
            raise table.file.error(
                f"the column {quote(name)} may be the label; use it with --columns "
                f"'{first},{second},{name}', or keep every row with '{first},{second},none'."
            )
    return []


def _looks_like_label(table: Table, name: str) -> bool:
    if _BOOKKEEPING.fullmatch(key(name)):
        return False
    values = Counter(str(cell).strip() for cell in table.values(name) if filled(cell))
    labels = sum(count for value, count in values.items() if _label(value) is not None)
    two_classes = len(values) == 2 and values.total() > 3
    return bool(values) and (
        bool(_LABEL_HINT.search(key(name))) or two_classes or labels > 0.7 * values.total()
    )


def _labels(table: Table, name: str) -> list[bool]:
    texts = table.texts(name, required=True)
    meanings = {text: _label(text) for text in dict.fromkeys(texts)}
    for text, meaning in meanings.items():
        if meaning is None:
            problem = f"{name} is {quote(text)}; write 1 for a paraphrase and 0 for any other pair."
            raise table.error(texts.index(text), problem)
    return [bool(meanings[text]) for text in texts]


def _label(text: str) -> bool | None:
    try:
        return {0.0: False, 1.0: True}.get(float(text))
    except ValueError:
        return _WORDS.get(key(text))
