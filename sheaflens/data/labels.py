"""Tell paraphrases from other pairs: find the label column, and read what its values mean."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sheaflens.data.cells import is_number, key, look, quote, read_numbers, spelled
from sheaflens.data.sides import address
from sheaflens.data.table import Table, too_many

_CLASSES = {"paraphrase", "paraphrases", "duplicate", "equivalent"}
_YES = {*_CLASSES, "true", "t", "yes", "y", "same", "similar", "match", "positive", "pos"}
_YES |= {"ja", "oui", "si", "sí", "sim", "да", "是", "wahr", "vrai", "verdadero", "✓", "✔", "✅"}
_NO = {"false", "f", "n", "different", "dissimilar", "mismatch", "negative", "neg", "unrelated"}
_NO |= {"contradiction", "neutral", "no", "non", "nein", "nee", "não", "нет", "否", "falsch"}
_NO |= {"faux", "falso", "✗", "✘", "❌"}
_MISSING = {"", "-", "?", "na", "n/a", "nan", "null"}
_NAMES = {"label", "labels", "goldlabel", "quality", *_CLASSES, *(f"is{n}" for n in _CLASSES)}
_BOOKKEEPING = re.compile(
    r"(?i:(.*[\W_]|q|pair|row)?(id|idx|index)[\W_]*[\dab]?|split|unnamed:.*|__index.*|nr?o?\.?|#)|.*[a-z]I[Dd]"
)
_LABEL_HINT = re.compile("label|score|class|similar|rating|gold|judg|verdict")
_MOST_CLASSES = 20


@dataclass(frozen=True)
class LabelRule:
    """What the user said about the labels. With neither field, they must speak for themselves."""

    threshold: float | None = None
    positive: Collection[str] = ()

    def __bool__(self) -> bool:
        return self.threshold is not None or bool(self.positive)


def label_column(table: Table, rule: LabelRule) -> str | None:
    """The column with the labels, if any. To miss it would pass other pairs off as paraphrases."""
    sides = {table.find(name) for name in table.layout}
    values = {
        address(table, index): [spelled(cells[index]) for _, cells in table.rows]
        for index in range(len(table.names))
        if index not in sides
    }
    named = [name for name in values if key(name).removesuffix("?") in _NAMES]
    possible = named + [n for n in values if n not in named and _could_be_label(n, values[n])]
    if rule:
        clear = [name for name in possible if _fits(rule, values[name])] or named
    else:
        clear = named or [name for name in possible if _names_its_classes(values[name])]
    if len(clear) == 1:
        return clear[0]
    if not possible:
        if rule:
            raise table.file.error("no column holds labels; leave out --threshold and --positive.")
        return None
    likely = max(clear or possible, key=lambda name: _likelihood(values[name]))
    others = [quote(table.name(name)) for name in clear or possible if name != likely]
    raise table.file.error(
        f"the column {quote(table.name(likely))} may be the label"
        + (f", as may {', '.join(others[:4])}" if others else "")
        + f"; use it with {_option(table, likely)}{'' if rule else _rule_for(values[likely])}, "
        f"or keep every row with {_option(table, 'none')}."
    )


def read_labels(table: Table, name: str, rule: LabelRule) -> list[bool | None]:
    """Whether each row is a paraphrase, or None where its label is missing or unreadable."""
    texts = table.texts(name)
    if rule.threshold is not None:
        labels = [None if n is None else n >= rule.threshold for n in table.numbers(name)]
    else:
        meanings = _meanings(set(texts), rule.positive)
        labels = [meanings[text] for text in texts]
    unread = [text for text, label in zip(texts, labels, strict=True) if label is None]
    unknown = [text for text in unread if look(text) not in _MISSING]
    # One other number makes a scale of the column, on which 1 need not be the top.
    graded = [text for text in unknown if is_number(text) and _value(text) != -1 and not rule]
    fix = f"say which are paraphrases, as with {_option(table, name)}{_rule_for(texts)}."
    if graded or too_many(len(unknown), len(texts)):
        value = (graded or unknown)[0]
        raise table.error(texts.index(value), f"{table.name(name)} is {quote(value)}; {fix}")
    if not any(labels):
        found = ", ".join(map(quote, list(dict.fromkeys(texts))[:6]))
        raise table.file.error(
            f"{table.name(name)} marks no row as a paraphrase (found {found}); choose those that "
            f"are with --positive or --threshold, or keep every row with {_option(table, 'none')}."
        )
    return labels


def _meanings(texts: set[str], positive: Collection[str] = ()) -> dict[str, bool | None]:
    values = {text: _value(text) for text in texts}
    present = set(values.values())
    if positive:
        wanted = set(map(_value, positive))
        return {
            t: v in wanted or (None if look(t) in _MISSING else False) for t, v in values.items()
        }
    known: dict[str | float, bool] = {word: word in _YES for word in _YES | _NO}
    known |= {no + word: False for no in ("not", "non", "no", "nota") for word in _YES if word[2:]}
    # Beside 0, -1 is how GLUE marks a row without a label.
    known |= {1: True, 0: False} if 0 in present else {1: True, -1: False}
    ticks = present & {"✓", "✔", "✅"}
    if len(present - {""}) == 1 and (ticks or "x" in present):
        known |= {"x": True, "": False}
    elif ticks:
        known["x"] = False
    return {text: known.get(value) for text, value in values.items()}


def _value(text: str) -> str | float:
    """What is compared of a label: `1.0` is `1`, and `Not a duplicate` is `not_a_duplicate`."""
    try:
        (number,) = read_numbers([text])
    except ValueError:
        number = None
    return key(text).rstrip("\ufe0f") if number is None else number


def _could_be_label(name: str, cells: Sequence[str]) -> bool:
    """Any column could, but for identifiers, free text and one harmless value throughout."""
    texts, distinct = [cell for cell in cells if cell], set(cells)
    few = len(distinct) <= _MOST_CLASSES
    meanings = set(_meanings(distinct).values()) if few else {None}
    if not texts or len(distinct) == 1:
        return meanings == {False}
    if _LABEL_HINT.search(key(name)) or (meanings == {True, False} and len(cells) > 2):
        return True
    # pandas and R write their index first and without a name, which makes it column "1".
    if _BOOKKEEPING.fullmatch(name) or _is_index(cells, first=name == "1"):
        return False
    if sum(is_number(text.rstrip("%")) for text in texts) > len(texts) / 2:
        return True
    # Free text differs in every row that has it. One value beside empty cells may be a mark.
    return few and (len(set(texts)) < max(len(texts), 2) or meanings != {None})


def _is_index(cells: Sequence[str], *, first: bool) -> bool:
    """Whole numbers that all differ, and come first, count up or are too many to be scores."""
    if not all(cell.isdecimal() and len(cell) < 20 for cell in cells):
        return False
    numbers = list(map(int, cells))
    if len(set(numbers)) < len(numbers):
        return False
    return first or len(numbers) >= 25 or (max(numbers) > 1 and numbers == sorted(numbers))


def _names_its_classes(cells: Sequence[str]) -> bool:
    """Whether the values say what they are, as `paraphrase` and `unrelated` do."""
    distinct = set(cells) - {""}
    return bool(_CLASSES & {*map(key, distinct)}) and None not in _meanings(distinct).values()


def _fits(rule: LabelRule, cells: Sequence[str]) -> bool:
    values = set(map(_value, set(cells)))
    if rule.positive:
        return not values.isdisjoint(map(_value, rule.positive))
    return any(isinstance(value, float) and value not in (0, 1) for value in values)


def _likelihood(cells: Sequence[str]) -> tuple[bool, bool]:
    distinct = set(cells[:1000]) - {""}
    return None not in _meanings(distinct).values(), all(map(is_number, distinct))


def _option(table: Table, label: str) -> str:
    return f"--columns '{','.join((*table.layout, label))}'"


def _rule_for(cells: Sequence[str]) -> str:
    """The further option that these labels need, with an example of its value."""
    distinct = [text for text in dict.fromkeys(cells[:1000]) if look(text) not in _MISSING]
    meanings = _meanings(set(distinct))
    if None not in meanings.values():
        return ""
    numbers = [value for value in map(_value, distinct) if isinstance(value, float)]
    # 0, 1 and 2 are mostly classes in no order: in NLI corpora, 0 is entailment.
    if len(numbers) > len(distinct) / 2 and not {*numbers} <= {-1, 0, 1, 2}:
        cut = 0.25 * min(numbers) + 0.75 * max(numbers)
        return f" --threshold {cut:.2g} (the least score of a paraphrase; or --positive VALUE)"
    return f" --positive VALUE (out of {', '.join(map(quote, distinct[:6]))})"
