"""Read the sheet of an Excel or OpenDocument workbook that holds the data."""

import datetime
import io
import re
import zipfile
from typing import Any

from sheaflens.data.columns import HEADER_WITHIN, Schema
from sheaflens.data.files import DAMAGED, File
from sheaflens.data.formats.grid import find_start, from_grid, not_empty
from sheaflens.data.table import Row, Table
from sheaflens.errors import InputError

_ZIP, _OLD_EXCEL = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_FILLED_CELL = re.compile(rb'<c r="([A-Z]+)(\d+)"[^>/]*>')


def is_workbook(file: File) -> bool:
    """Many programs give the name .xls to tab-separated text, so there the content decides."""
    return file.suffix in (".xlsx", ".ods") or file.data.startswith((_ZIP, _OLD_EXCEL))


def read_workbook(file: File, schema: Schema) -> Table:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    broken: tuple[type[Exception], ...] = (CalamineError, *DAMAGED)
    try:
        _check_size(file)
        book = CalamineWorkbook.from_filelike(io.BytesIO(file.data))
        sheets = {
            sheet.name: rows
            for sheet in book.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible or file.part
            if (rows := _rows(file, book, sheet.name))
        }
    except InputError:
        raise
    except broken:
        raise file.error(
            "this is not a whole workbook, or it has a password; save it again as .xlsx or CSV."
        ) from None
    headed = [
        name
        for name, rows in sheets.items()
        if any(schema.is_header(cells) for _, cells in rows[:HEADER_WITHIN])
    ]
    rows = sheets[file.choose("sheet", sheets, headed)]
    return from_grid(file, rows, find_start(rows, schema), "row")


def _check_size(file: File) -> None:
    """Calamine fills the rectangle around a sheet's cells, so a far cell could use all memory."""
    if not file.data.startswith(_ZIP):
        return
    with zipfile.ZipFile(io.BytesIO(file.data)) as archive:
        file.check_size(size=sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            if "worksheets/" in name and (cells := _FILLED_CELL.findall(archive.read(name))):
                columns = max(
                    sum((letter - 64) * 26**place for place, letter in enumerate(letters[::-1]))
                    for letters in {letters for letters, _ in cells}
                )
                file.check_size(rows=max(int(row) for _, row in cells), columns=columns)


def _rows(file: File, book: Any, name: str) -> list[Row]:
    from python_calamine import MergedCellsNotSupported

    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=True)
        merged = sheet.merged_cell_ranges
    except MergedCellsNotSupported:  # in OpenDocument
        sheet, merged = book.get_sheet_by_name(name, load_merged_cells=False), []
    file.check_size(rows=sheet.height, columns=sheet.width)
    grid = [list(map(_as_shown, cells)) for cells in sheet.to_python(skip_empty_area=False)]
    for (top, left), (bottom, _) in merged:  # A cell merged downwards belongs to each of its rows.
        for cells in grid[top + 1 : bottom + 1]:
            cells[left : left + 1] = grid[top][left : left + 1]
    return not_empty(list(enumerate(grid, 1)))


def _as_shown(cell: object) -> object:
    """A workbook stores 1900 as 1900.0."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return str(cell) if isinstance(cell, datetime.date | datetime.time) else cell
