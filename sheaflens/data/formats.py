"""Read a file of any supported format into a Table."""

import json
import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

from sheaflens.data.delimited import read_delimited
from sheaflens.data.files import File
from sheaflens.data.table import Row, Schema, Table, filled

_PACKED = {".xlsx", ".xls", ".ods", ".numbers", ".zip", ".gz", ".pkl", ".arrow"}
_CONTENT = re.compile(r"\S")
# Numbers keep their spelling; NaN is how Python writes a missing value.
_JSON = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


def read_table(file: File, schema: Schema) -> tuple[Table, tuple[str, ...]]:
    """The table in `file`, and the layout of `schema` that its columns match."""
    if file.suffix in _PACKED:
        raise file.error(f"{file.suffix} files are not read; unpack it or save it as CSV UTF-8.")
    if file.suffix == ".parquet" or file.data[:4] == file.data[-4:] == b"PAR1":
        table = _read_parquet(file)
    elif not (text := file.text()).strip():
        raise file.error("the file is empty; save or export it again.")
    elif file.suffix in {".json", ".jsonl", ".ndjson"}:
        table = _read_json(file, text, schema)
    else:
        table = read_delimited(file, text, schema)
    if not table.rows:
        raise file.error("there are no rows of data; add some, or export the file again.")
    if (layout := schema.match(table.names)) is None:
        raise schema.mismatch(file, table.names)
    return table, tuple(layout)


def _table(file: File, names: list[str], rows: list[Row], unit: str = "record") -> Table:
    return Table(file, names, [row for row in rows if any(map(filled, row[1]))], unit)


def _from_columns(file: File, columns: dict[str, list[Any]]) -> Table:
    file.check_size(rows=max(map(len, columns.values()), default=0), columns=len(columns))
    return _table(file, list(columns), list(enumerate(zip_longest(*columns.values()), 1)))


def _read_parquet(file: File) -> Table:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        parquet = pq.ParquetFile(pa.BufferReader(file.data))
        file.check_size(rows=parquet.metadata.num_rows, columns=len(parquet.schema_arrow))
        batches, size = [], 0
        for batch in parquet.iter_batches(1024):  # Only unpacking shows the true size.
            batches.append(batch)
            size += batch.nbytes
            file.check_size(size=size)
        data = pa.Table.from_batches(batches, parquet.schema_arrow)
        rows = zip(*(column.to_pylist() for column in data.columns), strict=True)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise file.error("this is not a whole Parquet file; download or save it again.") from error
    return _table(file, data.column_names, list(enumerate(rows, 1)))


def _read_json(file: File, text: str, schema: Schema) -> Table:
    items, unit = list(_json_values(file, text)), "line"
    if len(items) == 1:
        value = items[0][1]
        if isinstance(value, dict) and not schema.match(value):  # {"data": [...]} and the like
            lists = [each for each in value.values() if isinstance(each, list)]
            value = lists[0] if len(lists) == 1 else value
        if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
            return _from_columns(file, value)
        if isinstance(value, list) and not all(isinstance(each, str) for each in value):
            items, unit = list(enumerate(value, 1)), "record"
    file.check_size(rows=len(items))
    items = [(number, item) for number, item in items if item not in (None, [], {})]
    if items and isinstance(items[0][1], list):
        return _from_lists(file, items, unit, schema)
    for number, item in items:
        if not isinstance(item, dict):
            raise file.error(f"this is not a JSON object; {schema.fix}", f"{unit} {number}")
    names = list(dict.fromkeys(name for _, item in items for name in item))
    file.check_size(columns=len(names))
    rows: list[Row] = [(number, [item.get(name) for name in names]) for number, item in items]
    return _table(file, names, rows, unit)


def _from_lists(file: File, items: list[Row], unit: str, schema: Schema) -> Table:
    if schema.match(names := [str(cell) for cell in items[0][1]]):
        items = items[1:]
    elif schema.headerless:
        names = list(schema.layouts[0])
    else:
        raise file.error(f"its lists do not name their columns; {schema.fix}")
    file.check_size(columns=len(names))
    for number, item in items:
        if not isinstance(item, list) or len(item) != len(names):
            problem = f"this is not a list of {len(names)} values; correct it, or use objects."
            raise file.error(problem, f"{unit} {number}")
    return _table(file, names, items, unit)


def _json_values(file: File, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line: one for JSON, many for JSON Lines."""
    line, start, end, count = 1, 0, 0, 0
    while content := _CONTENT.search(text, end):
        line += text.count("\n", start, content.start())
        start, count = content.start(), count + 1
        file.check_size(rows=count)
        try:
            value, end = _JSON.raw_decode(text, start)
        except json.JSONDecodeError as error:
            problem = f"this is not valid JSON ({error.msg}); correct it or export it again."
            raise file.error(problem, f"line {error.lineno}, column {error.colno}") from None
        except RecursionError:
            raise file.error("the JSON is nested too deeply; flatten it.", f"line {line}") from None
        yield line, value
