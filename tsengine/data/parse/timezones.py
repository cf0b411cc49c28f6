"""Localising naive times, through the changes of daylight saving time."""

import numpy as np
import pandas as pd

from tsengine.data.arrays import Bools, Indices
from tsengine.data.time.frequency import DAY
from tsengine.data.time.grid import wall_clock


def localize(
    codes: Indices, stamps: pd.DatetimeIndex, zone: str, series: Indices, daily: bool | None
) -> tuple[Indices, pd.DatetimeIndex]:
    """The rows' times, `stamps[codes]`, in a zone. A nonexistent one is NaT.

    A time that the clock shows twice becomes two, the second after all the others. `daily` times
    name a day, whatever its clock did; None infers that from their having one time of day.
    """
    if stamps.tz is not None:
        return codes, stamps.tz_convert(zone)
    summer = np.ones(len(stamps), bool)
    if not np.ptp(wall_clock(stamps) % DAY) if daily is None else daily:
        return codes, stamps.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")
    first, second = (stamps.tz_localize(zone, dst, "NaT") for dst in (summer, ~summer))
    rows = np.flatnonzero(np.append((first != second) & first.notna(), False)[codes])
    if not len(rows):
        return codes, first
    later = rows[_after_clock_change(rows, codes, wall_clock(stamps), series)]
    repeated, index = np.unique(codes[later], return_inverse=True)
    codes = codes.copy()
    codes[later] = len(first) + index
    return codes, pd.DatetimeIndex(first.append(second[repeated]))


def _after_clock_change(rows: Indices, codes: Indices, wall: Indices, series: Indices) -> Bools:
    """Which of `rows` came after the clock went back. Only the order of the rows can tell."""
    steps = pd.Series(wall[codes]).groupby(series).diff().fillna(0)
    newest_first = np.bincount(series, np.sign(steps)) < 0
    pairs = pd.DataFrame({"series": series[rows], "time": codes[rows]}).groupby(["series", "time"])
    rank = np.where(newest_first[series[rows]], pairs.cumcount(ascending=False), pairs.cumcount())
    return np.asarray(rank > 0)
