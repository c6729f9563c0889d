"""Paraphrase pairs, with or without labels."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real

from sheaflens.data.cells import key, spelled
from sheaflens.data.columns import Columns, column_names
from sheaflens.data.files import Location, fetch
from sheaflens.data.labels import LabelRule, label_column, read_labels
from sheaflens.data.repeats import repeat_causes, text_key
from sheaflens.data.sides import read_sides
from sheaflens.data.source import Sourced
from sheaflens.data.table import Table
from sheaflens.errors import InputError

HUB = {
    "mrpc": ("nyu-mll/glue", "mrpc/train-00000-of-00001.parquet"),
    "paws": ("google-research-datasets/paws", "labeled_final/train-00000-of-00001.parquet"),
    "qqp": ("nyu-mll/glue", "qqp/train-00000-of-00001.parquet"),
}
_USAGE = "--columns A,B[,LABEL]"
_LAYOUTS = [
    *((stem + a, stem + b) for stem in ("sentence", "text", "question") for a, b in ("12", "ab")),
    ("#1 String", "#2 String"),
    ("text", "text_pair"),
    *((original, "paraphrase") for original in ("text", "original", "sentence")),
    ("a", "b"),
]


@dataclass(frozen=True)
class Pairs(Sourced[tuple[str, str]]):
    """The paraphrases in file order. Pairs labelled as not paraphrases are in `negatives`."""

    negatives: tuple[tuple[str, str], ...] = field(default=(), repr=False)


def read_pairs(
    source: Location = None,
    *,
    columns: Columns = None,
    threshold: float | None = None,
    positive: str | int | Iterable[str | int] | None = None,
    encoding: str | None = None,
) -> Pairs:
    """Read pairs of texts that mean the same.

    Args:
        source: A path; "mrpc", "paws" or "qqp"; or None for the built-in sample.
        columns: The two text columns and, optionally, the label column, by name or by position
            from 1. A label column of "none" takes every row as a paraphrase.
        threshold: For graded labels, the least score of a paraphrase.
        positive: For other labels, the value or values that mark a paraphrase.
        encoding: That of a file which is not Unicode, such as "cp1250".

    Returns:
        The paraphrases, each once, with the other pairs in `.negatives` and an account of every
        row in `.source`.

    Example:
        pairs = read_pairs("sts.tsv", columns=["left", "right", "score"], threshold=4)
    """
    names = [] if columns is None else column_names(columns, _USAGE, most=3)
    chosen = names[:2] + [name for name in names[2:] if key(name) != "none"]
    rule = _rule(threshold, positive)
    if rule and chosen != names:
        raise InputError("A label column of none takes no --threshold or --positive: drop one.")
    file = fetch(source, "pairs.tsv", HUB, encoding=encoding)
    table = read_sides(file, _LAYOUTS, chosen, _USAGE, ordered=False)
    table = table.complete(*table.layout)
    label = label_column(table, rule) if len(names) < 3 else next(iter(chosen[2:]), None)
    labels = read_labels(table, label, rule) if label else [True] * len(table.rows)

    pairs = list(zip(*map(table.texts, table.layout), strict=True))
    causes = _causes(pairs, labels)
    kept = [(p, each) for p, each, cause in zip(pairs, labels, causes, strict=True) if not cause]
    paraphrases = tuple(pair for pair, each in kept if each)
    negatives = tuple(pair for pair, each in kept if not each)
    if not paraphrases:
        found = ", ".join(f"{n:,} {cause}" for cause, n in Counter(filter(None, causes)).items())
        raise file.error(f"no paraphrase is left ({found}); give pairs of two different texts.")
    table = _paraphrase_first(table.without(causes), [each for _, each in kept].index(True))
    left_out = Counter({"labelled as not paraphrases": len(negatives)})
    shown = (*table.layout, label) if label else table.layout
    return Pairs(paraphrases, table.source(left_out, shown), negatives)


def _rule(threshold: object, positive: object) -> LabelRule:
    if threshold is None:
        if isinstance(positive, str):
            positive = positive.split(",")
        values = positive if isinstance(positive, Iterable) else [positive]
        return LabelRule(positive=[text for text in map(spelled, values) if text])
    if positive is not None:
        raise InputError("--threshold and --positive both say what a paraphrase is: keep one.")
    if not isinstance(threshold, Real) or not math.isfinite(threshold):
        raise InputError(f"--threshold must be a number, not {threshold!r}.")
    return LabelRule(float(threshold))


def _causes(pairs: list[tuple[str, str]], labels: Sequence[bool | None]) -> list[str | None]:
    """Why each row is neither a paraphrase nor a negative, or None if it is one of them."""
    contents = [frozenset(map(text_key, pair)) for pair in pairs]
    rows = list(zip(contents, labels, strict=True))
    both = {c for c, each in rows if each} & {c for c, each in rows if each is False}
    causes = [
        "without a usable label" if each is None else "labelled both ways" if c in both else None
        for c, each in rows
    ]
    repeats = repeat_causes(pair for pair, cause in zip(pairs, causes, strict=True) if not cause)
    return [cause or next(repeats) for cause in causes]


def _paraphrase_first(table: Table, index: int) -> Table:
    """The account shows the first row, and a paraphrase shows how the labels were read."""
    return replace(table, rows=[*table.rows[index:], *table.rows[:index]])
