"""Which variants a steering study compares."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sheaflens.errors import InputError, check_choice
from sheaflens.settings import MAPS

METHODS = ("caa", "h0_removed", "h1_dims", "fisher_dims", "variance_dims", "random")
MAP_METHODS = ("h0_removed", "h1_dims")  # the others do not depend on the map


class Variant(NamedTuple):
    name: str
    method: str
    restriction: str
    alpha: float
    part: str  # "main", "sweep" or "grid"


@dataclass(frozen=True)
class Comparison:
    """Each method runs at `alpha`, or at the strength that reaches `kl` on held-out prompts.

    `alphas` adds a sweep over strengths, and `maps` a grid of restriction maps. The random push
    always runs, since every method is compared with it.
    """

    methods: Sequence[str] = METHODS
    alpha: float | None = None
    kl: float | None = None
    alphas: Sequence[float] = ()
    maps: Sequence[str] = ()
    ablations: bool = True

    def __post_init__(self) -> None:
        for method in self.methods:
            check_choice("method", method, (*METHODS, "mean_of_differences"))
        for name in self.maps:
            check_choice("map", name, (*MAPS, "fisher"))
        if self.alpha is not None and self.kl is not None:
            raise InputError("Give either a strength (--alpha) or a KL budget (--kl), not both.")
        if self.kl is not None and not 0 < self.kl < math.inf:
            raise InputError(f"The KL budget must be above 0, not {self.kl}.")
        if not all(map(math.isfinite, (self.strength, *self.alphas))):
            raise InputError("Every strength must be a finite number.")
        if self.maps and not set(self.methods) & set(MAP_METHODS):
            raise InputError(f"Only {' and '.join(MAP_METHODS)} depend on the map: add one.")

    @property
    def strength(self) -> float:
        return 0.3 if self.alpha is None else self.alpha

    def variants(self, restriction: str) -> list[Variant]:
        # On pairs the mean of the differences is Δ itself, so it shares the row of caa.
        named = ("caa" if method == "mean_of_differences" else method for method in self.methods)
        methods = list(dict.fromkeys((*named, "random")))
        main = [Variant(m, m, restriction, self.strength, "main") for m in methods]
        sweep = [
            Variant(f"{method}@{alpha:g}", method, restriction, alpha, "sweep")
            for alpha in sorted(set(self.alphas))
            if self.kl is not None or alpha != self.strength
            for method in methods
        ]
        grid = [
            Variant(f"{method}/{name}", method, name, self.strength, "grid")
            for name in dict.fromkeys(self.maps)
            if name != restriction
            for method in methods
            if method in MAP_METHODS
        ]
        return main + sweep + grid
