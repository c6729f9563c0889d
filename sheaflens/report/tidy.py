"""A Result as a table with a row for each figure, and that table as Parquet and CSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, get_args

import pyarrow as pa

from sheaflens.results.details.sweep import Difference, Row
from sheaflens.results.result import Result


def _columns(kind: type) -> dict[str, str]:
    types: dict[Any, str] = {str: "string", int: "int64", float: "float64"}
    return {f.name: types[(get_args(f.type) or [f.type])[0]] for f in fields(kind)}


FIGURE_COLUMNS = {"figure": "string", **dict.fromkeys(("value", "low", "high", "null"), "float64")}
SWEEP_COLUMNS, COMPARISON_COLUMNS = _columns(Row), _columns(Difference)
# What a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_KEPT_AS_TEXT = re.compile(r"[=+\-@\t\r]|\.?\d[\d.,:/eE+\- ]*$")


def as_arrow(result: Result) -> pa.Table:
    if result.study == "sweep":
        return from_columns(result.details["table"], SWEEP_COLUMNS)
    rows = [{"figure": name, **vars(figure)} for name, figure in result.summary.items()]
    return pa.Table.from_pylist(rows, pa.schema(FIGURE_COLUMNS.items()))


def from_columns(columns: Mapping[str, Sequence[Any]], types: Mapping[str, str]) -> pa.Table:
    """A column that an earlier release did not store is left empty."""
    empty = [None] * len(columns["figure"])
    schema = pa.schema(types.items(), metadata={"sheaflens.format_version": "2"})
    return pa.table({name: columns.get(name, empty) for name in types}, schema)


def as_parquet(table: pa.Table) -> bytes:
    import pyarrow.parquet as pq

    pq.write_table(table, file := io.BytesIO())
    return file.getvalue()


def as_csv(table: pa.Table) -> bytes:
    """With the byte-order mark by which a spreadsheet knows UTF-8."""
    lines = zip(*table.to_pydict().values(), strict=True)
    writer = csv.writer(text := io.StringIO())
    writer.writerows([table.column_names, *(map(_guarded, line) for line in lines)])
    return text.getvalue().encode("utf-8-sig")


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _NOT_KEPT_AS_TEXT.match(cell) else cell
