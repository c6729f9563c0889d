"""How often noise earns each answer, and how often a planted effect is found.

Each module here has `rates(trial)`, which yields a `Rate` for every null and planted effect.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import sheaflens as sl


@dataclass(frozen=True)
class Trial:
    """What a topic is measured on. Tests give a tiny `given` model and few trials."""

    count: int = 200
    seed: int = 0
    name: str = "openai-community/gpt2"
    pairs: str | None = None  # a file; by default the built-in sample
    given: sl.Model | None = None

    @cached_property
    def model(self) -> sl.Model:
        return self.given or sl.load_model(self.name)


@dataclass(frozen=True)
class Rate:
    """The outcomes of one answer over many trials. With `null`, there is nothing to find."""

    answer: str
    case: str
    null: bool
    outcomes: tuple[str, ...]

    @classmethod
    def of(cls, answer: str, case: str, found: Iterable[sl.Answer], *, null: bool) -> "Rate":
        return cls(answer, case, null, tuple(one.outcome for one in found))

    def share(self, *outcomes: str) -> float:
        return sum(map(self.outcomes.count, outcomes)) / len(self.outcomes)

    @property
    def holds(self) -> bool:
        """Whether noise beat its nulls no more than 5% of the time, within sampling error."""
        from scipy.stats import binom

        passed = round(self.share("yes", "small") * len(self.outcomes))
        return not self.null or binom.sf(passed - 1, len(self.outcomes), 0.05) >= 0.005
