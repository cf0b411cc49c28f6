"""From a file to a pandas frame in the long format."""

import contextlib
import dataclasses
import os
from collections.abc import Container, Sequence
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import pandas as pd
import pyarrow as pa

from tsengine.data.frames import ATTRS, Column, InputFrame, is_text
from tsengine.data.infer.column_types import column_type, holds_quantities
from tsengine.data.infer.columns import (
    SeveralTargets,
    by_number,
    infer_times,
    is_row_number,
    normalize_name,
    settle,
)
from tsengine.data.infer.decimal_marks import DecimalMarks, check_decimal
from tsengine.data.io.files import load
from tsengine.data.io.wide import Long, from_columns, from_rows, period_columns
from tsengine.data.parse.ids import labels_of
from tsengine.data.parse.rows import Rows
from tsengine.data.parse.times import YEARS
from tsengine.data.table import STANDARD_NAMES, Table
from tsengine.errors import InputError, option

Columns: TypeAlias = str | int | Sequence[str | int]
Layout: TypeAlias = Literal["long", "columns", "rows"]

LAYOUTS = ("long", "columns", "rows")


def read(
    path: str | os.PathLike[str],
    *,
    id_col: Columns | None = None,
    time_col: Columns | None = None,
    target_col: Columns | None = None,
    inputs: Columns = (),
    static: Columns = (),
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
    """
    if layout not in (None, *LAYOUTS):
        raise InputError(f"{option('layout')} is one of {', '.join(LAYOUTS)}, not {layout!r}")
    check_decimal(decimal)
    try:
        columns, typed, separator = load(
            Path(path).expanduser(), encoding, separator, header, sheet
        )
        if not len(columns):
            raise InputError("it has no rows under its header")
        if separator and columns.num_columns == 1 and column_type(columns[0]) in ("text", "dates"):
            raise InputError(
                f"it has one column, and no numbers: name its separator with {option('separator')}"
            )
        source = InputFrame(columns)
        named = partial(by_number, source.names)
        targets = named("target_col", target_col)
        table = Table(
            id_col=None if id_col is None else named("id_col", id_col),
            time_col=None if time_col is None else named("time_col", time_col),
            target_col=targets[0] if len(targets) == 1 else None,
            inputs=named("inputs", inputs),
            static=named("static", static),
            date_format=date_format,
        )
        marks = DecimalMarks.of(columns, decimal, separator)
        if target_col == "":
            return _inputs_alone(source, table, marks, typed)
        if layout == "columns" or (layout is None and len(targets) > 1):
            long = from_columns(source, table, targets, marks)
        elif len(targets) > 1:
            raise InputError(
                f"{option('target_col')} names one column with {option('layout', layout)}"
            )
        elif layout == "rows" or (layout is None and _has_series_in_rows(source, table)):
            long = from_rows(source, table, marks)
        else:
            long = _from_long(source, table, marks)
        return _frame(long, None if typed else marks)
    except ValueError as error:
        raise InputError(f"{os.fspath(path)}: {error}") from None


def _has_series_in_rows(source: InputFrame, table: Table) -> bool:
    if table.time_col is not None or table.target_col or table.inputs:
        return False
    periods = set(period_columns(source, table))
    rest = [name for name in source.names if name not in periods]
    if not periods or "y" in map(normalize_name, rest) or infer_times(source, rest):
        return False
    if any(column_type(source[name]) in ("dates", "text") for name in sorted(periods)[:10]):
        return False
    years = all(name.isdecimal() and YEARS[0] <= int(name) <= YEARS[1] for name in periods)
    if years or column_type(pa.array(sorted(periods))) == "dates":
        return True
    # Numbered columns could as well be a series each, unless every row has a name of its own.
    return bool(table.id_cols) or any(
        column_type(source[name]) == "text" and len(source[name].unique()) == source.rows
        for name in rest
    )


def _from_long(source: InputFrame, table: Table, marks: DecimalMarks) -> Long:
    try:
        table = settle(source, table)
    except SeveralTargets as error:
        if error.has_ids:
            raise
        wide = f"{option('layout', 'columns')} for a series in each"
        wide += "" if error.has_times else f", or {option('layout', 'rows')} for one in each row"
        raise InputError(f"{error}, or pass {wide}") from None
    rows = Rows.of(source, table)
    target = str(table.target_col)
    taken = (*table.id_cols, *table.time_cols, target)
    others = {name: source[name] for name in source.names if name not in taken}
    for name in table.inputs:
        others[name] = pa.array(marks.numbers(source[name], name, rows.where))
    stamps = rows.times.stamps[rows.times.codes]
    values = marks.numbers(source[target], target, rows.where)
    return Long(rows.keys, rows.series, stamps, values, others, table)


def _inputs_alone(
    source: InputFrame, table: Table, marks: DecimalMarks, typed: bool
) -> pd.DataFrame:
    """A table of future inputs, which has no `y`, and no `unique_id` if the file has no ids."""
    if not table.inputs:
        raise InputError(
            f"with {option('target_col', '')}, name the columns to read with {option('inputs')}"
        )
    first, *rest = table.inputs
    long = _from_long(source, dataclasses.replace(table, target_col=first, inputs=rest), marks)
    frame = _frame(long, None if typed else marks).rename(columns={"y": long.table.target_col})
    return frame if long.table.id_cols else frame.drop(columns="unique_id")


def _frame(long: Long, marks: DecimalMarks | None) -> pd.DataFrame:
    keys, table = long.keys, long.table
    ids = keys[0] if keys.num_columns == 1 else labels_of(keys)
    columns = {"unique_id": ids.take(long.series).to_pandas(), "ds": long.stamps, "y": long.values}
    parts = keys.column_names if keys.num_columns > 1 else []
    for name in parts:
        columns[_free(name, columns)] = keys[name].take(long.series).to_pandas()
    key = list(columns)[len(STANDARD_NAMES) :] or list(table.id_cols)
    renamed = {}
    for name, column in long.others.items():
        if not is_row_number(name, column):
            renamed[name] = _free(name, columns)
            columns[renamed[name]] = _typed(column, name, marks).to_pandas()
    frame = pd.DataFrame(columns)
    frame.attrs[ATTRS] = {
        "layout": long.layout,
        "id_col": key,
        "time_col": list(table.time_cols),
        "target_col": table.target_col,
        "inputs": [renamed.get(name, name) for name in table.inputs],
        "static": [renamed.get(name, name) for name in table.static],
    }
    return frame


def _free(name: str, taken: Container[str]) -> str:
    while name in taken:
        name += "_"
    return name


def _typed(column: Column, name: str, marks: DecimalMarks | None) -> Column:
    """Numbers where every cell is one, and text otherwise."""
    if marks is None or not is_text(column) or not holds_quantities(column):
        return column
    with contextlib.suppress(pa.ArrowInvalid):
        return column.cast(pa.int64())
    with contextlib.suppress(ValueError):
        return pa.array(marks.numbers(column, name))
    return column
