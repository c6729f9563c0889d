"""Scores that need only the generated text."""

import unicodedata
from collections import Counter
from collections.abc import Sequence

import regex

SENTENCE_END = regex.compile(r"[.!?。！？][\"'”’)]*\s*$")
LOOP = 3
WHOLE_NUMBER = regex.compile(r"(?<=(?<![\d.])\d+)\.0{1,2}(?!\.?\d)")  # 1.000 may be a thousand
# Unicode's line-breaking classes for ideographs, kana, Thai and its like, and Hangul, whose
# particles join the word before them.
UNSPACED = r"[\p{lb=ID}\p{lb=CJ}\p{lb=NS}\p{lb=SA}\p{Hangul}\p{Katakana}\p{Tibetan}]"
SPACED = rf"[\w--{UNSPACED}]"


def contains(text: str, answer: str) -> bool:
    """Whether the answer occurs as whole words, in any case and any script.

    A match may not run on into more letters, unless its script puts no spaces between words. A
    whole number matches with or without a fraction of zeros, but not within another number.
    """
    text, answer = (WHOLE_NUMBER.sub("", _folded(s)) for s in (text, answer.strip()))
    words = r"\s+".join(map(regex.escape, answer.split()))
    start = rf"(?:(?<!{SPACED})|(?={UNSPACED}))(?!(?<=\d\.)\d)"
    end = rf"(?:(?!{SPACED})|(?<={UNSPACED}))(?!\p{{M}}|(?<=\d)\.\d)"
    return bool(words) and regex.search(f"(?V1){start}{words}{end}", text) is not None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().replace("’", "'")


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
