"""What one name or cell is: how it is compared, and whether it is a number or a sentence."""

import math
import re
import unicodedata
from collections.abc import Sequence

_UNSEEN = re.compile(r"[\s\u200b\ufeff]+")
_PUNCTUATED = re.compile(
    r"[^\W\d]\W?\s?[.!?]\W?$|\s.*[.!?]\W?$|[\u3002\uff01\uff1f\u0964\u061f]\W?$"
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_NUMERIC = re.compile(r"[-+\u2212]?[.,]?\d[\d.,'\s]*([eE][-+]?\d+)?")
_NUMBERS = {
    point: re.compile(
        rf"[-+]?(\d*|[1-9]\d?\d?([{thousands}' ]\d\d\d)+)([{point}]\d*)?([eE][-+]?\d+)?"
    )
    for point, thousands in (".,", ",.")
}


def key(name: str) -> str:
    """What is compared of a column name: `Sentence 1` and `sentence_1` are `sentence1`."""
    return re.sub("[_-]+", "", look(name))


def look(text: str) -> str:
    """The text without what a reader of it overlooks: case, spacing and the width of letters."""
    return _UNSEEN.sub("", unicodedata.normalize("NFKC", text).casefold())


def tidy(text: str) -> str:
    """Trimmed and in NFC, so that equal-looking texts tokenize alike."""
    return unicodedata.normalize("NFC", text.strip())


def quote(text: str) -> str:
    """A value from a file, short and on one line, for a message."""
    return repr(text if len(text) <= 40 else text[:39] + "…")


def filled(cell: object) -> bool:
    return bool(cell.strip()) if isinstance(cell, str) else cell is not None and cell != []


def spelled(cell: object) -> str:
    """Any cell as trimmed text, with true and false as JSON and TOML spell them."""
    text = "" if cell is None else str(cell).strip()
    return text.lower() if isinstance(cell, bool) else text


def width(cells: Sequence[object]) -> int:
    """The number of cells, without the empty ones at the end."""
    return next((n for n in range(len(cells), 0, -1) if filled(cells[n - 1])), 0)


def word_count(text: str) -> int:
    """In scripts without spaces, two letters count as a word."""
    return len(text[:200].split()) + len(_UNSPACED.findall(text[:200])) // 2


def is_punctuated(text: str) -> bool:
    return bool(_PUNCTUATED.search(text[-60:]))


def is_sentence(text: str) -> bool:
    return is_punctuated(text) or word_count(text) >= 5


def is_number(text: str) -> bool:
    return bool(_NUMERIC.fullmatch(text))


def read_numbers(texts: Sequence[str]) -> list[float | None]:
    """A column's numbers under one convention, with None for any other cell.

    Raises ValueError with the cell whose separator could mark thousands or decimals.
    """
    distinct = list(dict.fromkeys(texts))
    point, comma = ({text: _number(text, mark) for text in distinct} for mark in ".,")
    unread = [sum(value is None for value in each.values()) for each in (point, comma)]
    chosen = point if unread[0] <= unread[1] else comma
    if unread[0] == unread[1] and point != comma:
        # Every separator has three digits after it, so only the plain numbers beside can tell.
        unclear = next(text for text in distinct if point[text] != comma[text])
        plain = max((abs(v) for text, v in point.items() if v and v == comma[text]), default=0)
        if plain >= 100:
            chosen = comma if "." in unclear else point
        elif plain >= 10 or "," in unclear:
            raise ValueError(unclear)
    return [chosen[text] for text in texts]


def _number(text: str, point: str) -> float | None:
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    if not (is_number(text) and _NUMBERS[point].fullmatch(text)):
        return None
    value = float(re.sub(rf"[^-+\deE{point}]", "", text).replace(",", "."))
    return value if math.isfinite(value) else None
