"""All that a table's rows are parsed and assembled by, and inferring it from their times."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from tsengine.data.arrays import Indices
from tsengine.data.infer.absent_rows import check_few_absent
from tsengine.data.infer.spacing import check_aligned, check_not_coarser
from tsengine.data.messages import format_time
from tsengine.data.parse.date_strings import ISO
from tsengine.data.parse.faults import raise_first
from tsengine.data.parse.numbers import INFER
from tsengine.data.parse.time_cells import TimeFormat, parse_timestamps
from tsengine.data.parse.time_columns import Times
from tsengine.data.table_options import INTEGER, Table
from tsengine.data.time.grid import Grid
from tsengine.data.time.inference import infer_grid, median
from tsengine.errors import InputError, option

_ALLOWED_GAP = 5000  # steps: a gap may always be this long, however short the table
_USUAL_GAP = 100  # steps: distinct times that are further apart do not make long gaps plausible


@dataclasses.dataclass(frozen=True)
class TableSchema:
    """A job infers it once, from a sample, and keeps it in its manifest."""

    table: Table  # with its columns resolved
    grid: Grid
    longest_gap: int | None  # steps; a time that is further from its series' others is a fault
    end: int | None = None  # the position before which every series ends, if there is one
    decimal: str | None = INFER
    numeric_static: Sequence[str] = ()  # the static columns whose text is numbers
    zoned: bool | None = None  # whether times that are text have a UTC offset

    @property
    def time_format(self) -> TimeFormat:
        pattern = self.table.date_format or (INTEGER if self.grid.unit == "integer" else ISO)
        local = self.grid.ignores_offsets and self.zoned is not None and not self.table.timezone
        zoned = self.zoned if self.table.timezone or local else self.grid.timezone is not None
        return TimeFormat(pattern, zoned, self.grid.is_daily, local)


def infer_schema(
    times: Times, series: Indices, table: Table, grid: Grid | None, *, sampled: bool
) -> TableSchema:
    """On `grid`, or on the one that the times lie on. They must have no fault."""
    fitted = grid is not None
    grid = grid or infer_grid(times.stamps, table.freq, closes=table.gaps != "zero")
    positions, exact = grid.locate(times.stamps)
    if float(positions[-1]) - float(positions[0]) >= 2**62:
        raise InputError("the times are too far apart to count the steps between them")
    if not fitted and table.freq is None:
        check_aligned(positions, times.codes, series, grid)
    elif fitted and exact.all() and (table.freq is None or table.gaps is None):
        check_not_coarser(positions, times.codes, series, grid)
    gaps = np.diff(positions[exact])
    usual = min(median(gaps), _USUAL_GAP) if len(gaps) else 0
    longest_gap = max(_ALLOWED_GAP, 10 * usual * (len(gaps) + 1))
    has_outlier = gaps.max(initial=0) > longest_gap
    limit = longest_gap if sampled or has_outlier else None  # which saves a sort
    if grid.unit == "integer" and table.time_cols:  # so that 200001 is never taken for a month
        table = dataclasses.replace(table, date_format=INTEGER)
    elif times.format.pattern not in (ISO, table.date_format):
        table = dataclasses.replace(table, date_format=times.format.pattern)
    end = None if table.as_of is None else position_of("as_of", table.as_of, grid) + 1
    last, span = int(positions[-1]), int(positions[-1] - positions[0])
    if end is not None and end - 1 - last > max(_ALLOWED_GAP, span):
        raise InputError(
            f"{option('as_of', table.as_of)} is {end - 1 - last:,} steps after the table's last "
            f"time, {format_time(times.stamps[-1])}: pass a time nearer to that"
        )
    if table.gaps is None and not fitted and not has_outlier:
        used = exact if end is None else exact & (positions < end)
        check_few_absent(times, series, grid, used, repeats=table.duplicates != "error")
    return TableSchema(table, grid, limit, end, zoned=times.format.zoned)


def position_of(name: str, time: object, grid: Grid) -> int:
    """The last position at or before the `time` that the option `name` gives."""
    if grid.unit == "integer":
        if not isinstance(time, int):
            raise InputError(f"{option(name, time)} is a date, but the times are numbers")
        return int(grid.locate(pd.Index([time]))[0][0])
    stamps, _, faults = parse_timestamps(pa.array([str(time)]), TimeFormat())
    raise_first(faults, lambda _: option(name))
    if not isinstance(stamps, pd.DatetimeIndex):
        raise InputError(f"{option(name, time)} is a number, but the times are dates")
    if stamps.tz is None and grid.timezone:
        stamps = stamps.tz_localize(grid.timezone, np.ones(1, bool), "shift_forward")
    return int(grid.locate(stamps)[0][0])
