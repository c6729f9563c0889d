"""One named number of a result."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from sheaflens.results.plain import plain

# A 95% confidence interval; the least and most over repeats; the middle 95% of a null's draws;
# or bounds that certainly hold.
Span = Literal["confidence", "range", "draws", "bounds"]


@dataclass(frozen=True)
class Figure:
    """A value, its interval and what chance gives. Each is None where there is none.

    `span` says what `low` and `high` are: by default, a 95% confidence interval.
    """

    value: float | None
    low: float | None = None
    high: float | None = None
    null: float | None = None
    span: Span = "confidence"

    @classmethod
    def of(cls, number: Any, null: float | None = None, span: Span = "confidence") -> Figure:
        """From a number or a `core_jax.Interval`."""
        parts = [getattr(number, name, None) for name in ("estimate", "low", "high")]
        ends = parts if parts[0] is not None else (number, None, None)
        value, low, high, null = (None if v is None else plain(float(v)) for v in (*ends, null))
        return cls(value, low, high, null, span)
