"""Read a file of any supported format into a Table."""

import re
from collections.abc import Mapping
from dataclasses import replace

from sheaflens.data.columns import Schema
from sheaflens.data.files import File
from sheaflens.data.formats.arrow import is_arrow, read_arrow
from sheaflens.data.formats.delimited import read_delimited
from sheaflens.data.formats.records import read_json
from sheaflens.data.formats.workbooks import is_workbook, read_workbook
from sheaflens.data.margins import without_captions
from sheaflens.data.table import Table

_NOT_READ = {".pkl", ".pickle", ".pt", ".npy", ".numbers", ".docx", ".pdf"}
_NOT_UNPACKED = {".tar", ".tgz", ".7z", ".rar", ".zst"}
_JSON_START = re.compile(r'[\s\[]*[\[{]\s*"')  # Under any name: it could pass for two columns.


def read_table(
    file: File, schema: Schema, renames: Mapping[str, str] | None = None
) -> tuple[Table, tuple[str, ...]]:
    """The table in `file`, and the first layout of `schema` that its columns match.

    `renames` gives the file's own name or position for some columns, which must then be there.
    """
    renames = renames or {}
    wanted = [[renames.get(name, name) for name in (*each, *renames)] for each in schema.layouts]
    theirs = Schema([list(dict.fromkeys(each)) for each in wanted], schema.fix)
    table = any_table(file, replace(theirs, headers=schema.layouts if renames else ()))
    if not (found := theirs.matches(table.names)):
        raise table.mismatch(theirs)
    layout = tuple(schema.layouts[theirs.layouts.index(found[0])])
    table = replace(table, renames=renames, layout=layout)
    return without_captions(table, layout), layout


def any_table(file: File, schema: Schema) -> Table:
    """The table in `file`, whatever its columns. `schema` helps to find its sheet and header."""
    table = _read(file, schema)
    if not table.rows:
        raise file.error("there are no rows of data; add some, or export the file again.")
    return table


def _read(file: File, schema: Schema) -> Table:
    if file.suffix in _NOT_READ | _NOT_UNPACKED:
        fix = "unpack it" if file.suffix in _NOT_UNPACKED else "save it as CSV, JSON or .xlsx"
        raise file.error(f"{file.suffix} files are not read; {fix}.")
    if is_workbook(file):
        return read_workbook(file, schema)
    text = None if is_arrow(file) else file.text()
    if text is not None:
        if not text.strip():
            raise file.error("the file is empty; save or export it again.")
        if file.suffix != ".json":
            file.check_size(rows=text.count("\n") - 1)
        if file.suffix in {".json", ".jsonl", ".ndjson"} or _JSON_START.match(text):
            return replace(read_json(file, text, schema), encoding=file.encoding, scripted=True)
    if file.part is not None:
        raise file.error(f"the file holds one table; leave out #{file.part}.")
    if text is None:
        return replace(read_arrow(file), scripted=True)
    return replace(read_delimited(file, text, schema), encoding=file.encoding)
