"""Excel workbooks, as text cells like a CSV file's."""

import datetime
import itertools
import zipfile
import zlib
from typing import IO, Any

import pyarrow as pa

from tsengine.data.infer.column_roles import at_most_one
from tsengine.data.io.header import Header
from tsengine.data.io.sheet import check_width, trim
from tsengine.data.messages import format_names
from tsengine.errors import InputError, option
from tsengine.quiet import ignoring_warnings


def read_workbook(file: IO[bytes], sheet: str | None, header: bool | None) -> pa.Table:
    try:
        import openpyxl
    except ImportError:
        advice = "reading xlsx needs openpyxl: pip install openpyxl"
        raise ModuleNotFoundError(advice, name="openpyxl") from None
    try:
        with ignoring_warnings():  # about styles that it does not keep
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            rows = list(_rows(_sheet(book, sheet)))
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"it is damaged, or not an xlsx workbook ({error})") from error
    columns = [list(map(_text, column)) for column in itertools.zip_longest(*rows)]
    columns = [column for column in columns if any(column)]
    check_width(len(columns))
    cells = trim(pa.table({str(number): column for number, column in enumerate(columns)}))
    found = Header.of(cells, header)
    return found.name(cells.slice(found.skip))


def _sheet(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name in sheets:
        return sheets[name]
    if name is not None:
        known = format_names(sheets)
        raise InputError(f"{option('sheet')} names {name!r}, which is not among {known}")
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    used = [title for title in visible if next(_rows(sheets[title]), None)]
    if not used:
        raise InputError("it is empty")
    return sheets[at_most_one(used, "table", "sheet")[0]]


def _rows(sheet: Any) -> Any:
    sheet.reset_dimensions()  # some programs state a smaller size than the sheet has
    rows = sheet.iter_rows(values_only=True)
    return (row for row in rows if any(cell is not None for cell in row))


def _text(cell: object) -> str:
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return "" if cell is None else str(cell)
