"""The dates of a batch's steps, and their phases in the cycles of the calendar."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from tsengine.data import Grid
from tsengine.data.arrays import Floats, Ints, compact_range
from tsengine.data.time.frequency import DAY
from tsengine.data.time.grid import wall_clock
from tsengine.forecast.preprocess.events import Events
from tsengine.forecast.settings import HOLIDAYS

#: How steps are matched with earlier ones: a fixed number apart; by their distance from the start
#: of their month, or in its last week from its end; by their date; or by the holiday they hold.
Alignment = Literal["steps", "month_start", "month_end", "date", "holiday"]


@dataclass(frozen=True, eq=False)
class Timeline:
    """The `before` steps before each origin, and the `h` from it on."""

    grid: Grid
    events: Events
    origins: Ints
    before: int
    h: int
    muted: frozenset[str] = frozenset()  # names of events that are left out from the origin on
    local_time: bool = False  # whether cycles of whole days follow a zone's clock when it changes

    def phases(self, alignment: Alignment, period: float) -> Ints:
        """[R, before + h]: small numbers that are equal where steps match, or -1 for no match."""
        if alignment == "steps":  # a fractional period matches each step with the nearest
            steps = np.arange(-self.before, self.h)
            if self.local_time and period * self.grid.step % DAY == 0:
                steps = steps + self._clock_changes
            phases = (np.round(steps % period) % np.ceil(period)).astype(np.int64)
            return np.broadcast_to(phases, (len(self.origins), self.before + self.h))
        positions, index = self._distinct
        if alignment == "holiday":
            phases = self._holiday_phases(positions)[index]
            if HOLIDAYS in self.muted:
                phases[:, self.before :] = -1
            return phases
        days = self._days(positions)
        months = days.astype("M8[M]")
        if alignment == "date":
            dates = 31 * (months.view(np.int64) % 12) + (days - months).view(np.int64)
            return np.asarray(dates[index])
        # In steps and not days, so that the first business day of each month matches.
        since, until = (
            sum(
                self._days(positions + side * n).astype("M8[M]") == months
                for n in range(1, int(period) + 2)
            )
            for side in (-1, 1)
        )
        if alignment == "month_end":
            since = np.where(until < period / 4, int(period) + 2 + until, since)
        return np.asarray(since)[index]

    def indicators(self) -> NDArray[np.float32]:
        """[R, before + h, events]"""
        indicators = self.events.indicators(self.grid, self.positions)
        indicators[:, self.before :, [name in self.muted for name in self.events.names]] = 0
        return indicators

    def date_features(self) -> Floats:
        """[R, h, K]: each step's time of day, week, month and, in the last two, year."""
        ahead = self.origins[:, None] + np.arange(self.h)
        if self.grid.unit in ("integer", "month"):
            return np.empty((*ahead.shape, 0))
        positions, index = compact_range(ahead.ravel())
        days = self._days(positions)
        months = days.astype("M8[M]")
        day, left = (days - months).view(np.int64), (months + 1 - days).view(np.int64)
        columns: list[Floats] = []
        if self.grid.unit != "wall" or self.grid.step < 7 * DAY:
            columns.append(np.eye(7)[days.view(np.int64) % 7])
        if self.grid.unit != "elapsed":
            columns.append(np.stack([day / 15 - 1, day < 2, left == 1], axis=1))
        columns.append(self.grid.calendar(positions))
        return np.asarray(np.concatenate(columns, axis=1)[index.reshape(ahead.shape)])

    @cached_property
    def positions(self) -> Ints:
        return self.origins[:, None] + np.arange(-self.before, self.h)

    @cached_property
    def _distinct(self) -> tuple[Ints, Ints]:
        positions, index = compact_range(self.positions.ravel())
        return positions, index.reshape(self.positions.shape)

    @cached_property
    def _clock_changes(self) -> Ints:
        """[R, before + h]: how many steps the clock is ahead of the last one before the origin."""
        positions, index = self._distinct
        offsets = utc_offsets(self.grid, positions)[index]
        return np.asarray((offsets - offsets[:, self.before - 1, None]) // self.grid.step)

    def _days(self, positions: Ints) -> NDArray[np.datetime64]:
        return np.asarray(wall_clock(self.grid.stamps(positions)) // DAY).view("M8[D]")

    def _holiday_phases(self, positions: Ints) -> Ints:
        """Each holiday has a phase, and so have the steps before and after it."""
        on, before, after = self.events.holiday_numbers(
            self.grid, np.add.outer([0, 1, -1], positions)
        )
        phases = [4 * on, 4 * before - 1, 4 * after + 1]
        return np.asarray(np.select([on > 0, before > 0, after > 0], phases, -1))


def utc_offsets(grid: Grid, positions: Ints) -> Ints:
    """In microseconds, on a grid of elapsed time."""
    return wall_clock(grid.stamps(positions)) - (positions * grid.step + grid.phase)
