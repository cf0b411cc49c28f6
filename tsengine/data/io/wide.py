"""Wide tables: a series in each column, or in each row."""

import contextlib
import dataclasses
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tsengine.data import messages
from tsengine.data.arrays import Floats, Indices, Ints
from tsengine.data.frames import Column, InputFrame
from tsengine.data.infer.column_types import cell_types, column_type
from tsengine.data.infer.columns import find_column, infer_times, is_row_number, normalize_name
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.parse.ids import identify
from tsengine.data.parse.rows import Rows
from tsengine.data.parse.times import to_stamps
from tsengine.data.table import Table
from tsengine.data.time.grid import Stamps
from tsengine.errors import InputError, option


@dataclasses.dataclass(frozen=True)
class Long:
    """A table with a row for each series and time."""

    keys: pa.Table
    series: Indices  # [rows], into keys
    stamps: Stamps  # [rows]
    values: Floats  # [rows]
    others: dict[str, Column]
    table: Table  # in the file's own names
    layout: str = "long"


def from_columns(
    source: InputFrame, table: Table, targets: Sequence[str], marks: DecimalMarks
) -> Long:
    """Every column of numbers is a series, or those in `targets` are."""
    if table.id_cols:
        raise InputError(
            f"with {option('layout', 'columns')} the header holds the ids: drop {option('id_col')}"
        )
    shared = [find_column(source.names, name, "inputs") for name in table.inputs]
    names = [find_column(source.names, name, "target_col") for name in targets]
    free = [name for name in source.names if name not in (*shared, *names)]
    times = [find_column(source.names, name, "time_col") for name in table.time_cols]
    if table.time_col is None:
        times = infer_times(source, free)
    names = names or [
        name
        for name in free
        if name not in times
        and column_type(source[name]) in ("integers", "numbers", "empty")
        and not is_row_number(name, source[name])
    ]
    if not names:
        raise InputError(f"none of the columns {messages.format_names(source.names)} holds numbers")
    table = dataclasses.replace(table, id_col=(), time_col=times, target_col="y", inputs=shared)
    found = Rows.of(source, table).times
    values = _numbers(source, names, marks)
    series, rows = _given(values)
    others = {name: pa.array(marks.numbers(source[name], name)[rows]) for name in shared}
    stamps = found.stamps[found.codes[rows]]
    keys = pa.table({"unique_id": names})
    return Long(keys, series, stamps, values[series, rows], others, table, "columns")


def period_columns(source: InputFrame, table: Table) -> list[str]:
    """The columns whose names are dates, numbers, or a run such as V2, V3, V4; or none."""
    names = [name for name in source.names if name not in table.id_cols]
    dated = cell_types(pa.array(names, pa.string())) == "dates"
    if dated.sum() >= 2:
        return names[int(dated.argmax()) : len(names) - int(dated[::-1].argmax())]
    matches = [re.fullmatch(r"(\D*)(\d+)", name) for name in names]
    stems = pd.Series([match and match[1] for match in matches]).mode()
    run = [match[0] for match in matches if match and match[1] == stems[0]]
    if run and run[0] == source.names[0] and column_type(source[run[0]]) == "text":
        run = run[1:]
    return run if len(run) >= 3 else []


def from_rows(source: InputFrame, table: Table, marks: DecimalMarks) -> Long:
    """Every row is a series, whose times are in the header."""
    if table.time_cols or table.target_col or table.inputs:
        raise InputError(
            f"with {option('layout', 'rows')} the header holds the times: drop"
            f" {option('time_col')}, {option('target_col')} and {option('inputs')}"
        )
    table = dataclasses.replace(
        table, id_col=[find_column(source.names, n, "id_col") for n in table.id_cols]
    )
    periods = period_columns(source, table) or _all_numbers(source, table)
    rest = pd.Index(source.names).difference(periods, sort=False).tolist()
    ids = list(table.id_cols) or _ids(source, rest)
    table = dataclasses.replace(table, id_col=ids, time_col=(), target_col="y")
    if ids:
        series, keys = identify({name: source[name] for name in ids})
    else:
        series, keys = np.arange(source.rows), pa.table({"unique_id": np.arange(source.rows) + 1})
    values = _numbers(source, periods, marks).T
    rows, columns = _given(values)
    others = {name: source[name].take(rows) for name in rest if name not in ids}
    stamps = _header_stamps(periods, source.names, table.date_format)[columns]
    return Long(keys, series[rows], stamps, values[rows, columns], others, table, "rows")


def _all_numbers(source: InputFrame, table: Table) -> list[str]:
    names = [name for name in source.names if name not in table.id_cols]
    names = [
        name for name in names if column_type(source[name]) in ("integers", "numbers", "empty")
    ]
    if not names:
        raise InputError(f"none of the columns {messages.format_names(source.names)} holds numbers")
    return names


def _ids(source: InputFrame, rest: list[str]) -> list[str]:
    distinct = [name for name in rest if len(source[name].unique()) == source.rows]
    called = [name for name in distinct if normalize_name(name) in ("id", "unique id")]
    candidates = (
        called or [n for n in distinct if not is_row_number(n, source[n])] or distinct or rest
    )
    if len(candidates) > 1:
        raise InputError(
            f"the id could be in {messages.format_names(candidates)}: choose with {option('id_col')}"
        )
    return candidates


def _header_stamps(periods: list[str], names: list[str], date_format: str | None) -> Stamps:
    """Dates and plain numbers are times. Other names only give an order."""
    header = pa.array(periods)
    kinds = cell_types(header)
    headerless = all(name.isdecimal() for name in names) and int(names[0]) == 1
    if date_format or (kinds == "dates").any() or ((kinds == "numbers").all() and not headerless):
        return to_stamps(header, date_format, lambda _: "the header")[0]
    numbers = [re.fullmatch(r"\D*(\d{1,18})", name) for name in periods]
    if not all(numbers):
        return pd.Index(np.arange(len(periods)))
    steps = np.array([int(match[1]) for match in numbers if match])
    return pd.Index(np.asarray(steps - steps.min(), np.int64))


def _numbers(source: InputFrame, names: list[str], marks: DecimalMarks) -> Floats:
    """[columns, rows]. Thousands of short columns of text are read much faster as one."""
    if all(source[name].type == pa.string() for name in names):
        cells = pa.concat_arrays([chunk for name in names for chunk in source[name].chunks])
        with contextlib.suppress(ValueError):  # one at a time, the error names the column
            return marks.numbers(cells, "").reshape(len(names), source.rows)
    return np.stack([marks.numbers(source[name], name) for name in names])


def _given(values: Floats) -> tuple[Ints, Ints]:
    """Where [series, times] has a value. A series without any keeps its last time."""
    given = ~np.isnan(values)
    given[~given.any(axis=1), -1] = True
    series, times = np.nonzero(given)
    return series, times
