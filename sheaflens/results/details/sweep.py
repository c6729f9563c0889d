"""A sweep's two tables. Each is stored by column, under the topics "table" and "comparisons"."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Row:
    """One figure of one cell or, with `error`, a cell that failed.

    `p`, `p_holm` and `outcome` are those of the answer that the figure belongs to. `p` is for this
    cell alone, and the other two allow for all the cells. `depth` is the layer as a share of the
    model's layers, `tensor` its name in a user's file, and `decomposition` where its fit is saved.
    """

    model: str | None = None
    data: str | None = None
    protocol: str | None = None
    layer: int | None = None
    restriction: str | None = None
    k: int | None = None
    m: int | None = None
    seed: int | None = None
    figure: str | None = None
    value: float | None = None
    low: float | None = None
    high: float | None = None
    null: float | None = None
    p: float | None = None
    p_holm: float | None = None
    error: str | None = None
    span: str | None = None
    outcome: str | None = None
    depth: float | None = None
    tensor: str | None = None
    decomposition: str | None = None

    @property
    def subject(self) -> str:
        return ", ".join(filter(None, (self.model, self.data, self.protocol)))

    @property
    def choice(self) -> str:
        return f"{self.restriction}, k {self.k}, m {self.m}"


@dataclass(frozen=True, slots=True)
class Difference:
    """A model's figure minus the baseline model's at the nearest depth, over all seeds.

    For the figures overlap.h0 and overlap.h1, `value` is how much of the subspace the two share.
    """

    baseline: str
    model: str
    data: str
    protocol: str
    baseline_layer: int
    layer: int
    depth: float
    restriction: str
    k: int
    m: int
    figure: str
    value: float | None
    low: float | None = None
    high: float | None = None
    null: float | None = None
    span: str | None = None
    p: float | None = None
    p_holm: float | None = None

    @property
    def choice(self) -> str:
        return f"{self.restriction}, k {self.k}, m {self.m}"


def as_columns(rows: Sequence[T], kind: type[T]) -> dict[str, list[Any]]:
    names = (field.name for field in fields(kind))  # type: ignore[arg-type]
    return {name: [getattr(row, name) for row in rows] for name in names}


def as_rows(columns: Mapping[str, Sequence[Any]], kind: type[T]) -> list[T]:
    lines = zip(*columns.values(), strict=True)
    return [msgspec.convert(dict(zip(columns, line, strict=True)), kind) for line in lines]
