"""Where each series starts and ends on the grid, checked before anything is allocated."""

import numpy as np
import pandas as pd
import pyarrow as pa

from tsengine.data import messages
from tsengine.data.arrays import Bools, Ints
from tsengine.data.parse.rows import Rows
from tsengine.data.parse.times import to_stamps
from tsengine.data.table import Table
from tsengine.data.time.grid import Grid
from tsengine.errors import InputError, option

LONGEST_GAP = 5000  # steps: a gap may always be this long, however short the table
MOST_SLOTS = 2**28  # a panel may always be this large (2 GiB), however few its rows


def extents(rows: Rows, positions: Ints, grid: Grid, table: Table) -> tuple[Ints, Ints]:
    """Each series' first position and the one after its last, given each distinct stamp's."""
    codes = rows.times.codes
    first = np.full(len(rows.keys), len(positions), codes.dtype)
    last = np.zeros(len(rows.keys), codes.dtype)
    np.minimum.at(first, rows.series, codes)
    np.maximum.at(last, rows.series, codes)
    if float(positions[-1]) - float(positions[0]) >= 2**62:
        raise InputError("the times are too far apart to count the steps between them")
    starts, ends = positions[first], positions[last] + 1
    if table.as_of is not None:
        end = last_position(table, grid) + 1
        if end <= positions[0]:
            earliest = messages.format_time(rows.times.stamps[0])
            raise InputError(f"{option('as_of', table.as_of)} is before the first time, {earliest}")
        starts, ends = np.minimum(starts, end), np.full_like(ends, end)
    elif table.gaps == "zero":
        ends = np.full_like(ends, ends.max())
    _refuse_outliers(rows, positions, starts, ends)
    slots = (ends - starts).sum(dtype=np.float64)
    if slots > max(MOST_SLOTS, 100 * len(codes)):
        raise InputError(
            f"{len(codes):,} rows would spread over {slots:,.0f} steps ({grid.description}): "
            f"check the times, {option('freq')} and {option('as_of')}"
        )
    return starts, ends


def last_position(table: Table, grid: Grid) -> int:
    if grid.unit == "integer":
        if not isinstance(table.as_of, int):
            raise InputError(f"{option('as_of', table.as_of)} is a date, but the times are numbers")
        return int(grid.locate(pd.Index([table.as_of]))[0][0])
    stamps, _ = to_stamps(pa.array([str(table.as_of)]), None, lambda _: option("as_of"))
    if not isinstance(stamps, pd.DatetimeIndex):
        raise InputError(f"{option('as_of', table.as_of)} is a number, but the times are dates")
    if stamps.tz is None and grid.timezone:
        stamps = stamps.tz_localize(
            grid.timezone, ambiguous=np.ones(1, bool), nonexistent="shift_forward"
        )
    return int(grid.locate(stamps)[0][0])


def _refuse_outliers(rows: Rows, positions: Ints, starts: Ints, ends: Ints) -> None:
    """Refuses a series that spans a gap ten times as long as the rest of the table."""
    gaps = np.diff(positions)
    if not len(gaps) or gaps.max() <= LONGEST_GAP:
        return
    usual = float(np.quantile(gaps, 0.5, method="lower")) * len(positions)
    for gap in np.flatnonzero(gaps > max(LONGEST_GAP, 10 * usual)):
        if ((starts <= positions[gap]) & (ends > positions[gap + 1])).any():
            odd, other = (gap + 1, gap) if 2 * (gap + 1) >= len(positions) else (gap, gap + 1)
            raise InputError(
                f"{rows.where(rows.times.first_row(int(odd)))} is {gaps[gap]:,} steps from the "
                f"nearest time, {messages.format_time(rows.times.stamps[int(other)])}: correct or drop it"
            )


def check_spacing(rows: Rows, present: Bools, offsets: Ints, grid: Grid) -> None:
    """Refuses an inferred grid that is finer than any series, which would be nearly all gaps."""
    follows = present[1:] & present[:-1]
    borders = offsets[1:-1]
    follows[borders[(borders > 0) & (borders < len(present))] - 1] = False
    if follows.any():
        return
    slots = np.flatnonzero(present)
    series = np.searchsorted(offsets, slots, side="right") - 1
    within = np.diff(series) == 0
    if not within.any():
        return
    steps = np.diff(slots)[within]
    problem = "the times are not evenly spaced"
    if len(rows.keys) > 1:
        problem = "the series do not share their times (weeks that end on different days, say)"
    raise InputError(
        f"{problem}: they need a grid that is {grid.description}, on which a series' rows are "
        f"{steps.min()} or more steps apart. Move them to common, even times, or pass "
        f"{option('freq', grid.name)} to count the steps between as gaps"
    )
