"""Columns, numbers, dates and the time grid, settled once for all of a job's shards."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from tsengine.data import Grid, Table
from tsengine.data.arrays import Bools, Indices, Ints
from tsengine.data.extents import LONGEST_GAP, last_position
from tsengine.data.frames import Column, InputFrame, is_text
from tsengine.data.infer.column_types import cell_types, holds_quantities
from tsengine.data.infer.columns import by_number, settle
from tsengine.data.infer.decimal_marks import DecimalMarks
from tsengine.data.parse.numbers import decimal_mark, refuse_ambiguous
from tsengine.data.time.inference import infer_grid
from tsengine.errors import InputError, option
from tsengine.jobs.context import JobContext
from tsengine.jobs.input.dataset import RowRange
from tsengine.jobs.reading import Columns, Reading
from tsengine.jobs.runs import runs
from tsengine.jobs.series import Series
from tsengine.jobs.timeline import distinct_times, stamps_of, zoned


def settle_columns(rows: pa.Table, table: Table) -> Columns:
    table = settle(InputFrame(rows), _with_names(table, rows.column_names))
    if not table.id_cols:
        raise InputError(
            "the input's first rows look like a single series: name the column of ids with"
            f" {option('id_col')}"
        )
    return Columns(table, None, [])


def settle_numbers(sample: pa.Table, marks: DecimalMarks, columns: Columns) -> Columns:
    """On the sample, which does not depend on the order of the files."""
    table, mark = columns.table, marks.given
    values = sample[table.target_col]
    if is_text(values) and not mark:
        distinct = values.unique()
        if not (mark := decimal_mark(distinct) or marks.usual):
            doubtful = ".," if marks.semicolons else ","
            refuse_ambiguous(distinct, str(table.target_col), doubtful, lambda _: "a row")
    return Columns(table, mark, [name for name in table.static if _holds_numbers(sample[name])])


def _with_names(table: Table, names: list[str]) -> Table:
    named: dict[str, Any] = {
        option: by_number(names, option, given)
        for option in ("id_col", "time_col", "target_col", "inputs", "static")
        if (given := getattr(table, option))
    }
    return replace(table, **named)


def _holds_numbers(column: Column) -> bool:
    return holds_quantities(column) if is_text(column) else bool(pa.types.is_floating(column.type))


def settle_reading(rows: pa.Table, columns: Columns, grid: Grid | None) -> Reading:
    """With the date format and the grid that most rows follow, unless a saved model has a grid."""
    table, bounds = columns.table, runs(rows, columns.table.id_cols)[0]
    if not table.time_cols:
        grid, longest = grid or Grid("integer"), LONGEST_GAP
    else:
        given, codes, cells = distinct_times(rows.select(table.time_cols))
        series = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))[given]
        if not len(given):
            raise InputError(
                f"column {table.time_cols[0]!r} holds no time: check {option('time_col')}"
            )
        table, grid, positions = _likeliest(cells, codes, series, table, grid)
        usual = np.quantile(np.diff(positions), 0.5, method="lower") if len(positions) > 1 else 1
        longest = max(LONGEST_GAP, 10 * int(usual) * len(positions))
    end = None if table.as_of is None else last_position(table, grid) + 1
    return Reading(table, columns.decimal, columns.numeric_static, grid, longest, end)


def _likeliest(
    cells: pa.Table, codes: Indices, series: Ints, table: Table, grid: Grid | None
) -> tuple[Table, Grid, Ints]:
    """Goes by all times as a forecaster does. If that fails, by those that bad series lack."""
    counts, every = np.bincount(codes), np.ones(len(cells), bool)
    choices = [every, 2 * counts > counts.max(), 20 * counts > counts.max()]
    if cells.num_columns == 1 and is_text(cells[0]):
        kinds = cell_types(cells[0])
        choices.insert(
            1, kinds == max(("dates", "numbers"), key=lambda k: counts[kinds == k].sum())
        )
    errors = []
    for chosen in choices:
        try:
            if chosen.any():
                return _fitted(cells, chosen, codes, series, table, grid)
        except ValueError as error:
            errors.append(error)
    raise errors[0]


def _fitted(
    cells: pa.Table, chosen: Bools, codes: Indices, series: Ints, table: Table, grid: Grid | None
) -> tuple[Table, Grid, Ints]:
    stamps, date_format = stamps_of(cells.filter(chosen), table)
    if not chosen.all():
        codes, series = (np.cumsum(chosen) - 1)[codes[chosen[codes]]], series[chosen[codes]]
    codes, stamps, _ = zoned(codes, stamps, table.timezone, series)
    inferred = grid is None and table.freq is None
    grid = grid or infer_grid(stamps.unique().sort_values(), table.freq)
    positions, exact = grid.locate(stamps)
    if inferred:
        _check_spacing(positions[codes], series, grid)
    return replace(table, date_format=date_format), grid, np.unique(positions[exact])


def _check_spacing(positions: Ints, series: Ints, grid: Grid) -> None:
    """Refuses a grid that is finer than any series, which would be nearly all gaps."""
    within = series[1:] == series[:-1]
    if (np.diff(positions)[within] == 1).any() or not within.any():
        return
    steps = np.diff(positions[np.lexsort((positions, series))])[within]
    if steps.any() and not (steps == 1).any():
        raise InputError(
            f"the series do not share their times: they need a grid that is {grid.description}, "
            f'on which none has two rows in a row. Move them to common times, or pass freq="'
            f'{grid.name}" to count the steps between as gaps'
        )


def with_common_end(
    reading: Reading, spans: list[RowRange], sample: pa.Table, h: int, context: JobContext
) -> Reading:
    """With `gaps="zero"`, every series is filled up to the last time of any sound one."""
    if reading.table.gaps != "zero" or reading.end is not None:
        return reading
    sampled = Series(sample, reading, h)
    usual = sampled.ends[sampled.faults.sound()]
    if not len(usual):
        return reading
    limit = int(np.quantile(usual, 0.9, method="lower")) + reading.longest_gap
    advance, ends = context.stage("Finding the last time", "shards", len(spans)), []
    for end in context.pool.map(partial(_last_end, reading, h, limit), spans):
        ends += end
        advance(1)
    return replace(reading, end=max(ends))


def _last_end(reading: Reading, h: int, limit: int, span: RowRange) -> list[int]:
    series = Series(span.read(reading.names, reading.coded), reading, h)
    ends = series.ends[series.faults.sound() & (series.ends <= limit)]
    return [int(end) for end in np.sort(ends)[-1:]]
