"""What every study shares: where to read, what to fit, and on which pairs."""

import operator
import random
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeVar

from sheaflens.errors import InputError, check_choice
from sheaflens.protocols import get_protocol

T = TypeVar("T")

MAPS = ("pca", "cca", "contrastive", "whitened", "ridge", "learned")
FEWEST_PAIRS = 20
FEWEST_HELD_OUT = 4
USUAL_HELD_OUT = 200
USUAL_FITTED = 1000


class Split(NamedTuple):
    """Indices of paraphrases, and of labelled non-paraphrases."""

    fitted: list[int]
    held_out: list[int]
    fitted_negatives: list[int]
    held_out_negatives: list[int]


@dataclass(frozen=True)
class Settings:
    """Settings of a study. Each None is chosen from the model and the data, and then reported.

    Attributes:
        layer: The residual stream after this many blocks. Default: two thirds of the way up.
        k: How many principal axes the map keeps. Default: 2/3 of the fitted pairs, up to 128.
        m: The size of H⁰ and of H¹. Default: k/4, up to 20.
        restriction: The map. Default: "ridge", or "pca" under the paper's protocol.
        protocol: "default", or "paper" for the published one.
        pooling: A text's vector is the "mean" of its tokens, or its "last".
        fit: How many pairs to fit on. Default: those not held out, up to 1,000.
        shuffle: Whether to shuffle the pairs before they are split.
        seed: Seeds every random draw.
        held_out: How many pairs to test on. Default: a fifth, up to 200.

    >>> Settings(layer=6, fit=200).map
    'ridge'
    """

    layer: int | None = None
    k: int | None = None
    m: int | None = None
    restriction: str | None = None
    protocol: str = "default"
    pooling: Literal["mean", "last"] = "mean"
    fit: int | None = None
    shuffle: bool = True
    seed: int = 0
    held_out: int | None = None

    def __post_init__(self) -> None:
        for name in ("layer", "k", "m", "fit", "seed", "held_out"):
            if (value := getattr(self, name)) is not None or name == "seed":
                object.__setattr__(self, name, whole_number(name, value))
        if self.shuffle not in (True, False):
            raise InputError(f"shuffle must be True or False, not {self.shuffle!r}.")
        object.__setattr__(self, "shuffle", bool(self.shuffle))
        get_protocol(self.protocol)
        check_choice("pooling", self.pooling, ("mean", "last"))
        if self.restriction is not None:
            check_choice("restriction", self.restriction, (*MAPS, "fisher"))
        if not 0 <= self.seed < 2**31:
            raise InputError(f"The seed must lie from 0 to {2**31 - 1}, not {self.seed}.")

    @property
    def map(self) -> str:
        """The restriction map that is used: the one named, or else the protocol's."""
        return self.restriction or get_protocol(self.protocol).restriction

    def ordered(self, items: Sequence[T]) -> list[T]:
        """The items, shuffled by the seed unless `shuffle` is off."""
        items = list(items)
        if self.shuffle:
            random.Random(self.seed).shuffle(items)
        return items

    def split_sizes(self, n_pairs: int) -> tuple[int, int]:
        """How many pairs are fitted, and how many of the next are held out."""
        if n_pairs < FEWEST_PAIRS:
            raise InputError(f"A study needs at least {FEWEST_PAIRS} pairs, but got {n_pairs}.")
        held_out = min(USUAL_HELD_OUT, n_pairs // 5) if self.held_out is None else self.held_out
        fewest = FEWEST_PAIRS - FEWEST_HELD_OUT
        if not FEWEST_HELD_OUT <= held_out <= n_pairs - fewest:
            raise InputError(
                f"Cannot hold out {held_out} of {n_pairs} pairs and fit on the rest: "
                f"set held_out (--held-out) from {FEWEST_HELD_OUT} to {n_pairs - fewest}."
            )
        fitted = min(USUAL_FITTED, n_pairs - held_out) if self.fit is None else self.fit
        most = n_pairs - (self.held_out or FEWEST_HELD_OUT)
        if not fewest <= fitted <= most:
            raise InputError(
                f"Cannot fit on {fitted} of {n_pairs} pairs and hold {self.held_out or 'some'} "
                f"out: set fit (--fit) from {fewest} to {most}."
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


def whole_number(name: str, value: Any) -> int:
    """A Python int, from any kind of integer: NumPy's cannot seed a shuffle or be saved."""
    try:
        return operator.index(value)
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None


def supported_k(n_pairs: int) -> int:
    return 2 * n_pairs // 3
