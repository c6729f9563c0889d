"""Which texts and edits share a pass."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import torch
from jaxtyping import Bool
from torch import Tensor

from frontend_torch.texts.tokens import Tokens

T = TypeVar("T")

# Attending to stored keys costs a little, so a start that is a smaller share of its texts reruns.
LEAST_SHARED = 0.1
MOST_BRANCHINGS = 16


def chunks(count: int, most: int) -> list[slice]:
    """Slices of at most `most` items, of nearly equal size."""
    pieces = -(-count // max(most, 1))
    return [slice(i * count // pieces, (i + 1) * count // pieces) for i in range(pieces)]


def column_mask(columns: Sequence[Sequence[int]], tokens: range) -> Bool[Tensor, "texts tokens"]:
    """Which of `tokens` are among each text's columns."""
    rows = ([token in chosen for token in tokens] for chosen in map(set, columns))
    return torch.tensor(list(rows), dtype=torch.bool)


def shared_starts(tokens: Sequence[Tokens], worth: int) -> list[tuple[int, list[int]]]:
    """Groups of texts, each with the length of the start that it shares.

    A longer start gets a group of its own if that saves `worth` tokens. Every text keeps at least
    one token of its own.
    """

    def pays(extra: int, texts: list[int]) -> bool:
        return extra * len(texts) >= LEAST_SHARED * sum(len(tokens[i]) for i in texts)

    def split(texts: list[int], depth: int) -> list[tuple[int, list[int]]]:
        rows = [tokens[i] for i in texts]
        first, last, most = min(rows), max(rows), min(map(len, rows)) - 1
        common = next((n for n in range(most) if first[n] != last[n]), most)
        branches: dict[int, list[int]] = defaultdict(list)
        for i in texts:
            branches[tokens[i][common]].append(i)
        groups, rest = [], []
        for branch in branches.values():
            large = len(branch) > 1 and sum(len(tokens[i]) for i in branch) >= worth
            deeper = large and len(branches) > 1 and depth < MOST_BRANCHINGS
            for length, group in split(branch, depth + 1) if deeper else [(common, branch)]:
                if (length - common) * (len(group) - 1) >= worth and pays(length - common, group):
                    groups.append((length, group))
                else:
                    rest += group
        return [*groups, (common, sorted(rest))] if rest else groups

    groups = split(list(range(len(tokens))), 0)
    return [(n if len(texts) > 1 and pays(n, texts) else 0, texts) for n, texts in groups]


def halving(
    step: Callable[[list[int], slice], T], texts: list[int], edits: slice = slice(0, 1)
) -> Iterator[tuple[list[int], slice, T]]:
    """Run `step(texts, edits)`, or its halves if memory runs out."""
    count = edits.stop - edits.start
    try:
        result = step(texts, edits)
    except (MemoryError, RuntimeError) as error:
        if not out_of_memory(error):
            raise
        if len(texts) == count == 1:
            raise ValueError(
                "One text alone does not fit in memory: shorten the longest, or quantise the model."
            ) from error
    else:
        yield texts, edits, result
        return
    # Outside the handler, whose traceback holds the failed pass's tensors.
    if half := len(texts) // 2:
        halves = [(texts[:half], edits), (texts[half:], edits)]
    else:
        middle = edits.start + count // 2
        halves = [(texts, slice(edits.start, middle)), (texts, slice(middle, edits.stop))]
    for part in halves:
        yield from halving(step, *part)


def out_of_memory(error: BaseException) -> bool:
    """On a CPU, torch raises a plain RuntimeError."""
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(
        error
    )
