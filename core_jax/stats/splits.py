"""Splits that keep related cases together. These are lists of rows, made on the host.

Cases that share a sentence, directly or through other cases, form a cluster. No cluster lies in
two parts of a split. Where every cluster has one case, each part is a plain slice of the order.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

Rows = Int[np.ndarray, " rows"]
Clusters = Int[np.ndarray, " n"]

FOLDS = 5
FEWEST_TO_COARSEN = 64


class Folds(NamedTuple):
    trained: Int[np.ndarray, "folds rest"]
    tested: Int[np.ndarray, "folds size"]


def clusters_of(cases: Iterable[Iterable[Hashable]]) -> Clusters:
    """For each case, the first row of its cluster. A case is given as its sentences."""
    parents: list[int] = []
    seen: dict[Hashable, int] = {}

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for row, sentences in enumerate(cases):
        parents.append(row)
        for sentence in sentences:
            first, later = sorted((root(seen.setdefault(sentence, row)), root(row)))
            parents[later] = first
    return np.array([root(row) for row in range(len(parents))], np.int32)


def first_of_each(clusters: Clusters) -> Rows:
    """One row a cluster, in order: cases that are independent of each other."""
    return np.sort(np.unique(clusters, return_index=True)[1])


def coarsened(clusters: Clusters) -> Clusters:
    """Merge up to an eighth of the clusters into others, to leave a round number of them.

    Resampling stays valid, and splits with different seeds then share their compiled bootstraps.
    """
    labels, ids = np.unique(clusters, return_inverse=True)
    if (count := len(labels)) == len(ids) or count < FEWEST_TO_COARSEN:
        return ids
    return ids % (count - count % 2 ** (count.bit_length() - 4))


def deal(order: Rows, clusters: Clusters, sizes: Sequence[int]) -> list[Rows]:
    """Parts of these sizes, filled in turn with the next clusters that fit.

    A cluster stands in the order where its first row does, so a large one is no likelier to come
    early. If no whole cluster completes a part, a piece of one does and the rest of it goes
    unused, so a later part can come out short.
    """
    _, firsts, ids = np.unique(clusters, return_index=True, return_inverse=True)
    counts, place = np.bincount(ids).tolist(), np.argsort(order)
    waiting, parts = np.argsort(place[firsts]).tolist(), []
    for size in sizes:
        taken, left, room = [], [], size
        for cluster in waiting:
            if counts[cluster] <= room:
                taken.append(cluster)
                room -= counts[cluster]
            else:
                left.append(cluster)
        rows = order[np.isin(ids[order], taken)]
        if room and left:
            left.remove(cut := min(left, key=counts.__getitem__))
            rows = np.concatenate([rows, order[ids[order] == cut][:room]])
        parts.append(rows)
        waiting = left
    return parts


def deal_evenly(
    orders: Int[np.ndarray, "splits n"], clusters: Clusters, parts: int, size: int
) -> Int[np.ndarray, "splits parts size"]:
    """From each order, equal parts: of `size` rows, or fewer if the clusters do not allow that."""
    while size > 0:
        dealt = [deal(order, clusters, [size] * parts) for order in orders]
        shortest = min(len(part) for split in dealt for part in split)
        if shortest == size:
            return np.array(dealt, np.int32)
        size = (size + shortest) // 2
    raise ValueError(f"The cases cannot be put in {parts} parts that share no sentence: give more.")


def interleaved(marked: Bool[np.ndarray, " n"]) -> Rows:
    """An order that spreads the marked rows evenly among the others, and otherwise keeps theirs."""
    places = np.empty(len(marked))
    for kind in (marked, ~marked):
        places[kind] = (np.arange(kind.sum()) + 0.5) / kind.sum()
    return np.argsort(places, kind="stable")


def folds(order: Rows, clusters: Clusters) -> Folds:
    """Five folds of equal size. A few rows may only ever train."""
    tested = deal_evenly(order[None], clusters, FOLDS, len(order) // FOLDS)[0]
    rotations = (np.roll(order, -tested.shape[1] * fold) for fold in range(FOLDS))
    trained = [
        rows[~np.isin(clusters[rows], clusters[test])]
        for rows, test in zip(rotations, tested, strict=True)
    ]
    return Folds(_trimmed(trained), tested)


def beside_folds(
    found: Folds, cases: Sequence[Sequence[Hashable]], others: Sequence[Sequence[Hashable]]
) -> Int[np.ndarray, "folds size"]:
    """Equally many rows of `others` for each fold to test, which share nothing with its training.

    `cases` are what the folds divide. Both are given as their sentences.
    """
    known = [{sentence for row in rows for sentence in cases[row]} for rows in found.trained]
    clusters = clusters_of(others)
    choices = []
    for first in first_of_each(clusters):
        rows = np.flatnonzero(clusters == first).tolist()
        sentences = {sentence for row in rows for sentence in others[row]}
        if allowed := [fold for fold in range(FOLDS) if known[fold].isdisjoint(sentences)]:
            choices.append((allowed, rows))
    size = sum(len(rows) for _, rows in choices) // FOLDS
    tested: list[list[int]] = [[] for _ in range(FOLDS)]
    for allowed, rows in sorted(choices, key=lambda choice: len(choice[0])):
        tested[min(allowed, key=lambda fold: len(tested[fold]) >= size)] += rows
    return _trimmed(tested)


def _trimmed(parts: Sequence[Sequence[int] | Rows]) -> Int[np.ndarray, "parts size"]:
    size = min(map(len, parts))
    return np.array([part[:size] for part in parts], np.int32)
