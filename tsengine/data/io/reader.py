"""`te.read`: from a file of any layout to the long format."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import pandas as pd

from tsengine.data.frames import InputFrame
from tsengine.data.infer.column_roles import find_covariates, resolve_columns, resolve_positions
from tsengine.data.infer.column_types import column_type
from tsengine.data.infer.decimal_marks import DECIMAL_MARKS, DecimalMarks
from tsengine.data.io.files import load
from tsengine.data.io.long import LongTable, read_inputs
from tsengine.data.io.wide import from_columns, from_rows, has_series_in_rows
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.table_options import Table
from tsengine.errors import InputError, check_choice, option, prefixed

Columns: TypeAlias = str | int | Sequence[str | int]
Layout: TypeAlias = Literal["long", "columns", "rows"]

_LOAD_OPTIONS = ("encoding", "separator", "header", "sheet")


def read(
    path: str | os.PathLike[str],
    *,
    id_col: Columns | None = None,
    time_col: Columns | None = None,
    target_col: Columns | None = None,
    inputs: Columns = (),
    past_inputs: Columns = (),
    static: Columns = (),
    categorical: Columns = (),
    layout: Layout | None = None,
    date_format: str | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """A CSV, Parquet or xlsx file as `unique_id`, `ds`, `y`, and its other columns.

    Columns are given by name or by number, from 1. `layout` says whether the file is `"long"`, or
    has a series in each of its `"columns"` or `"rows"`; several `target_col` are a series each.

    >>> from pathlib import Path
    >>> _ = Path("sales.csv").write_text("sku;day;kg\\na;2024-01-01;2,5\\na;2024-01-02;3,0\\n")
    >>> read("sales.csv")  # [rows, 3]
      unique_id         ds    y
    0         a 2024-01-01  2.5
    1         a 2024-01-02  3.0
    """
    options: dict[str, Any] = locals().copy()
    long = read_long(**options)
    shared = long.values is None and not long.table.id_cols  # future inputs, for any series
    return long.to_pandas().drop(columns="unique_id") if shared else long.to_pandas()


def read_long(path: str | os.PathLike[str], **options: Any) -> LongTable:
    """It takes the options of `read`."""
    layout, decimal = options.get("layout"), options.get("decimal")
    check_choice(option("layout"), layout, (*get_args(Layout), None))
    check_choice(option("decimal"), decimal, DECIMAL_MARKS)
    with prefixed(os.fspath(path)):
        cells, typed, separator = load(path, *map(options.get, _LOAD_OPTIONS))
        if not len(cells):
            raise InputError("it has no rows under its header")
        if separator and cells.num_columns == 1 and column_type(cells[0]) in ("text", "dates"):
            raise InputError(
                f"it has one column, and no numbers: name its separator with {option('separator')}"
            )
        source, marks = InputFrame(cells), DecimalMarks.of(cells, decimal, separator)
        columns = resolve_positions(source.names, options)
        targets = columns.pop("target_col", [])
        target = targets[0] if len(targets) == 1 else None
        table = Table(**columns, target_col=target, date_format=options.get("date_format"))
        table = find_covariates(source.names, table)
        if options.get("target_col") == "":
            long = _from_future(source, table, marks)
        elif layout == "columns" or (layout is None and len(targets) > 1):
            long = from_columns(source, table, targets, marks)
        elif len(targets) > 1:
            raise InputError(
                f"{option('target_col')} names one column with {option('layout', layout)}"
            )
        elif layout == "rows" or (layout is None and has_series_in_rows(source, table)):
            long = from_rows(source, table, marks)
        else:
            long = _from_long(source, table, marks)
    return long if typed else dataclasses.replace(long, marks=marks)


def _from_long(source: InputFrame, table: Table, marks: DecimalMarks) -> LongTable:
    table = resolve_columns(source, table, from_file=True)
    index, target = RowIndex.of(source, table), str(table.target_col)
    taken = (*table.id_cols, *table.time_cols, target)
    others = {name: source[name] for name in source.names if name not in taken}
    others |= read_inputs(source, table, index, marks)
    return LongTable(index, marks.parse(source[target], target, index.name_row), others, table)


def _from_future(source: InputFrame, table: Table, marks: DecimalMarks) -> LongTable:
    """A file of inputs. The first stands in for the target while the other columns are found."""
    if not table.inputs:
        raise InputError(
            f"with {option('target_col', '')}, name the columns to read with {option('inputs')}"
        )
    first, *rest = table.inputs
    found = resolve_columns(source, Table(table.id_col, table.time_col, first, rest, table.static))
    table = dataclasses.replace(
        table, id_col=found.id_col, time_col=found.time_col, target_col=first
    )
    index = RowIndex.of(source, table)
    others = {name: source[name] for name in source.names if name not in table.key_cols}
    return LongTable(index, None, others | read_inputs(source, table, index, marks), table)
