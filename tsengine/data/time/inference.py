"""Infers the frequency and the grid from timestamps, which are distinct and sorted throughout."""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pandas as pd

from tsengine.data.arrays import Ints
from tsengine.data.messages import format_time
from tsengine.data.time.closed_times import without_closed_times
from tsengine.data.time.frequency import DAY, MONTH_END, WEEK, Frequency
from tsengine.data.time.grid import BY_CALENDAR, Grid, Stamps, wall_clock
from tsengine.errors import InputError, option

_COARSE_SHARE = 0.8  # if this share of the stamps lie on a coarser grid, the others are mistakes


def infer_grid(stamps: Stamps, freq: str | int | None = None, closes: bool = True) -> Grid:
    """The grid that the stamps were meant to lie on. A few outliers may be off it.

    If it `closes` and has no `freq`, times of the week that never have a stamp are left out.
    """
    if freq is not None:
        return _requested(stamps, Frequency.parse(str(freq)))
    dated = isinstance(stamps, pd.DatetimeIndex)
    if dated and len(stamps) == 1:
        time = format_time(stamps[0])
        raise InputError(f"the only time is {time}, which gives no step: pass {option('freq')}")
    grid = coarsest_grid(stamps)
    steps = np.diff((grid.count(stamps) - grid.phase) // grid.step)
    if not len(steps) or steps.max() == 1:
        return grid
    for frequency in _typical(stamps) if median(steps) > 1 else ():
        usual = _anchored(stamps, frequency)
        if usual.locate(stamps)[1].mean() >= _COARSE_SHARE:
            return usual
    if (opening := without_closed_times(grid, stamps)).open_slots:
        return opening if closes else grid
    if grid.unit in ("elapsed", "wall") and grid.step < DAY and (steps == 1).mean() < 0.25:
        raise InputError(
            f"the times are not evenly spaced ({', '.join(map(format_time, stamps[:4]))}): round"
            f" them to a step and pass {option('duplicates', 'sum')} or"
            f" {option('duplicates', 'mean')}, or name the step with {option('freq')}"
            + (f", or the local clock with {option('timezone')}" if grid.timezone else "")
        )
    return grid


def coarsest_grid(stamps: Stamps) -> Grid:
    """The coarsest grid that holds every stamp."""
    grids = (_anchored(stamps, frequency) for frequency in _candidates(stamps))
    return next(grid for grid in grids if grid.locate(stamps)[1].all())


def _candidates(stamps: Stamps) -> Iterator[Frequency]:
    if not isinstance(stamps, pd.DatetimeIndex):
        yield Frequency("integer", _divisor(Grid("integer").count(stamps)))
        return
    wall = wall_clock(stamps)
    days = wall // DAY
    if np.diff(days).all():
        months = Grid("month").count(stamps)
        if np.diff(months).all():
            yield Frequency("month", _divisor(months))
        if _divisor(days) < 7 and _is_twice_a_month(stamps):
            yield Frequency("half-month", 1)
        if _divisor(days) < 7 and _skips_weekends(days):
            yield Frequency("business", 1)
        yield Frequency("wall", _divisor(days) * DAY)
    elapsed = _divisor(Grid("elapsed").count(stamps))
    if _divisor(wall) > elapsed:  # every six hours, say, through a clock change
        yield Frequency("wall", _divisor(wall))
    yield Frequency("elapsed", elapsed)


def _is_twice_a_month(stamps: pd.DatetimeIndex) -> bool:
    first, last = stamps.day.min(), stamps.day.max()
    early = np.count_nonzero(stamps.day == first)
    return bool(10 <= last - first <= 21 and min(early, len(stamps) - early) >= 2)


def _skips_weekends(days: Ints) -> bool:
    """Whether weekends are absent, and not by chance."""
    weekdays = (days + 3) % 7
    monday_follows_friday = (np.diff(days) == 3) & (weekdays[1:] == 0)
    return bool((weekdays < 5).all() and (monday_follows_friday.any() or len(days) >= 15))


def _typical(stamps: Stamps) -> Iterator[Frequency]:
    """The frequencies that the usual distance between stamps suggests."""
    if not isinstance(stamps, pd.DatetimeIndex):
        yield Frequency("integer", median(np.diff(Grid("integer").count(stamps))))
        return
    step = median(np.diff(Grid("elapsed").count(stamps)))
    if step >= 28 * DAY:
        yield Frequency("month", round(step / DAY / 30.44))
    yield Frequency("elapsed" if step % DAY else "wall", step)


def _requested(stamps: Stamps, frequency: Frequency) -> Grid:
    dated = isinstance(stamps, pd.DatetimeIndex)
    if dated == (frequency.unit == "integer"):
        needed = f"dates, so {option('freq')} takes a step such as {option('freq', 'D')}"
        needed = needed if dated else f"numbers, so {option('freq')} takes a number"
        raise InputError(f"the times are {needed}")
    grid = _anchored(stamps, frequency)
    if frequency.unit == "elapsed" and not grid.locate(stamps)[1].all():
        local = _anchored(stamps, frequency._replace(unit="wall"))
        return local if local.locate(stamps)[1].all() else grid
    return grid


def _anchored(stamps: Stamps, frequency: Frequency) -> Grid:
    """The grid of that frequency through most of the stamps."""
    unit, zone = frequency.unit, getattr(stamps, "tz", None)
    grid = Grid(unit, frequency.step, timezone=None if zone is None else str(zone))
    phase = _mode(grid.count(stamps) % grid.step)
    if frequency.anchor is not None and unit == "month":
        phase += (frequency.anchor - phase) % np.gcd(grid.step, 12)
    elif frequency.anchor is not None:
        phase += (frequency.anchor - 3 - phase // DAY) * DAY % WEEK
    grid = dataclasses.replace(grid, phase=int(phase % grid.step))
    if unit in BY_CALENDAR:
        grid = dataclasses.replace(grid, clock=_mode(wall_clock(stamps) % DAY))
    if unit not in ("month", "half-month"):
        return grid
    grids = (_months if unit == "month" else _half_months)(grid, stamps, frequency)
    return max(grids, key=lambda grid: int(grid.locate(stamps)[1].sum()))


def _half_months(grid: Grid, stamps: Stamps, frequency: Frequency) -> list[Grid]:
    days = pd.DatetimeIndex(stamps).day
    first = frequency.day or min(int(days.min()), 27)
    seconds = [frequency.second_day] if frequency.second_day else [MONTH_END, int(days.max())]
    return [dataclasses.replace(grid, day=first, second_day=day) for day in seconds if day > first]


def _months(grid: Grid, stamps: Stamps, frequency: Frequency) -> list[Grid]:
    usual_day = _mode(pd.DatetimeIndex(stamps).day.to_numpy(np.int64))
    days = [frequency.day] if frequency.day else [MONTH_END, usual_day, 30, 29, 1]
    rolls = [False, True] if frequency.weekdays_only is None else [frequency.weekdays_only]
    return [
        dataclasses.replace(grid, day=day, weekdays_only=roll)
        for roll in rolls
        for day in days
        if not roll or day in (1, MONTH_END)
    ]


def _divisor(counts: Ints) -> int:
    return int(np.gcd.reduce(np.diff(counts))) or 1


def median(values: Ints) -> int:
    """Of two in the middle, the lower."""
    middle = (len(values) - 1) // 2
    return int(np.partition(values, middle)[middle])


def _mode(values: Ints) -> int:
    distinct, counts = np.unique(values, return_counts=True)
    return int(distinct[counts.argmax()])
