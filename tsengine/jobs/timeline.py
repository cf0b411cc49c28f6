"""From the time columns of a shard to positions on the job's grid."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from tsengine.data import Grid, Table, messages
from tsengine.data.arrays import Bools, Indices, Ints
from tsengine.data.frames import InputFrame, decoded
from tsengine.data.parse.ids import identify
from tsengine.data.parse.times import read_times
from tsengine.data.parse.timezones import localize
from tsengine.data.time.frequency import DAY, SECOND
from tsengine.data.time.grid import Stamps
from tsengine.errors import InputError, option
from tsengine.jobs.cells import Faults, halving
from tsengine.jobs.reading import Reading

_TICKS_IN_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


@dataclass(frozen=True)
class Stretches:
    """Consecutive rows of one series that are a step apart. A tidy series is a single stretch."""

    rows: Ints  # where each starts
    lengths: Ints
    positions: Ints
    series: Ints

    def take(self, chosen: Ints | Bools) -> "Stretches":
        return Stretches(*(field[chosen] for field in vars(self).values()))


def stretches(rows: pa.Table, reading: Reading, faults: Faults) -> Stretches:
    """In the order of the rows. Those of a bad series have no meaningful positions."""
    bounds, names = faults.bounds, reading.table.time_cols
    if not names:
        series = np.arange(len(bounds) - 1)
        return Stretches(bounds[:-1], np.diff(bounds), np.zeros_like(series), series)
    times = rows.select(names)
    if (breaks := _breaks(times, reading)) is None:
        heads, series = np.arange(len(rows)), np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    else:
        heads = np.union1d(bounds[:-1], breaks)
        times, series = times.take(heads), np.searchsorted(bounds, heads, side="right") - 1
    positions = _positions(times, series, reading, faults)
    return Stretches(heads, np.diff(heads, append=len(rows)), positions, series)


def distinct_times(times: pa.Table) -> tuple[Ints, Indices, pa.Table]:
    """The rows that have a time; the time of each, as a place among the distinct ones; those."""
    given = np.ones(len(times), bool)
    for column in times.columns:
        given &= ~np.asarray(pc.is_null(column, nan_is_null=True))
    times = times if given.all() else times.filter(given)
    if not len(times):
        return np.empty(0, np.int64), np.empty(0, np.int64), times
    codes, cells = identify(dict(zip(times.column_names, times.columns, strict=True)), "time")
    return np.flatnonzero(given), codes, cells


def stamps_of(cells: pa.Table, table: Table) -> tuple[Stamps, str | None]:
    """Of distinct cells, before any `timezone=`; and the format in which they were read."""
    one_series = np.zeros(len(cells), np.int32)
    times = read_times(InputFrame(cells), replace(table, timezone=None), one_series)
    return times.stamps[times.codes], times.date_format


def zoned(
    codes: Indices, stamps: Stamps, zone: str | None, series: Ints
) -> tuple[Indices, Stamps, Bools]:
    """As `localize`; and the rows whose time the clocks skipped, which are given another."""
    skipped = np.zeros(len(codes), bool)
    if zone is None:
        return codes, stamps, skipped
    if not isinstance(stamps, pd.DatetimeIndex):
        raise InputError(f"{option('timezone')} applies to dates, and the times are numbers")
    if stamps.tz is None:
        first = np.ones(len(stamps), bool)
        moved = stamps.tz_localize(zone, first, "shift_forward").tz_localize(None)
        skipped, stamps = np.asarray(moved != stamps)[codes], moved
    return *localize(codes, stamps, zone, series), skipped


def _breaks(times: pa.Table, reading: Reading) -> Ints | None:
    """The rows that do not lie one step after the row before, if a subtraction can tell."""
    column = times[0]
    step = _step_in_ticks(column.type, reading) if times.num_columns == 1 else None
    if step is None or column.null_count:
        return None
    breaks, row = [], 0
    for chunk in column.chunks:
        ticks = chunk.view(pa.type_for_alias(f"int{chunk.type.bit_width}")).to_numpy()
        breaks += [np.array([row]), row + 1 + np.flatnonzero(ticks[1:] - ticks[:-1] != step)]
        row += len(chunk)
    found: Ints = np.concatenate(breaks)
    return found if len(found) < row // 4 else None


def _step_in_ticks(kind: pa.DataType, reading: Reading) -> int | None:
    grid = reading.grid
    if grid.unit == "integer":
        return grid.step if kind in (pa.int32(), pa.int64()) else None
    aware = pa.types.is_timestamp(kind) and kind.tz is not None
    if grid.unit not in ("elapsed", "wall") or (grid.timezone and grid.unit == "wall"):
        return None
    if grid.timezone and not aware:
        return None
    if pa.types.is_timestamp(kind):
        step, rest = divmod(grid.step * _TICKS_IN_A_SECOND[kind.unit], SECOND)
    else:
        step, rest = divmod(grid.step, DAY) if kind == pa.date32() else (0, 1)
    return None if rest else step


def _positions(times: pa.Table, series: Ints, reading: Reading, faults: Faults) -> Ints:
    grid, positions = reading.grid, np.zeros(len(times), np.int64)
    rows, codes, cells = distinct_times(times)
    if len(rows) < len(times):
        faults.note(np.delete(series, rows), lambda _: "one of its rows has no time")
    stamps, readable = _readable(cells, reading)

    if not readable.all():
        unread = np.flatnonzero(~readable[codes])
        faults.note(series[rows[unread]], lambda n: _unreadable(cells, codes[unread[n]], grid))
        kept = readable[codes]
        rows, codes = rows[kept], (np.cumsum(readable) - 1)[codes[kept]]
    if stamps is None:
        return positions

    owners = series[rows]
    codes, stamps, skipped = zoned(codes, stamps, reading.table.timezone, owners)
    if grid.step < DAY and grid.unit in ("elapsed", "wall"):
        faults.note(owners[skipped], lambda _: f"it has a time that {grid.timezone} skipped")
    located, exact = grid.locate(stamps)
    if not exact.all():
        off = np.flatnonzero(~exact[codes])
        faults.note(owners[off], lambda n: _off_grid(stamps[int(codes[off[n]])], grid))
    positions[rows] = located[codes]
    return positions


def _readable(cells: pa.Table, reading: Reading) -> tuple["Stamps | None", Bools]:
    """The stamps of the cells that are written as the job's times are, and which those are."""
    table, grid = reading.table, reading.grid

    def read(places: Ints) -> Stamps:
        some = cells.take(places)
        if grid.unit == "integer":  # never as dates, which a few numbers may happen to look like
            whole = decoded(some[0])
            if whole.type == pa.string():
                whole = pc.replace_substring_regex(whole, r"^\s+|(\.0)?\s*$", "")
            return pd.Index(np.asarray(whole.cast(pa.int64()), np.int64))
        stamps, date_format = stamps_of(some, table)
        if not isinstance(stamps, pd.DatetimeIndex) or date_format != table.date_format:
            raise InputError("they are written differently")
        if table.timezone is None and (stamps.tz is None) != (grid.timezone is None):
            raise InputError("they differ in having a zone")
        return pd.DatetimeIndex(stamps.tz_convert("UTC") if stamps.tz else stamps)

    readable = np.zeros(len(cells), bool)
    parts: list[Stamps] = []
    for places, outcome in halving(read, np.arange(len(cells))):
        if not isinstance(outcome, ValueError):
            readable[places] = True
            parts.append(outcome)
    return parts[0].append(parts[1:]) if parts else None, readable


def _unreadable(cells: pa.Table, place: int, grid: Grid) -> str:
    cell = " ".join(column[place].cast(pa.string()).as_py() for column in cells.columns)
    return f"its time {cell!r} is no {'number' if grid.unit == 'integer' else 'date'} like the rest"


def _off_grid(stamp: object, grid: Grid) -> str:
    return f"its time {messages.format_time(stamp)} is not on the time grid ({grid.description})"
