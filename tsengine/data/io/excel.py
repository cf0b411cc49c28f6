"""Excel workbooks, as text cells like a CSV file's."""

import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Sequence
from typing import IO, Any

import pyarrow as pa

from tsengine.data.infer.column_names import at_most_one
from tsengine.data.io.sheet import check_width, trim
from tsengine.data.messages import format_names
from tsengine.errors import InputError, option

_DRIFT = 300_000  # microseconds: times in steps below a second stray further from a whole one


def read_workbook(file: IO[bytes], sheet: str | None, skip_rows: int) -> tuple[pa.Table, int]:
    """The cells, without blank rows; and the year from which the workbook counts its dates."""
    try:
        import openpyxl
    except ImportError:
        advice = "reading xlsx needs openpyxl: pip install openpyxl"
        raise ModuleNotFoundError(advice, name="openpyxl") from None
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles that it does not keep
            book = openpyxl.load_workbook(file, read_only=True)
            chosen = _sheet(book, sheet)
            rows = list(_rows(chosen, skip_rows))
            if any(map(_may_be_formula, itertools.chain.from_iterable(rows))):
                saved = openpyxl.load_workbook(file, read_only=True, data_only=True)[chosen.title]
                rows = _results(rows, _rows(saved, skip_rows, values_only=False), file)
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, KeyError, OSError, SyntaxError, ValueError) as error:
        raise InputError(f"it is damaged, or not an xlsx workbook ({error})") from error
    columns = map(_texts, itertools.zip_longest(*filter(_is_used, rows)))
    used = [column for column in columns if any(column)]
    check_width(len(used))
    return trim(pa.table({str(n): column for n, column in enumerate(used)})), book.epoch.year


def _sheet(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name in sheets:
        return sheets[name]
    if name is not None:
        known = format_names(sheets)
        raise InputError(f"{option('sheet')} names {name!r}, which is not among {known}")
    visible = [title for title, sheet in sheets.items() if sheet.sheet_state == "visible"]
    used = [title for title in visible if any(map(_is_used, _rows(sheets[title])))]
    if not used:
        raise InputError("it is empty")
    return sheets[at_most_one(used, "table", "sheet")[0]]


def _rows(sheet: Any, skip: int = 0, values_only: bool = True) -> Any:
    sheet.reset_dimensions()  # some programs state a smaller size than the sheet has
    return sheet.iter_rows(min_row=skip + 1, values_only=values_only)


def _is_used(row: Sequence[object]) -> bool:
    return any(cell is not None for cell in row)


def _may_be_formula(cell: object) -> bool:
    """An array formula, or a data table's, is an object with the range that it fills."""
    return cell.startswith("=") if isinstance(cell, str) else hasattr(cell, "ref")


def _results(written: list[Any], saved: Any, file: IO[bytes]) -> list[Any]:
    """The rows with each formula's saved result. Libraries that write formulas save none, or 0."""
    rows, formulas = [], []
    for row, cells in zip(written, saved, strict=True):
        rows.append([cell.value for cell in cells])
        pairs = zip(row, cells, strict=True)
        formulas += [cell for own, cell in pairs if _may_be_formula(own) and own != cell.value]
    stale = [cell for cell in formulas if cell.value is None and cell.data_type != "str"]
    if formulas and all(map(_is_zero, formulas)):
        book = zipfile.ZipFile(file).read("xl/workbook.xml")
        stale = formulas if re.search(rb'fullCalcOnLoad="(1|true)"', book) else stale
    if stale:
        raise InputError(
            f"the formula in cell {stale[0].coordinate} was never computed: open the workbook in "
            "a spreadsheet program, recalculate it, and save it"
        )
    return rows


def _is_zero(cell: Any) -> bool:
    return cell.value in (0, datetime.time())  # the second, in the format of a date


def _texts(cells: Sequence[object]) -> list[str]:
    """Times that were made by adding 1/24 drift by milliseconds, which are rounded away."""
    fractions = (cell.microsecond for cell in cells if isinstance(cell, datetime.datetime))
    drifts = all(min(fraction, 10**6 - fraction) < _DRIFT for fraction in fractions)
    return [_text(cell, drifts) for cell in cells]


def _text(cell: object, rounded: bool) -> str:
    if not isinstance(cell, datetime.datetime):
        return "" if cell is None else str(cell)
    if rounded and cell.microsecond and cell.year < datetime.MAXYEAR:
        cell = (cell + datetime.timedelta(microseconds=_DRIFT)).replace(microsecond=0)
    return cell.isoformat(" ").removesuffix(" 00:00:00")
