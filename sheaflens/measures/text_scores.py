"""Scores that need only the generated text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

SENTENCE_END = re.compile(r"[.!?。！？][\"'”’)]*\s*$")
LOOP = 3


def contains(text: str, answer: str) -> bool:
    """Whether the answer occurs as whole words, in any case."""
    text, answer = (unicodedata.normalize("NFC", s).casefold() for s in (text, answer))
    words = r"\s+".join(map(re.escape, answer.split()))
    return re.search(rf"(?<!\w){words}(?!\w)", text) is not None


def repetition(pieces: Sequence[str]) -> float:
    """The share of the first sentence's tokens that lie in a run of three which occurs again."""
    pieces = _first_sentence(pieces)
    runs = [tuple(pieces[i : i + LOOP]) for i in range(len(pieces) - LOOP + 1)]
    counts = Counter(runs)
    covered = {i + j for i, run in enumerate(runs) if counts[run] > 1 for j in range(LOOP)}
    return len(covered) / max(len(pieces), 1)


def _first_sentence(pieces: Sequence[str]) -> Sequence[str]:
    """A mark ends a sentence after a word and before a space, so "3.5" and ". . ." do not."""
    started = False
    for i, piece in enumerate(pieces[:-1]):
        started = started or any(map(str.isalnum, piece))
        spaced = piece[-1:].isspace() or pieces[i + 1][:1].isspace() or not piece.isascii()
        if started and spaced and SENTENCE_END.search(piece):
            return pieces[: i + 1]
    return pieces
