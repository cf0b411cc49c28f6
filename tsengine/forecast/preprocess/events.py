"""Public holidays and the user's own events, placed on a time grid."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsengine.data import Grid
from tsengine.data.arrays import Ints, compact_range, concatenate_ranges
from tsengine.data.time.frequency import DAY, WEEK
from tsengine.data.time.grid import wall_clock
from tsengine.errors import InputError, option
from tsengine.forecast.event_table import Event
from tsengine.forecast.public_holidays import holidays_of
from tsengine.forecast.settings import HOLIDAYS, ForecasterSettings

_MONDAY = 4  # the first one after the start of 1970


@dataclass(frozen=True)
class Events:
    """Days are local dates, counted from 1970. With no `names`, any grid will do."""

    region: str | None = None
    own: tuple[Event, ...] = ()

    @classmethod
    def of(cls, settings: ForecasterSettings) -> Self:
        return cls(settings.holidays, settings.events or ())

    @property
    def names(self) -> list[str]:
        """One for all public holidays, then one for each name among the user's events."""
        return [HOLIDAYS] * bool(self.region) + list(self._own_days)

    def check_grid(self, grid: Grid) -> None:
        if self.names and grid.unit == "integer":
            raise InputError(
                f"{option('holidays' if self.region else 'events')} needs dates, and the times "
                f"are numbers: name a column of dates with {option('time_col')}"
            )

    def indicators(self, grid: Grid, positions: ArrayLike) -> NDArray[np.float32]:
        """[..., names]: how many such days each step holds. A part of a day counts as one."""
        positions = np.asarray(positions, np.int64)
        if not self.names or not positions.size:
            return np.zeros((*positions.shape, len(self.names)), np.float32)
        first, end, index = self._steps(grid, positions)
        marked = [self._holidays(first, end)[0]] if self.region else []
        marked += self._own_days.values()
        counts = [days.searchsorted(end) - days.searchsorted(first) for days in marked]
        return np.stack(counts, axis=1).astype(np.float32).take(index, axis=0)

    def holiday_numbers(self, grid: Grid, positions: ArrayLike) -> Ints:
        """Which public holiday each step holds, or the first of several; 0 for none.

        A name has one number in all years, but only within one call.
        """
        positions = np.asarray(positions, np.int64)
        if not self.region or not positions.size:
            return np.zeros(positions.shape, np.int64)
        first, end, index = self._steps(grid, positions)
        days, numbers = self._holidays(first, end)
        following = days.searchsorted(first)
        held = np.append(numbers, 0)[following] * (following < days.searchsorted(end))
        return np.asarray(held.take(index))

    @cached_property
    def _own_days(self) -> dict[str, Ints]:
        days = {}
        for name in dict.fromkeys(event.name for event in self.own):
            spans = [event[1:] for event in self.own if event.name == name]
            first, last = np.array(spans, "M8[D]").view(np.int64).T
            days[name] = np.unique(concatenate_ranges(first, last - first + 1))
        return days

    def _holidays(self, first: Ints, end: Ints) -> tuple[Ints, Ints]:
        years = np.array([first.min(), end.max() - 1], "M8[D]").astype("M8[Y]").view(np.int64)
        return holidays_of(self.region, *(years + 1970).tolist())

    def _steps(self, grid: Grid, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """The first day of some steps and the day after their last; and each position's step."""
        self.check_grid(grid)
        distinct, index = compact_range(positions.ravel())
        return *_days_of_steps(grid, distinct), index.reshape(positions.shape)


def _days_of_steps(grid: Grid, positions: Ints) -> tuple[Ints, Ints]:
    """A stamp starts its step, except a month's end, and a week's stamp that is not a Monday."""

    def day(offset: int) -> Ints:
        return wall_clock(grid.stamps(positions + offset)) // DAY

    if grid.unit == "month":
        months = positions * grid.step + grid.phase - (grid.step - 1) * (grid.day >= 28)
        first, end = (m.view("M8[M]").astype("M8[D]") for m in (months, months + grid.step))
        return first.view(np.int64), end.view(np.int64)
    if grid.step <= (1 if grid.unit == "business" else DAY):
        return (days := day(0)), days + 1
    if grid.unit != "business" and grid.step % WEEK == 0 and grid.phase // DAY % 7 != _MONDAY:
        return day(-1) + 1, day(0) + 1
    return day(0), day(1)
