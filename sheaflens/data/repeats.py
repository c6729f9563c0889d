"""Find the items that add no evidence: repeats, reversed pairs and pairs of one text."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

REPEATED = "repeating an earlier one"
REVERSED = "reversing an earlier one"
IDENTICAL = "with identical sides"


def text_key(text: str) -> str:
    """What is compared of a text: all but its Unicode form and the amount of white space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def repeat_causes(items: Iterable[str | Sequence[str]]) -> Iterator[str | None]:
    """For each text or group of texts, why it adds nothing to those before it, or None."""
    seen: dict[frozenset[str], tuple[str, ...]] = {}
    for item in items:
        texts = tuple(map(text_key, [item] if isinstance(item, str) else item))
        if len(content := frozenset(texts)) == 1 < len(texts):
            yield IDENTICAL
        elif content in seen:
            yield REVERSED if seen[content] == texts[::-1] != texts else REPEATED
        else:
            seen[content] = texts
            yield None


def without_repeats(
    items: Iterable[T], by: Callable[[T], str | Sequence[str]] | None = None
) -> tuple[list[T], Counter[str]]:
    """Keep the first of each item, since a copy would be counted as new evidence.

    Args:
        items: Texts, or pairs or groups of texts, whose order inside an item does not matter.
        by: For other items, a function that gives the text or texts to compare.

    Returns:
        The items kept, in their order, and how many were left out for each cause.

    >>> without_repeats([("a", "b"), ("b", "a"), ("c", "c")])
    ([('a', 'b')], Counter({'reversing an earlier one': 1, 'with identical sides': 1}))
    """
    given: list[Any] = list(items)
    causes = list(repeat_causes(map(by, given) if by else given))
    kept = [item for item, cause in zip(given, causes, strict=True) if cause is None]
    return kept, Counter(filter(None, causes))
