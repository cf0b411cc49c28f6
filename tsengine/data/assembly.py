"""From a frame to a Panel. Each row is written straight to its slot, so nothing is sorted."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from tsengine.data import duplicates
from tsengine.data.extents import check_spacing, extents
from tsengine.data.frames import InputFrame, decoded
from tsengine.data.infer.columns import settle
from tsengine.data.output_format import OutputFormat
from tsengine.data.panel import Panel
from tsengine.data.parse.numbers import to_numbers
from tsengine.data.parse.rows import Rows
from tsengine.data.parse.static import value_per_series
from tsengine.data.table import Table
from tsengine.data.time.grid import Grid
from tsengine.data.time.inference import infer_grid, zone_name
from tsengine.errors import InputError, option


def to_panel(frame: Any, table: Table | None = None, grid: Grid | None = None) -> Panel:
    """The series of a pandas, polars or Arrow frame, on `grid` or on the one that they lie on."""
    source = InputFrame(frame)
    if not source.rows:
        raise InputError("the table has no rows")
    table = settle(source, table or Table())
    rows = Rows.of(source, table)
    table = dataclasses.replace(table, date_format=rows.times.date_format)
    inferred = grid is None and table.freq is None
    advice = "" if grid else f": correct or drop it, or pass another {option('freq')}"
    if advice and table.timezone is None and zone_name(rows.times.stamps):
        advice += f", or the {option('timezone')} whose clock the times follow"
    grid = grid or infer_grid(rows.times.stamps, table.freq)
    positions = rows.positions(grid, advice)
    starts, ends = extents(rows, positions, grid, table)
    offsets = np.append(0, np.cumsum(ends - starts))

    slots = positions[rows.times.codes]
    kept = slice(None) if positions[-1] < ends.max() else np.flatnonzero(slots < ends.max())
    slots += (offsets[:-1] - starts)[rows.series]
    placement = duplicates.Placement.of(slots := slots[kept], offsets)
    if inferred:
        check_spacing(rows, placement.present, offsets, grid)
    if len(repeated := placement.repeated) and table.duplicates == "error":
        numbers = np.arange(source.rows)[kept][repeated]
        first, second = numbers[slots[repeated] == slots[repeated[0]]][:2]
        raise duplicates.refusal(rows, int(first), int(second))

    values, inputs = placement.spread(
        table, lambda name: to_numbers(source[name], name, rows.where)[kept]
    )
    return Panel(
        values=values,
        offsets=offsets,
        starts=starts,
        inputs=inputs,
        present=placement.present,
        merged=placement.merged,
        keys=rows.keys,
        static=_static(source, table, rows),
        grid=grid,
        table=table,
        form=_form(source, table, rows),
    )


def _static(source: InputFrame, table: Table, rows: Rows) -> pa.Table:
    static = rows.keys.select([])
    for name in table.static:
        column = decoded(source[name])
        if pa.types.is_floating(column.type):
            to_numbers(column, name, rows.where)
        values, odd = value_per_series(column, rows.series, len(rows.keys))
        if len(odd):
            row, series = int(odd[0]), int(rows.series[odd[0]])
            raise InputError(
                f"{option('static')} names {name!r}, but series {rows.label(series)} has both "
                f"{column[row].as_py()!r} and {values[series].as_py()!r} there: "
                f"pass it as {option('inputs')} if it varies"
            )
        static = static.append_column(name, values)
    return static


def _form(source: InputFrame, table: Table, rows: Rows) -> OutputFormat:
    time_type = rows.times.arrow_type
    same_type = time_type is not None and time_type == source[table.time_cols[0]].type
    return OutputFormat(
        source.kind,
        {name: source.dtype(name) for name in table.id_cols},
        time_type,
        source.dtype(table.time_cols[0]) if same_type else None,
    )
