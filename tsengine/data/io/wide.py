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
from tsengine.data.frames import InputFrame, stacked
from tsengine.data.infer import column_roles
from tsengine.data.infer.column_names import TOTAL, at_most_one, normalize_name
from tsengine.data.infer.column_types import cell_types, column_type
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.infer.time_column import check_row_order, infer_times, reject_possible_times
from tsengine.data.io.long import LongTable, read_inputs
from tsengine.data.parse.faults import raise_first
from tsengine.data.parse.ids import factorize
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.parse.time_cells import TimeFormat, parse_timestamps
from tsengine.data.parse.time_columns import Times
from tsengine.data.table_options import INTEGER, Table
from tsengine.data.time.frequency import are_years
from tsengine.data.time.grid import Stamps
from tsengine.errors import InputError, option


def from_columns(
    source: InputFrame, table: Table, targets: Sequence[str], marks: DecimalMarks
) -> LongTable:
    """Every column of numbers is a series, or those in `targets` are."""
    if table.id_cols:
        raise InputError(
            f"with {option('layout', 'columns')} the header holds the ids: drop {option('id_col')}"
        )
    names = column_roles.find_columns(source.names, targets, "target_col")
    free = [name for name in source.names if name not in (*table.input_cols, *names)]
    times = column_roles.find_columns(source.names, table.time_col, "time_col")
    if table.time_col is None:
        times = infer_times(source, free, targeted=bool(names))
    if table.time_col is None and not times:
        reject_possible_times(source, free, targeted=bool(names))
        check_row_order(source, free, ())
    free = [n for n in free if n not in times and not column_roles.is_row_number(n, source[n])]
    names = names or _numeric_columns(source, free, table)
    table = dataclasses.replace(table, id_col=(), time_col=times, target_col="y")
    shared = RowIndex.of(source, table)
    values = _numbers(source, names, marks)
    series, rows = _present(values)
    found, inputs = shared.times, read_inputs(source, table, shared, marks)
    others = {name: column.take(rows) for name, column in inputs.items()}
    index = _index(pa.table({"unique_id": names}), series, found.stamps, found.codes[rows])
    return LongTable(index, values[series, rows], others, table, "columns")


def _period_columns(source: InputFrame, ids: Sequence[str]) -> list[str]:
    """The columns whose names are dates, numbers, or a run such as V2, V3, V4; or none."""
    names = [name for name in source.names if name not in ids]
    dated = cell_types(pa.array(names, pa.string())) == "dates"
    if dated.sum() >= 2:
        return names[int(dated.argmax()) : len(names) - int(dated[::-1].argmax())]
    matches = [re.fullmatch(r"(\D*)(\d+)", name) for name in names]
    stems = pd.Series([match and match[1] for match in matches]).mode()
    run = [match[0] for match in matches if match and match[1] == stems[0]]
    if run and run[0] == source.names[0] and column_type(source[run[0]]) == "text":
        run = run[1:]
    return run if len(run) >= 3 else []


def has_series_in_rows(source: InputFrame, table: Table) -> bool:
    if table.time_col is not None or table.target_col or table.input_cols:
        return False
    if "y" in map(normalize_name, source.names):
        return False
    source = _without_marks(source, table)
    periods = set(_period_columns(source, table.id_cols))
    rest = [name for name in source.names if name not in periods]
    if not periods or infer_times(source, rest):
        return False
    if any(column_type(source[name]) in ("dates", "text") for name in sorted(periods)[:10]):
        return False
    years = all(name.isdecimal() and are_years(int(name)) for name in periods)
    if years or column_type(pa.array(sorted(periods))) == "dates":
        return True
    # Numbered columns could as well be a series each, unless every row has a name of its own.
    return bool(table.id_cols) or any(
        column_type(source[name]) == "text" and len(source[name].unique()) == source.rows
        for name in rest
    )


