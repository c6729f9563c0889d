"""Whether a space does better than counting shared words."""

import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy import sparse

from sheaflens.measures.nulls import rank_test
from sheaflens.results.answer import LARGE_RATIO, Answer, judge

# Thai, Lao, Myanmar, Khmer, kana and Han put no space between words, so each character is one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(f"[{_UNSPACED}]|[^\\W{_UNSPACED}]+")


def word_counts(texts: Sequence[str]) -> sparse.csr_array:
    vocabulary: dict[str, int] = {}
    cells = [
        (row, vocabulary.setdefault(word, len(vocabulary)))
        for row, text in enumerate(texts)
        for word in _WORD.findall(text.casefold()) or [text]
    ]
    return sparse.csr_array((np.ones(len(cells)), np.array(cells).T))


def against_words(
    question: str, task: str, accuracy: float, gains: Float[np.ndarray, " draws"]
) -> Answer:
    """`gains` are the `sign_flips` of the lead over word overlap. What matters is fewer errors."""
    words = accuracy - gains[0]
    test = rank_test("random swaps with word overlap", gains[0], gains[1:])
    size = f"It {task} {accuracy:.2%} of the time, and word overlap (TF-IDF) {words:.2%}."
    return judge(question, [test], size=size, large=1 - words >= LARGE_RATIO * (1 - accuracy))
