"""Putting local times into their zone."""

import numpy as np
import pandas as pd

from tsengine.data import messages
from tsengine.data.arrays import Bools, Indices
from tsengine.data.time.frequency import DAY
from tsengine.data.time.grid import wall_clock
from tsengine.errors import InputError, option


def localize(
    codes: Indices, stamps: pd.DatetimeIndex, zone: str, series: Indices
) -> tuple[Indices, pd.DatetimeIndex]:
    """Rows' times, `stamps[codes]`, in a zone. A time that the clock shows twice becomes two."""
    if stamps.tz is not None:
        return codes, stamps.tz_convert(zone)
    summer = np.ones(len(stamps), bool)
    if not np.ptp(wall_clock(stamps) % DAY):  # daily data name a day, whatever its clock did
        return codes, stamps.tz_localize(zone, ambiguous=summer, nonexistent="shift_forward")
    first = stamps.tz_localize(zone, ambiguous=summer, nonexistent="NaT")
    if first.hasnans:
        skipped = int(first.isna().argmax())
        raise InputError(
            f"{messages.format_row((codes == skipped).argmax())} has the time {stamps[skipped]}, which"
            f" clocks in {zone} skipped: check {option('timezone')}, or drop it and pass"
            f" {option('duplicates', 'mean')}"
        )
    second = stamps.tz_localize(zone, ambiguous=~summer)
    rows = np.flatnonzero((first != second)[codes])
    if not len(rows):
        return codes, first
    later = rows[_second_showing(rows, codes, wall_clock(stamps), series)]
    repeated, index = np.unique(codes[later], return_inverse=True)
    codes = codes.copy()
    codes[later] = len(first) + index
    used, codes = np.unique(codes, return_inverse=True)
    return codes, pd.DatetimeIndex(first.append(second[repeated]))[used]


def _second_showing(rows: Indices, codes: Indices, wall: Indices, series: Indices) -> Bools:
    """Which of `rows` came after the clock went back. Only the order of the rows can tell."""
    steps = pd.Series(wall[codes]).groupby(series).diff()
    newest_first = pd.Series(np.sign(steps)).groupby(series).sum().to_numpy() < 0
    pairs = pd.DataFrame({"series": series[rows], "time": codes[rows]}).groupby(["series", "time"])
    showing = np.where(
        newest_first[series[rows]], pairs.cumcount(ascending=False), pairs.cumcount()
    )
    return np.asarray(showing > 0)