def from_rows(source: InputFrame, table: Table, marks: DecimalMarks) -> LongTable:
    """Every row is a series, whose times are in the header."""
    if table.time_cols or table.target_col or table.input_cols:
        raise InputError(
            f"with {option('layout', 'rows')} the header holds the times: drop"
            f" {option('time_col')}, {option('target_col')} and {option('inputs')}"
        )
    ids = column_roles.find_columns(source.names, table.id_col, "id_col")
    free = [n for n in source.names if n not in ids and not TOTAL.fullmatch(normalize_name(n))]
    periods = _period_columns(source, ids) or _numeric_columns(source, free, table)
    rest = pd.Index(source.names).difference(periods, sort=False).tolist()
    ids = ids or _id_columns(source, rest)
    table = dataclasses.replace(table, id_col=ids, time_col=(), target_col="y")
    if ids:
        series, keys, missing = factorize({name: source[name] for name in ids}, "id")
        raise_first(missing, messages.format_row)
    else:
        series, keys = np.arange(source.rows), pa.table({"unique_id": np.arange(source.rows) + 1})
    values = _numbers(source, periods, marks).T
    rows, steps = _present(values)
    others = {name: source[name].take(rows) for name in rest if name not in ids}
    stamps = _header_stamps(periods, source.names, table.date_format)
    index = _index(keys, series[rows], stamps, steps)
    return LongTable(index, values[rows, steps], others, table, "rows")


def _index(keys: pa.Table, series: Indices, stamps: Stamps, codes: Indices) -> RowIndex:
    """Without the times at which no series has a value."""
    used = np.bincount(codes, minlength=len(stamps)) > 0
    return RowIndex(keys, series, Times((np.cumsum(used) - 1)[codes], stamps[used]).sorted([]))


def _numeric_columns(source: InputFrame, names: list[str], table: Table) -> list[str]:
    source = _without_marks(source, table)
    names = [n for n in names if column_type(source[n]) in ("integers", "numbers", "empty")]
    if not names:
        raise InputError(f"none of the columns {messages.format_names(source.names)} holds numbers")
    return names


def _without_marks(source: InputFrame, table: Table) -> InputFrame:
    return source.map(lambda column: without_marks(column, table.marks))


def _id_columns(source: InputFrame, rest: list[str]) -> list[str]:
    distinct = [name for name in rest if len(source[name].unique()) == source.rows]
    named = [name for name in distinct if normalize_name(name) in ("id", "unique id")]
    other = [name for name in distinct if not column_roles.is_row_number(name, source[name])]
    texts = [name for name in other if column_type(source[name]) == "text"]
    # A name and its code tell the same series apart.
    return at_most_one(named or texts[:1] or other or distinct or rest, "id", "id_col")


def _header_stamps(periods: list[str], names: list[str], date_format: str | None) -> Stamps:
    """Dates and plain numbers are times. Other names only give an order."""
    header = pa.array(periods)
    kinds = cell_types(header)
    headerless = all(name.isdecimal() for name in names) and int(names[0]) == 1
    if (
        date_format not in (None, INTEGER)
        or (kinds == "dates").any()
        or ((kinds == "numbers").all() and not headerless)
    ):
        stamps, _, faults = parse_timestamps(header, TimeFormat(date_format))
        raise_first(faults, lambda _: "the header")
        return stamps
    numbers = [re.fullmatch(r"\D*(\d{1,18})", name) for name in periods]
    if not all(numbers):
        return pd.Index(np.arange(len(periods)))
    steps = np.array([int(match[1]) for match in numbers if match])
    return pd.Index(np.asarray(steps - steps.min(), np.int64))


def _numbers(source: InputFrame, names: list[str], marks: DecimalMarks) -> Floats:
    """[columns, rows]. Thousands of short columns of text are read much faster as one."""
    if all(source[name].type == pa.string() for name in names):
        cells = stacked(source[name] for name in names)
        with contextlib.suppress(InputError):  # one at a time, the error names the column
            return marks.parse(cells, "").reshape(len(names), source.rows)
    return np.stack([marks.parse(source[name], name) for name in names])


def _present(values: Floats) -> tuple[Ints, Ints]:
    """Where [series, times] has a value. A series without any keeps its last time."""
    present = ~np.isnan(values)
    present[~present.any(axis=1), -1] = True
    series, times = np.nonzero(present)
    return series, times
