"""The steps of a week that are open, such as 09:00 to 16:00 from Monday to Friday."""

import itertools
from typing import NamedTuple

import numpy as np

from tsengine.data.arrays import Bools, Ints
from tsengine.data.time.frequency import DAY, SECOND, WEEK, WEEKDAYS

FIRST_MONDAY = 4 * DAY  # 1970 began on a Thursday


class OpenWeek(NamedTuple):
    """Maps the steps of a wall clock to positions that count only the open ones, and back.

    A slot is a step of the week, counted from Monday's first.

    >>> week = OpenWeek(((0, 6),), DAY, 0)  # closed on Sundays
    >>> week.steps(np.array([4, 5, 6])).tolist(), week.description
    ([8, 9, 11], 'Monday to Saturday')
    """

    ranges: tuple[tuple[int, int], ...]  # of open slots: the first, and the one after the last
    step: int
    phase: int

    @staticmethod
    def ranges_of(is_open: Bools) -> tuple[tuple[int, int], ...]:
        edges = np.flatnonzero(np.diff(is_open, prepend=False, append=False)).tolist()
        return tuple(zip(edges[::2], edges[1::2], strict=True))

    @property
    def is_valid(self) -> bool:
        if self.step < SECOND or DAY % self.step:
            return False
        edges = [-1, *itertools.chain(*self.ranges), WEEK // self.step + 1]
        return all(a < b for a, b in itertools.pairwise(edges))

    @property
    def size(self) -> int:
        return sum(stop - start for start, stop in self.ranges)

    @property
    def season(self) -> int:
        """The open steps of a day if all open days are alike, or else those of a week."""
        days = [day for day in self._days() if day.any()]
        alike = all((day == days[0]).all() for day in days)
        return int(days[0].sum()) if alike and days[0].sum() > 1 else self.size

    @property
    def description(self) -> str:
        hours = [self._hours(day) if day.any() else None for day in self._days()]
        parts = []
        for text, group in itertools.groupby(range(7), hours.__getitem__):
            if text is not None:
                first, *rest = (WEEKDAYS[day] for day in group)
                parts.append(" to ".join([first, *rest[-1:]]) + text)
        return " and ".join(parts)

    def positions(self, steps: Ints) -> Ints:
        """Of the last open step at or before each."""
        starts, lengths, before = self._table()
        weeks, slots = np.divmod(steps - FIRST_MONDAY // self.step, WEEK // self.step)
        which = np.maximum(np.searchsorted(starts, slots, side="right") - 1, 0)
        within = np.clip(slots - starts[which], -1, lengths[which] - 1)
        return np.asarray(weeks * self.size + before[which] + within)

    def steps(self, positions: Ints) -> Ints:
        starts, _, before = self._table()
        weeks, ranks = np.divmod(positions, self.size)
        which = np.searchsorted(before, ranks, side="right") - 1
        slots = starts[which] + ranks - before[which]
        return np.asarray(weeks * (WEEK // self.step) + slots + FIRST_MONDAY // self.step)

    def _table(self) -> tuple[Ints, Ints, Ints]:
        """Each range's first slot, its length, and the open slots before it."""
        starts, stops = np.array(self.ranges, np.int64).T
        return starts, stops - starts, np.cumsum(stops - starts) - (stops - starts)

    def _days(self) -> Bools:
        is_open = np.zeros(WEEK // self.step, bool)
        for start, stop in self.ranges:
            is_open[start:stop] = True
        return is_open.reshape(7, -1)

    def _hours(self, day: Bools) -> str:
        if day.all():
            return ""
        ends = np.flatnonzero(day)[[0, -1]] * self.step + self.phase
        first, last = (str(time)[11:16] for time in ends.astype("M8[us]"))
        return f" {first} to {last}" + " with breaks" * (len(self.ranges_of(day)) > 1)
