"""Known inputs for the steps to forecast, joined by id and time."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Floats, Ints
from tsengine.data.frames import InputFrame
from tsengine.data.infer.column_names import normalize_name
from tsengine.data.infer.column_roles import find_columns
from tsengine.data.infer.schema import TableSchema
from tsengine.data.messages import format_time
from tsengine.data.parse.faults import faults_where
from tsengine.data.parse.ids import labels_of
from tsengine.data.parse.missing import without_marks
from tsengine.data.parse.row_index import RowIndex
from tsengine.data.placement import Placement
from tsengine.data.table_options import Table
from tsengine.data.time.grid import Grid
from tsengine.errors import InputError

_NOWHERE = -(2**62)  # a position in no horizon


def join_future(frame: Any, table: Table, grid: Grid, keys: pa.Table, ends: Ints, h: int) -> Floats:
    """[N, h, F] from a frame, for the series that have these `keys` and `ends`."""
    source = InputFrame(frame)
    if not source.rows:
        raise InputError("there are no rows")
    has_ids = {*map(normalize_name, table.id_cols)} & {*map(normalize_name, source.names)}
    lone = len(keys) == 1 and not has_ids  # a lone series needs no id
    table = dataclasses.replace(
        table,
        id_col=() if lone else find_columns(source.names, table.id_col, "id_col"),
        time_col=find_columns(source.names, table.time_col, "time_col"),
    )
    index = RowIndex.of(source, table)
    own = labels_of(keys)  # other ids come after these, and get no slots
    labels = pa.concat_arrays([own, own if lone else labels_of(index.keys)])
    series = pc.index_in(labels[len(own) :], labels).to_numpy()[index.series]
    index = RowIndex(pa.table({"id": labels}), series, index.times)
    return place_future(index, source, TableSchema(table, grid, None), ends, h)


def place_future(
    index: RowIndex, columns: InputFrame, schema: TableSchema, ends: Ints, h: int
) -> Floats:
    """[N, h, F] for the index's first N series. One that lacks a value has a fault."""
    table, grid, others = schema.table, schema.grid, (0, len(index.keys) - len(ends))
    positions = index.locate(grid, closed=_NOWHERE)[index.times.codes]
    found = find_columns(columns.names, table.inputs, "inputs")
    numbers = {
        name: index.input_values(
            without_marks(columns[own], table.marks), name, table, schema.decimal
        )
        for name, own in zip(table.inputs, found, strict=True)
    }
    starts = np.pad(ends if table.time_cols else np.zeros_like(ends), others)
    stops = starts + np.pad(np.full(len(ends), h), others)
    placement = Placement.of(index, positions, starts, stops, crop=True)
    index.check_series(placement.duplicate_faults(index, table, grid))
    table = dataclasses.replace(table, gaps="missing")  # an absent row is never zero here
    future = placement.inputs(table, numbers, table.inputs).reshape(len(ends), h, len(numbers))

    def describe(series: int) -> str:
        step, channel = np.argwhere(np.isnan(future[series]))[0]
        has_row = placement.present[series * h + step]
        what = f"value of {table.inputs[channel]!r}" if has_row else "row"
        time = format_time(grid.stamps(ends[series] + step)[0])
        return f"has no {what} for {time}: it needs the {h} steps after its end"

    index.check_series(faults_where(np.isnan(future).any(axis=(1, 2)), describe))
    return future
