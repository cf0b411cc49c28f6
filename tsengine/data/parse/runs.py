"""Runs in rows that are grouped by series. Only the first row of each needs parsing."""

import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data.arrays import Bools, Ints
from tsengine.data.frames import Column, converting, decoded
from tsengine.data.time.frequency import DAY, SECOND
from tsengine.data.time.grid import Grid

_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def id_runs(rows: pa.Table, id_cols: Sequence[str]) -> tuple[Ints, pa.Table]:
    """Where each run of equal ids starts, and then the total; and the ids of each run."""
    starts, keys, row = [], [], 0
    for batch in rows.select(id_cols).to_batches():
        with converting(*id_cols):
            starts.append(row + (own := _run_starts(batch.columns)))
        keys.append(pa.table([decoded(column.take(own)) for column in batch.columns], id_cols))
        row += len(batch)
    # Each batch has a dictionary of its own, so runs that meet at its edge are joined by value.
    joined = pa.concat_tables(keys).combine_chunks()
    distinct = _run_starts([column.chunk(0) for column in joined.columns])
    return np.append(np.concatenate(starts)[distinct], row), joined.take(distinct)


def time_runs(times: pa.Table, grid: Grid, id_bounds: Ints) -> Ints | None:
    """`id_bounds`, also split where a row is not one step after the row before.

    None if a subtraction cannot tell that, or if runs are too short to save work.
    """
    if not times.num_columns:  # the order of the rows is their time
        return id_bounds
    step = _step_in_ticks(times[0].type, grid) if times.num_columns == 1 else None
    if step is None or times[0].null_count:
        return None
    breaks, row = [], 0
    for chunk in times[0].chunks:
        ticks = chunk.view(pa.type_for_alias(f"int{chunk.type.bit_width}")).to_numpy()
        breaks += [np.array([row]), row + 1 + np.flatnonzero(ticks[1:] - ticks[:-1] != step)]
        row += len(chunk)
    if sum(map(len, breaks)) >= row // 4:
        return None
    bounds = np.sort(np.concatenate([id_bounds, *breaks]))  # np.union1d is far slower: it hashes
    return bounds[np.diff(bounds, prepend=-1) > 0]


def _run_starts(columns: list[Column]) -> Ints:
    changes = functools.reduce(np.logical_or, map(_changes, columns))
    return np.append(0, np.flatnonzero(changes) + 1)[: len(columns[0])]


def _changes(column: Column) -> Bools:
    if pa.types.is_dictionary(column.type):
        column = column.indices
    if pa.types.is_integer(column.type) and not column.null_count:
        numbers = column.to_numpy()
        return np.asarray(numbers[1:] != numbers[:-1])
    missing = np.asarray(pc.is_null(column, nan_is_null=True))
    differs = np.asarray(pc.not_equal(column[1:], column[:-1]).fill_null(True))
    return np.asarray(differs & ~(missing[1:] & missing[:-1]))


def _step_in_ticks(dtype: pa.DataType, grid: Grid) -> int | None:
    if grid.unit == "integer":
        return grid.step if dtype in (pa.int32(), pa.int64()) else None
    aware = pa.types.is_timestamp(dtype) and dtype.tz is not None
    clocks_change = grid.timezone and (grid.unit == "wall" or not aware)
    if grid.unit not in ("elapsed", "wall") or clocks_change or grid.open_slots:
        return None
    if pa.types.is_timestamp(dtype):
        step, rest = divmod(grid.step * _TICKS_PER_SECOND[dtype.unit], SECOND)
    else:
        step, rest = divmod(grid.step, DAY) if dtype == pa.date32() else (0, 1)
    return None if rest else step
