"""Finds the times of the week that never have a row, and not by chance."""

import numpy as np

from tsengine.data.arrays import Bools, Ints
from tsengine.data.time.frequency import DAY, SECOND
from tsengine.data.time.grid import Grid, Stamps, wall_clock
from tsengine.data.time.open_week import FIRST_MONDAY, OpenWeek

_CHANCE = 0.05  # the most that may be expected of slots that are open, and yet never have a row


def without_closed_times(grid: Grid, stamps: Stamps) -> Grid:
    """`grid` itself, unless the stamps (distinct and sorted) show such times."""
    full = grid.always_open
    if grid.open_slots:
        return grid
    if full.unit not in ("elapsed", "wall") or full.step < SECOND or DAY % full.step:
        return grid
    wall, step = wall_clock(stamps), full.step
    if np.ptp(wall % step):
        return grid
    steps, per_day = (wall - FIRST_MONDAY) // step, DAY // step
    is_open = _open_slots(steps, 7 * per_day, passes=2)
    if is_open.all():  # too few weeks, perhaps, but enough days
        is_open = np.tile(_open_slots(steps, per_day, passes=3), 7)
    ranges = OpenWeek.ranges_of(is_open)
    if is_open.all() or (grid.unit == "business" and ranges == ((0, 5),)):
        return grid
    found = Grid("wall", step, int(wall[0] % step), grid.timezone, open_slots=ranges)
    return found if found.locate(stamps)[1].all() else grid


def _open_slots(steps: Ints, cycle: int, passes: int) -> Bools:
    """[cycle]. All are open unless the table passes each closed slot so many times."""
    first, span = int(steps.min()), int(np.ptp(steps)) + 1
    is_open = np.bincount(steps % cycle, minlength=cycle) > 0
    visits = span // cycle + ((np.arange(cycle) - first) % cycle < span % cycle)
    if is_open.all() or (fewest := visits[~is_open].min()) < passes:
        return np.ones(cycle, bool)
    expected = visits[is_open].sum()
    absent = (max(expected - len(steps), 0) + 1) / (expected + 2)
    return is_open if cycle * absent**fewest <= _CHANCE else np.ones(cycle, bool)
