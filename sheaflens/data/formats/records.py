"""Read JSON and JSON Lines, in the shapes that scripts and pandas write."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from sheaflens.data.cells import quote
from sheaflens.data.columns import Schema, looks_like_header
from sheaflens.data.files import File
from sheaflens.data.formats.grid import SAMPLED, from_grid, not_empty
from sheaflens.data.table import Row, Table, too_many

_CONTENT = re.compile(r"\S")
_DEEPEST = 3  # levels of objects around the list of records


def read_json(file: File, text: str, schema: Schema) -> Table:
    items, unit = list(_values(file, text)), "line"
    if len(items) == 1:
        value = items[0][1]
        if isinstance(value, dict) and (tables := dict(_tables(value, schema))):
            fitting = [name for name, each in tables.items() if _is_named(each, schema)]
            value = tables[file.choose("list", tables, fitting)]
        if isinstance(value, dict) and (columns := _columns(value)) is not None:
            file.check_size(rows=max(map(len, columns), default=0), columns=len(columns))
            rows = not_empty(list(enumerate(zip_longest(*columns), 1)))
            return Table(file, list(value), rows, "record")
        if isinstance(value, list) and not all(isinstance(each, str) for each in value):
            items, unit = list(enumerate(value, 1)), "record"
    file.check_size(rows=len(items))
    items = [(number, item) for number, item in items if item not in (None, [], {})]
    lists = sum(isinstance(item, list) for _, item in items) > len(items) / 2
    size = Counter(len(item) for _, item in items if isinstance(item, list)).most_common(1)
    bad = [
        number
        for number, item in items
        if not isinstance(item, list if lists else dict) or (lists and len(item) != size[0][0])
    ]
    if too_many(len(bad), len(items)):
        expected = f"a list of {size[0][0]} values" if lists else "a JSON object"
        raise file.error(f"this is not {expected}; {schema.fix}", f"{unit} {bad[0]}")
    skipped = set(bad)
    items = [item for item in items if item[0] not in skipped]
    table = _from_lists(file, items, unit, schema) if lists else _from_objects(file, items, unit)
    return replace(table, left_out={**table.left_out, "not valid as a record": bad})


def _from_objects(file: File, items: list[tuple[int, Any]], unit: str) -> Table:
    names = list(dict.fromkeys(name for _, item in items for name in item))
    file.check_size(rows=len(items), columns=len(names))
    rows: list[Row] = [(number, [item.get(name) for name in names]) for number, item in items]
    return Table(file, names, not_empty(rows), unit)


def _from_lists(file: File, items: list[Row], unit: str, schema: Schema) -> Table:
    if not (rows := not_empty(items)):
        return Table(file, [], [], unit)
    first, *below = (cells for _, cells in rows[:SAMPLED])
    # Scripts seldom write a header into a list, so it takes more than two rows to show one.
    headed = schema.shares_a_name(first) or schema.is_header(first)
    headed = headed or (len(below) > 2 and looks_like_header(first, below))
    return from_grid(file, rows, (0, headed), unit)


def _tables(value: dict[str, Any], schema: Schema, depth: int = 1) -> Iterator[tuple[str, Any]]:
    """What could be the table in an object, each under the keys that lead to it."""
    if schema.is_header(value):
        lists = {name: each for name, each in value.items() if isinstance(each, list)}
        yield "", lists if schema.is_header(lists) else value  # Columns may stand beside a version.
        return
    names, rows = value.get("columns"), value.get("data")
    if isinstance(rows, list) and all(isinstance(each, list) for each in (names, *rows)):
        yield "", [names, *rows]  # pandas' "split"
        return
    inner = list(value.values())
    if inner and all(isinstance(each, dict) and _is_record(each, schema) for each in inner):
        yield "", inner  # pandas' "index", or records under their ids
        return
    for name, each in value.items():
        if isinstance(each, list) and each and isinstance(each[0], dict | list):
            yield name, each
        elif isinstance(each, dict) and depth < _DEEPEST:
            for path, table in _tables(each, schema, depth + 1):
                yield f"{name}.{path}".removesuffix("."), table


def _is_record(value: dict[str, Any], schema: Schema) -> bool:
    return schema.is_header(value) and _columns(value) is None


def _is_named(table: Any, schema: Schema) -> bool:
    """Whether a list of records, or an object of columns, has the names of a layout."""
    first = table[0] if isinstance(table, list) and table else table
    return isinstance(first, dict | list) and schema.is_header(first)


def _columns(value: dict[str, Any]) -> list[list[Any]] | None:
    """The cells of an object of columns: lists, or objects by index, as pandas writes."""
    columns = list(value.values())
    if all(isinstance(each, list) for each in columns):
        return columns
    indices = {frozenset(each) if isinstance(each, dict) else None for each in columns}
    if len(columns) > 1 and len(indices) == 1 and None not in indices:
        return [[each[index] for index in columns[0]] for each in columns]
    return None


def _values(file: File, text: str) -> Iterator[tuple[int, Any]]:
    """Each top-level value with its line. A broken line of JSON Lines comes as its text."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            name = quote(Counter(name for name, _ in pairs).most_common(1)[0][0])
            raise file.error(f"an object has the key {name} twice; keep one.")
        return found

    # Numbers keep their spelling; NaN is how Python writes a missing value.
    decoder = json.JSONDecoder(
        parse_int=str, parse_float=str, parse_constant=lambda _: None, object_pairs_hook=unique
    )
    try:
        if (lines := _lines(decoder, text)) is not None:
            yield from lines
            return
        line, start, end, count = 1, 0, 0, 0
        while content := _CONTENT.search(text, end):
            line += text.count("\n", start, content.start())
            start, count = content.start(), count + 1
            file.check_size(rows=count)
            value, end = decoder.raw_decode(text, start)
            yield line, value
    except json.JSONDecodeError as error:
        found = quote(text[max(start, error.pos - 15) : error.pos + 25])
        problem = (
            f"this is not valid JSON ({error.msg}, in {found}); use straight double quotes, no "
            "comments and no comma after a last item, or export the whole file again."
        )
        raise file.error(problem, f"line {error.lineno}, column {error.colno}") from None
    except RecursionError:
        raise file.error("the JSON is nested too deeply; flatten it.") from None


def _lines(decoder: json.JSONDecoder, text: str) -> list[tuple[int, Any]] | None:
    """The values of JSON Lines, or None unless most lines are a whole object or list."""
    values: list[tuple[int, Any]] = []
    broken = 0
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            # A comma after a line is a slip, unless the first line opened a list around them all.
            opened = values and isinstance(values[0][1], str)
            value = decoder.decode(line if opened else line.rstrip().removesuffix(","))
        except json.JSONDecodeError:
            value = line
        broken += not isinstance(value, dict | list)
        values.append((number, value))
        if len(values) == SAMPLED and too_many(broken, SAMPLED):
            break
    return None if too_many(broken, len(values)) else values
