"""Refuses a table whose forecast depends on what an absent row means, until `gaps` says."""

from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from tsengine.data.arrays import Bools, Floats, Indices, Ints
from tsengine.data.parse.time_columns import Times
from tsengine.data.time.closed_times import without_closed_times
from tsengine.data.time.frequency import WEEKDAYS
from tsengine.data.time.grid import Grid
from tsengine.errors import InputError, option

# A series is sparse with this share and number of absent rows: its level then depends on them.
_SPARSE_SHARE, _SPARSE_COUNT = 0.25, 12
_SELDOM = 0.25  # a series seems closed at a time that has a row in at most this share of its weeks,
_CHANCE = 0.01  # unless chance would do that more often than this
_MANY_SERIES = 0.1  # the share of a table's series for which it is refused


class SparseTableError(InputError):
    """Only `gaps=` can settle it, and no choice among the rows."""


class _Rows(NamedTuple):
    """No two have the same series and time."""

    positions: Ints  # of the distinct times, rising
    codes: Indices  # [rows], into `positions`
    series: Indices  # [rows]

    def of_series(self, chosen: Bools) -> Self:
        """The chosen series, numbered anew."""
        rows = chosen[self.series]
        numbers = np.cumsum(chosen) - 1
        return self._replace(codes=self.codes[rows], series=numbers[self.series[rows]])

    @property
    def pairs(self) -> Ints:
        return np.asarray(self.series.astype(np.int64) * len(self.positions) + self.codes)

    def with_pairs(self, pairs: Ints) -> Self:
        series, codes = np.divmod(pairs, len(self.positions))
        return self._replace(codes=codes, series=series)


def check_few_absent(times: Times, series: Indices, grid: Grid, used: Bools, repeats: bool) -> None:
    """For the rows whose time is `used`. With `repeats`, a series may have several at one time."""
    if not used.any():
        return
    codes, stamps = times.codes, times.stamps[used]
    if not used.all():
        codes, series = (np.cumsum(used) - 1)[codes[used[codes]]], series[used[codes]]
    positions = grid.locate(stamps)[0]
    if np.ptp(positions) >= len(positions):  # closed times are no gaps, even if `freq` keeps them
        grid = without_closed_times(grid, stamps)
        positions = grid.locate(stamps)[0]
    rows = _Rows(positions, codes, series)
    if repeats:
        rows = rows.with_pairs(pd.unique(rows.pairs))
    full = (int(series.max()) + 1) * (np.ptp(positions) + 1.0)
    if 1 - len(rows.codes) / full < _MANY_SERIES * _SPARSE_SHARE / (grid.steps_per_week or 1):
        return  # which saves three passes over a nearly full table
    present, steps = _count(rows)
    _check_not_sparse(rows, present, steps)
    _check_open_all_week(rows, present, steps, grid)


def _count(rows: _Rows) -> tuple[Ints, Ints]:
    """Each series' rows, and the steps from its first to its last."""
    present, codes = np.bincount(rows.series), rows.codes.astype(np.int64, copy=False)
    first, last = np.full(len(present), len(rows.positions) - 1), np.zeros_like(present)
    np.minimum.at(first, rows.series, codes)
    np.maximum.at(last, rows.series, codes)
    return present, np.where(present, rows.positions[last] - rows.positions[first] + 1, 0)


def _check_not_sparse(rows: _Rows, present: Ints, steps: Ints) -> None:
    """As a log of sales is. One break in a series is an outage, however long."""
    count, suspect = np.count_nonzero(present), is_sparse(present, steps)
    if suspect.sum() < _MANY_SERIES * count:
        return
    rows, present, steps = rows.of_series(suspect), present[suspect], steps[suspect]
    rows, firsts = rows.with_pairs(np.sort(rows.pairs)), np.cumsum(present) - present
    breaks = np.diff(rows.positions[rows.codes], prepend=0) - 1
    breaks[firsts] = 0
    sparse = is_sparse(present, steps - np.maximum.reduceat(breaks, firsts))
    if sparse.sum() >= _MANY_SERIES * count:
        share = 1 - present[sparse].sum() / steps[sparse].sum(dtype=float)
        problem = f"{share:.0%} of the steps have no row"
        raise _error(problem, sparse.sum() / count, "they are zero, as in a log of sales")


def is_sparse(present: Ints | int, steps: Ints | int) -> Bools:
    return np.asarray(steps - present >= np.maximum(_SPARSE_SHARE * steps, _SPARSE_COUNT))


def _check_open_all_week(rows: _Rows, present: Ints, steps: Ints, grid: Grid) -> None:
    """The grid is open where any row is: on the Sundays of another shop, or after one late day."""
    count, week = np.count_nonzero(present), grid.steps_per_week or 1
    weeks, absent = steps // week, steps - present
    suspect = (weeks >= 2) & (absent >= (1 - _SELDOM) * weeks) & (absent <= present)
    if suspect.sum() < _MANY_SERIES * count:
        return
    rows, weeks, share = rows.of_series(suspect), weeks[suspect], absent[suspect] / steps[suspect]
    slots = rows.series * week + (rows.positions % week)[rows.codes]
    by_slot = np.bincount(slots, minlength=len(weeks) * week).reshape(-1, week)
    fewest = by_slot.min(axis=1)
    closed = (fewest <= _SELDOM * weeks) & (week * _chance(weeks - fewest, weeks, share) <= _CHANCE)
    if closed.sum() >= _MANY_SERIES * count:
        last, slot = rows.positions[-1], by_slot[closed.argmax()].argmin()
        stamp = grid.stamps(last - (last - slot) % week)[0]
        time = f"{WEEKDAYS[stamp.weekday()]}s" + f" at {stamp:%H:%M}" * (not grid.is_daily)
        problem = f"{time} have few rows or none"
        raise _error(problem, closed.sum() / count, "they are zero, as when a shop is closed")


def _chance(absent: Ints, visits: Ints, share: Floats) -> Floats:
    """An upper bound on the chance that so many visits have no row, if that `share` of all do."""
    log_factorial = np.append(0, np.log(np.arange(visits.max()) + 1).cumsum())
    ways = log_factorial[visits] - log_factorial[absent] - log_factorial[visits - absent]
    return np.asarray(np.exp(np.minimum(ways + absent * np.log(share), 0)))


def _error(problem: str, share_of_series: float, zero: str) -> SparseTableError:
    which = f" in {share_of_series:.0%} of the series" if share_of_series < 1 else ""
    return SparseTableError(
        f"{problem}{which}, and the forecast depends on why: pass {option('gaps', 'zero')} if "
        f"{zero}, or {option('gaps', 'missing')} if they are unknown"
    )
