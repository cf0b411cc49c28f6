"""Open steps in a time zone: an hour that comes twice counts twice, and a skipped one does not."""

import functools
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tsengine.data.arrays import Ints
from tsengine.data.time.frequency import MINUTE, WEEK
from tsengine.data.time.open_week import OpenWeek

_KNOWN = np.array(["1900", "2200"], "M8[us]").view(np.int64)  # beyond these, no clock changes
_GRAIN = 15 * MINUTE  # clocks change at a multiple of it


class ZonedWeek(NamedTuple):
    """An `OpenWeek` in each of the spans between two clock changes. Times are UTC microseconds."""

    week: OpenWeek
    changes: Ints  # [K], when each span but the first begins
    offsets: Ints  # [K + 1], of each span's clock from UTC
    shifts: Ints  # [K + 1], the open steps that earlier changes have added
    firsts: Ints  # [K], the first position at or after each change

    @classmethod
    def of(cls, week: OpenWeek, zone: str) -> Self:
        changes, offsets = _clock_changes(zone)
        old, new = (
            week.positions((changes + offset - 1 - week.phase) // week.step)
            for offset in (offsets[:-1], offsets[1:])
        )
        shifts = np.append(0, np.cumsum(old - new))
        shifts -= shifts[np.searchsorted(changes, 0)]  # none at the start of 1970
        return cls(week, changes, offsets, shifts, old + shifts[:-1] + 1)

    def positions(self, times: Ints) -> Ints:
        """Of the last open step at or before each."""
        span, week = np.searchsorted(self.changes, times, side="right"), self.week
        steps = (times + self.offsets[span] - week.phase) // week.step
        return np.asarray(week.positions(steps) + self.shifts[span])

    def times(self, positions: Ints) -> Ints:
        span, week = np.searchsorted(self.firsts, positions, side="right"), self.week
        wall = week.steps(positions - self.shifts[span]) * week.step + week.phase
        return np.asarray(wall - self.offsets[span])


@functools.lru_cache(maxsize=16)
def _clock_changes(zone: str) -> tuple[Ints, Ints]:
    """Found by bisection, since `zoneinfo` does not list them."""

    def offsets(times: Ints) -> Ints:
        local = pd.DatetimeIndex(times.view("M8[us]"), tz="UTC").tz_convert(zone)
        return np.asarray(local.tz_localize(None), "M8[us]").view(np.int64) - times

    weeks = np.arange(_KNOWN[0], _KNOWN[1], WEEK)
    weekly = offsets(weeks)
    changed = np.flatnonzero(np.diff(weekly))
    before, after = weeks[changed], weeks[changed + 1]
    while (after - before > _GRAIN).any():
        middle = (before + after) // (2 * _GRAIN) * _GRAIN
        is_before = offsets(middle) == weekly[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, np.append(weekly[0], weekly[changed + 1])
