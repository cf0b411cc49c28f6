"""Writes CSV, Parquet and xlsx. Ids read back unchanged, and never run as formulas."""

import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from tsengine.atomic import replacing
from tsengine.data import Panel
from tsengine.data.frames import Column, decoded, is_text
from tsengine.data.io import formula_escaping
from tsengine.errors import InputError

_SHEET_ROWS = 2**20 - 1  # under the header
_SHEET_DIGITS = 15
_ILLEGAL_IN_SHEET = r"[\x00-\x08\x0b\x0c\x0e-\x1f]"
_NEEDS_QUOTES = r'[",;\t\r\n]'  # a spreadsheet may also split at a semicolon or a tab


def check_workbook(path: Path | None, panel: Panel, rows: int) -> None:
    """Refuses what a workbook cannot hold."""
    if path is None or path.suffix.lower() != ".xlsx":
        return
    advice = "write .csv or .parquet"
    if rows > _SHEET_ROWS:
        raise InputError(f"{path} needs {rows:,} rows, and a sheet holds {_SHEET_ROWS:,}: {advice}")
    # Ids and column names are all the text that results take from the input.
    names = pa.array([*panel.keys.column_names, panel.time_name, panel.table.target_col])
    for column in filter(is_text, [*panel.keys.columns, names]):
        if len(found := column.filter(pc.match_substring_regex(column, _ILLEGAL_IN_SHEET))):
            raise InputError(f"a workbook cannot hold the text {found[0].as_py()!r}: {advice}")


def write(frame: pd.DataFrame, path: Path | None) -> None:
    """In the format of the path's suffix. Without a path, as CSV on standard output."""
    if path is None:
        _write_csv(frame, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        return
    writers = {".csv": _write_csv, ".parquet": _write_parquet, ".xlsx": _write_xlsx}
    with replacing(path) as staged, staged.open("wb") as file:
        writers[path.suffix.lower()](frame, file)


def _write_csv(frame: pd.DataFrame, file: IO[bytes]) -> None:
    times = {name: _as_text(column) for name, column in frame.items() if column.dtype.kind == "M"}
    _write_rows(pa.table({name: [name] for name in frame.columns}), file)  # the header
    _write_rows(pa.table({name: times.get(name, column) for name, column in frame.items()}), file)


def _write_rows(table: pa.Table, file: IO[bytes]) -> None:
    columns = [_escape_formulas(decoded(column)) for column in table.columns]
    texts = map(pc.unique, filter(is_text, columns))
    quoted = any(pc.any(pc.match_substring_regex(text, _NEEDS_QUOTES)).as_py() for text in texts)
    style = "needed" if quoted else "none"  # Arrow quotes all text or none
    options = pyarrow.csv.WriteOptions(include_header=False, quoting_style=style)
    pyarrow.csv.write_csv(pa.table(columns, names=table.column_names), file, options)


def _escape_formulas(column: Column) -> Column:
    """Prevents CSV injection. It warns, since other readers keep the apostrophe."""
    if not is_text(column):
        return column
    distinct = pc.unique(column)
    changed = distinct.filter(pc.not_equal(distinct, formula_escaping.escape(distinct)))
    if not len(changed):
        return column
    warnings.warn(
        f"CSV gets an apostrophe before {changed[0].as_py()!r}, or a spreadsheet would run it. "
        "tsengine reads it back as it was: for other programs, write .parquet or .xlsx",
        stacklevel=1,
    )
    return formula_escaping.escape(column)


def _write_parquet(frame: pd.DataFrame, file: IO[bytes]) -> None:
    pyarrow.parquet.write_table(pa.Table.from_pandas(frame, preserve_index=False), file)


def _write_xlsx(frame: pd.DataFrame, file: IO[bytes]) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter

    book = Workbook(write_only=True)
    sheet = book.create_sheet("tsengine")
    sheet.freeze_panes = "A2"
    for number in range(len(frame.columns)):
        sheet.column_dimensions[get_column_letter(number + 1)].width = 20  # or dates show as ###

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return None if pd.isna(value) else value
        text = WriteOnlyCell(sheet, value)
        text.data_type, text.quotePrefix = "s", True  # never a formula, also after an edit
        return text

    sheet.append([cell(name) for name in frame.columns])
    for row in zip(*(_sheet_values(column) for _, column in frame.items()), strict=True):
        sheet.append([cell(value) for value in row])
    book.save(file)


def _sheet_values(column: "pd.Series[Any]") -> Iterable[Any]:
    """As text, where a sheet has no such value: a zoned time, a far date, a long number."""
    if column.dtype.kind == "M":
        if column.dt.tz is not None or not 1900 < column.min().year <= column.max().year < 10**4:
            return _as_text(column)
        return column.dt.date if (column == column.dt.normalize()).all() else column
    if column.dtype.kind in "iu" and column.abs().max() >= 10**_SHEET_DIGITS:
        return _as_text(column)
    return column


def _as_text(column: "pd.Series[Any]") -> "pd.Series[Any]":
    codes, distinct = pd.factorize(column)
    return pd.Series(distinct.astype(str).take(codes))
