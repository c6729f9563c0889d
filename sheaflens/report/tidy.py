"""A Result as a table with a row for each figure, and that table as Parquet and CSV."""

import csv
import io
import re
from typing import Any

import pyarrow as pa

from sheaflens.results.result import Result

FIGURE_COLUMNS = {"figure": "string", **dict.fromkeys(("value", "low", "high", "null"), "float64")}
SWEEP_COLUMNS = {
    **dict.fromkeys(("model", "data", "protocol"), "string"),
    "layer": "int64",
    "restriction": "string",
    **dict.fromkeys(("k", "m", "seed"), "int64"),
    **FIGURE_COLUMNS,
    **dict.fromkeys(("p", "p_holm"), "float64"),
    "error": "string",
}
# What a spreadsheet would run as a formula, or turn into a number or a date.
_NOT_KEPT_AS_TEXT = re.compile(r"[=+\-@\t\r]|\.?\d[\d.,:/eE+\- ]*$")


def as_arrow(result: Result) -> pa.Table:
    if result.study == "sweep":
        schema = pa.schema(SWEEP_COLUMNS.items(), metadata={"sheaflens.format_version": "1"})
        return pa.table(result.details["table"], schema)
    rows = [{"figure": name, **vars(figure)} for name, figure in result.summary.items()]
    return pa.Table.from_pylist(rows, pa.schema(FIGURE_COLUMNS.items()))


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
