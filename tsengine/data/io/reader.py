"""`te.read`: from a file of any layout to the long format."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.frames import InputFrame
from tsengine.data.infer.column_roles import (
    by_position,
    find_columns,
    find_covariates,
    resolve_columns,
    resolve_positions,
)
from tsengine.data.infer.column_types import column_type
from tsengine.data.infer.decimal_marks import DECIMAL_MARKS, DecimalMarks
from tsengine.data.io.files import LOAD_OPTIONS, FileTable, load
from tsengine.data.io.header import advice_on_margins
from tsengine.data.io.long import LongTable, read_inputs
from tsengine.data.io.wide import from_columns, from_rows, has_series_in_rows
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.table_options import Marks, Table
from tsengine.errors import InputError, check_choice, option, prefixed

Columns: TypeAlias = str | int | Sequence[str | int]
Layout: TypeAlias = Literal["long", "columns", "rows"]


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
    skip_rows: int | None = None,
    skip_footer: int | None = None,
    fill_down: Columns = (),
    na_values: Marks = (),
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
    return read_long(**options).to_pandas()


def read_long(path: str | os.PathLike[str], **options: Any) -> LongTable:
    """It takes the options of `read`, a `timezone`, and a `likely_decimal` for unclear numbers."""
    check_choice(option("layout"), options.get("layout"), (*get_args(Layout), None))
    check_choice(option("decimal"), options.get("decimal"), DECIMAL_MARKS)
    with prefixed(os.fspath(path)):
        file = load(path, **{key: options.get(key) for key in LOAD_OPTIONS})
        file = file._replace(columns=_filled_down(file.columns, options.get("fill_down")))
        try:
            return _from_file(file, options)
        except InputError as error:
            advice = "" if file.typed else advice_on_margins(file.columns)
            raise InputError(f"{error}{advice}") from error.__cause__


def _from_file(file: FileTable, options: dict[str, Any]) -> LongTable:
    cells, layout, date_format = file.columns, options.get("layout"), options.get("date_format")
    if not len(cells):
        raise InputError("it has no rows under its header")
    if file.separator and cells.num_columns == 1 and column_type(cells[0]) in ("text", "dates"):
        raise InputError(
            f"it has one column, and no numbers: name its separator with {option('separator')}"
        )
    if date_format == "excel" and file.counts_from_1904:
        date_format = "excel1904"
    source = InputFrame(cells)
    columns = resolve_positions(source.names, options)
    targets = columns.pop("target_col", [])
    columns |= {"target_col": targets[0] if len(targets) == 1 else None}
    columns |= {key: options[key] for key in ("na_values", "timezone") if key in options}
    table = Table(**columns, date_format=date_format)
    table = find_covariates(source.names, table)
    marks = DecimalMarks.of(cells, options.get("decimal"), file.separator, table.marks)
    marks = dataclasses.replace(marks, inferred=marks.inferred or options.get("likely_decimal"))
    if options.get("target_col") == "":
        long = _from_future(source, table, marks)
    elif layout == "columns" or (layout is None and len(targets) > 1):
        long = from_columns(source, table, targets, marks)
    elif len(targets) > 1:
        raise InputError(f"{option('target_col')} names one column with {option('layout', layout)}")
    elif layout == "rows" or (layout is None and has_series_in_rows(source, table)):
        long = from_rows(source, table, marks)
    else:
        long = _from_long(source, table, marks)
    return long if file.typed else dataclasses.replace(long, marks=marks)


def _filled_down(cells: pa.Table, columns: Columns | None) -> pa.Table:
    """In these columns, an empty cell repeats the one above it."""
    names = cells.column_names
    for name in find_columns(names, by_position(names, "fill_down", columns), "fill_down"):
        column = cells[number := names.index(name)]
        own = np.where(pc.is_null(column, nan_is_null=True), 0, np.arange(len(cells)))
        cells = cells.set_column(
            number, cells.field(number), column.take(np.maximum.accumulate(own))
        )
    return cells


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
