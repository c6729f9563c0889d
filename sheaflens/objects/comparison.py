"""The plans of the steering studies: which variants are compared, or what is searched."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from sheaflens.errors import InputError, check_choice
from sheaflens.results.answer import FEWEST_DRAWS
from sheaflens.results.details.steering import Variant
from sheaflens.settings import MAPS

METHODS = ("caa", "h0_removed", "h1_dims", "fisher_dims", "variance_dims", "random")
MAP_METHODS = ("h0_removed", "h1_dims")  # the others do not depend on the map
PLAIN_METHODS = ("caa", "mean_of_differences", "random")  # these need no decomposition
SAFE_ALPHA = 0.06
PUBLISHED_ALPHA = 0.3
MOST_PUSHES = 10_000

T = TypeVar("T")


def default_alpha(protocol: str) -> float:
    return PUBLISHED_ALPHA if protocol == "paper" else SAFE_ALPHA


@dataclass(frozen=True)
class Comparison:
    """Which methods `steering_study` compares, and how hard they push.

    Args:
        methods: The methods. `random` always runs too, since each is compared with it.
        alpha: The strength: by default 0.06, or 0.3 under the paper's protocol.
        kl: Instead, give each method the strength that moves the next token by this KL.
        alphas: More strengths, for a sweep.
        maps: More restriction maps, for a grid.
        ablations: Also generate without H¹ and without H⁰.
        pushes: How many random pushes each method's gain is ranked among. 0 gives no answers.
    """

    methods: Sequence[str] = METHODS
    alpha: float | None = None
    kl: float | None = None
    alphas: Sequence[float] = ()
    maps: Sequence[str] = ()
    ablations: bool = True
    pushes: int = FEWEST_DRAWS

    def __post_init__(self) -> None:
        names = {name: _listed(getattr(self, name), str) for name in ("methods", "maps")}
        vars(self).update(names, alphas=_listed(self.alphas, float), pushes=_count(self.pushes))
        for method in self.methods:
            check_choice("method", method, (*METHODS, "mean_of_differences"))
        for name in self.maps:
            check_choice("map", name, (*MAPS, "fisher"))
        if self.alpha is not None and self.kl is not None:
            raise InputError("Give either a strength (--alpha) or a KL budget (--kl), not both.")
        _check_strengths(self.kl, (self.alpha or 0, *self.alphas))
        if self.maps and not set(self.methods) & set(MAP_METHODS):
            raise InputError(f"Only {' and '.join(MAP_METHODS)} depend on the map: add one.")

    @property
    def needs_fit(self) -> bool:
        return self.ablations or not set(self.methods) <= set(PLAIN_METHODS)

    def variants(self, restriction: str, protocol: str = "paper") -> list[Variant]:
        """Every row. The protocol sets the strength if `alpha` does not."""
        strength = default_alpha(protocol) if self.alpha is None else float(self.alpha)
        # On pairs the mean of the differences is Δ itself, so it shares the row of caa.
        named = ("caa" if method == "mean_of_differences" else method for method in self.methods)
        methods = list(dict.fromkeys((*named, "random")))
        main = [Variant(m, m, restriction, strength, "main") for m in methods]
        sweep = [
            Variant(f"{method}@{alpha:g}", method, restriction, alpha, "sweep")
            for alpha in sorted(set(self.alphas))
            if self.kl is not None or alpha != strength
            for method in methods
        ]
        grid = [
            Variant(f"{method}/{name}", method, name, strength, "grid")
            for name in dict.fromkeys(self.maps)
            if name != restriction
            for method in methods
            if method in MAP_METHODS
        ]
        return main + sweep + grid


@dataclass(frozen=True)
class Search:
    """Where `steering_search` looks, and how much damage it accepts.

    Args:
        layers: The layers to screen: by default six, from 30% to 80% of the depth.
        alphas: The strengths to try. By default each layer gets those that reach a ladder of KLs.
        keep: The least share of the known facts that the chosen point must keep.
        kl: The most that it may move the next token, as a mean KL over the unsteered replies.
        finalists: How many layers go on from the screen to generation.
        pushes: How many random pushes of equal KL the chosen point is ranked among.
    """

    layers: list[int] | None = None
    alphas: Sequence[float] = ()
    keep: float = 0.875
    kl: float = 0.4
    finalists: int = 3
    pushes: int = FEWEST_DRAWS

    def __post_init__(self) -> None:
        vars(self).update(alphas=_listed(self.alphas, float), pushes=_count(self.pushes))
        _check_strengths(self.kl, self.alphas)
        if not 0 <= self.keep <= 1:
            raise InputError(f"keep is a share of the facts, from 0 to 1, unlike {self.keep}.")
        if _count(self.finalists) < 1 or min(self.alphas, default=1) <= 0:
            raise InputError("A search needs at least one finalist, and strengths above 0.")


def _listed(values: Any, kind: Callable[[Any], T]) -> tuple[T, ...]:
    """One value stands for a list of one, so that "caa" is not read letter by letter."""
    alone = isinstance(values, str) or not isinstance(values, Iterable)
    try:
        return tuple(map(kind, [values] if alone else values))
    except (TypeError, ValueError):
        raise InputError(f"Give a list of numbers, not {values!r:.40}.") from None


def _count(value: Any) -> int:
    if not (hasattr(value, "__index__") and 0 <= value <= MOST_PUSHES):
        raise InputError(f"Give a whole number from 0 to {MOST_PUSHES:,}, not {value!r}.")
    return int(value)


def _check_strengths(kl: float | None, alphas: Sequence[float]) -> None:
    if kl is not None and not 0 < kl < math.inf:
        raise InputError(f"The KL budget must be above 0, not {kl}.")
    if not all(map(math.isfinite, alphas)):
        raise InputError("Every strength must be a finite number.")
