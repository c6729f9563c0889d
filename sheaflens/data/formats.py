"""Read a file of any supported format into a Table."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from sheaflens.data.delimited import read_delimited
from sheaflens.data.files import File
from sheaflens.data.table import Row, Schema, Table, filled, quote

_PACKED = {".xlsx", ".xls", ".ods", ".numbers", ".zip", ".gz", ".pkl", ".arrow"}
_JSON_START = re.compile(r'[\s\[]*[\[{]\s*"')  # Under any name: it could pass for two columns.
_CONTENT = re.compile(r"\S")


def read_table(
    file: File, schema: Schema, renames: Mapping[str, str] | None = None
) -> tuple[Table, tuple[str, ...]]:
    """The table in `file`, and the layout of `schema` that its columns match.

    `renames` gives the file's own name for some columns, which must then be there.
    """
    renames = renames or {}
    wanted = [[renames.get(name, name) for name in (*each, *renames)] for each in schema.layouts]
    theirs = replace(schema, layouts=[list(dict.fromkeys(each)) for each in wanted])
    table = _read(file, theirs)
    if not table.rows:
        raise file.error("there are no rows of data; add some, or export the file again.")
    if (layout := theirs.match(table.names)) is None:
        raise theirs.mismatch(file, table.names)
    return replace(table, renames=renames), tuple(schema.layouts[theirs.layouts.index(layout)])


def _read(file: File, schema: Schema) -> Table:
    if file.suffix in _PACKED:
        raise file.error(f"{file.suffix} files are not read; unpack it or save it as CSV UTF-8.")
    if file.suffix == ".parquet" or file.data[:4] == file.data[-4:] == b"PAR1":
        return _read_parquet(file)
    if not (text := file.text()).strip():
        raise file.error("the file is empty; save or export it again.")
    if file.suffix != ".json":
        file.check_size(rows=text.count("\n") - 1)
    if file.suffix in {".json", ".jsonl", ".ndjson"} or _JSON_START.match(text):
        return _read_json(file, text, schema)
    return read_delimited(file, text, schema)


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
        if isinstance(value, dict) and _by_index(value) and schema.match(value):
            return _from_columns(file, {name: [*cells.values()] for name, cells in value.items()})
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
    file.check_size(rows=len(items), columns=len(names))
    rows: list[Row] = [(number, [item.get(name) for name in names]) for number, item in items]
    return _table(file, names, rows, unit)


def _by_index(columns: dict[str, Any]) -> bool:
    """Whether these are objects with the same keys, as pandas writes a table by default."""
    indices = {tuple(cells) if isinstance(cells, dict) else None for cells in columns.values()}
    return len(columns) > 1 and len(indices) == 1 and None not in indices


def _from_lists(file: File, items: list[Row], unit: str, schema: Schema) -> Table:
    if schema.match(names := [str(cell) for cell in items[0][1]]):
        items = items[1:]
    elif schema.headerless:
        names = list(schema.layouts[0])
    else:
        raise file.error(f"its lists do not name their columns; {schema.fix}")
    file.check_size(rows=len(items), columns=len(names))
    for number, item in items:
        if not isinstance(item, list) or len(item) != len(names):
            problem = f"this is not a list of {len(names)} values; correct it, or use objects."
            raise file.error(problem, f"{unit} {number}")
    return _table(file, names, items, unit)


def _json_values(file: File, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line: one for JSON, many for JSON Lines."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            name = quote(Counter(name for name, _ in pairs).most_common(1)[0][0])
            raise file.error(f"an object has the key {name} twice; keep one.")
        return found

    # Numbers keep their spelling; NaN is how Python writes a missing value.
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=unique
    )
    line, start, end, count = 1, 0, 0, 0
    while content := _CONTENT.search(text, end):
        line += text.count("\n", start, content.start())
        start, count = content.start(), count + 1
        file.check_size(rows=count)
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            found = quote(text[max(start, error.pos - 15) : error.pos + 25])
            problem = (
                f"this is not valid JSON ({error.msg}, in {found}); use straight double quotes, no "
                "comments and no comma after a last item, or export the whole file again."
            )
            raise file.error(problem, f"line {error.lineno}, column {error.colno}") from None
        except RecursionError:
            raise file.error("the JSON is nested too deeply; flatten it.", f"line {line}") from None
        yield line, value
