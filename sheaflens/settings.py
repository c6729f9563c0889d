"""What every study shares: where to read, what to fit, and on which pairs."""

import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeVar

from sheaflens.errors import InputError, check_choice
from sheaflens.protocols import get_protocol

T = TypeVar("T")

MAPS = ("pca", "cca", "contrastive", "whitened", "learned")
FEWEST_PAIRS = 20
FEWEST_HELD_OUT = 4
MOST_HELD_OUT = 200
MOST_FITTED = 1000


class Split(NamedTuple):
    """Indices of paraphrases, and of labelled non-paraphrases."""

    fitted: list[int]
    held_out: list[int]
    fitted_negatives: list[int]
    held_out_negatives: list[int]


@dataclass(frozen=True)
class Settings:
    """Settings of a study. Each None is chosen from the model and the data, and then reported."""

    layer: int | None = None
    k: int | None = None
    m: int | None = None
    restriction: str | None = None
    protocol: str = "default"
    pooling: Literal["mean", "last"] = "mean"
    fit: int | None = None
    shuffle: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        get_protocol(self.protocol)
        check_choice("pooling", self.pooling, ("mean", "last"))
        if self.restriction is not None:
            check_choice("restriction", self.restriction, (*MAPS, "fisher"))
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The seed must lie from 0 to {2**31 - 1}, not {self.seed}.")

    def ordered(self, items: Sequence[T]) -> list[T]:
        """The items, shuffled by the seed unless `shuffle` is off."""
        items = list(items)
        if self.shuffle:
            random.Random(self.seed).shuffle(items)
        return items

    def split(self, n_pairs: int, n_negatives: int) -> Split:
        fitted, held_out = self.split_sizes(n_pairs)
        pairs, negatives = self.ordered(range(n_pairs)), self.ordered(range(n_negatives))
        tested = min(MOST_HELD_OUT, n_negatives // 2)
        return Split(
            pairs[:fitted],
            pairs[fitted:][:held_out],
            negatives[tested:][:fitted],
            negatives[:tested],
        )

    def split_sizes(self, n_pairs: int) -> tuple[int, int]:
        """How many pairs are fitted, and how many of the next are held out."""
        if n_pairs < FEWEST_PAIRS:
            raise InputError(f"A study needs at least {FEWEST_PAIRS} pairs, but got {n_pairs}.")
        held_out = min(MOST_HELD_OUT, n_pairs // 5)
        fitted = min(MOST_FITTED, n_pairs - held_out) if self.fit is None else self.fit
        fewest, most = FEWEST_PAIRS - FEWEST_HELD_OUT, n_pairs - FEWEST_HELD_OUT
        if not fewest <= fitted <= most:
            raise InputError(
                f"Cannot fit on {fitted} of {n_pairs} pairs and hold some out: "
                f"set fit (--fit) from {fewest} to {most}."
            )
        self.dimensions(fitted)
        return fitted, min(held_out, n_pairs - fitted)

    def dimensions(self, n_pairs: int, width: int | None = None) -> tuple[int, int]:
        """k and m for this many independent differences."""
        k = min(128, supported_k(n_pairs), width or 128) if self.k is None else self.k
        if k >= n_pairs or (self.k is None and k < 4):
            raise InputError(
                f"{n_pairs} pairs are too few for k = {max(k, 4)}, since H⁰ would hold directions "
                "that were never tested: lower k or give more pairs."
            )
        if width is not None and k > width:
            raise InputError(f"k = {k} is above the model's width of {width}: lower k.")
        m = min(20, max(1, k // 4)) if self.m is None else self.m
        if not 1 <= m <= k // 2:
            raise InputError(f"m = {m} does not suit k = {k}: choose m from 1 to half of k.")
        return k, m


def supported_k(n_pairs: int) -> int:
    return 2 * n_pairs // 3
