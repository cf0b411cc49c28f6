"""Refuses series whose rows are spaced in a way that would give a wrong forecast."""

import numpy as np
import pandas as pd

from tsengine.data.arrays import Indices, Ints
from tsengine.data.time.grid import Grid
from tsengine.data.time.inference import median
from tsengine.errors import InputError, option

# A series is sparse with this share and number of absent rows: its level then depends on them.
_SPARSE_SHARE, _SPARSE_COUNT = 0.25, 12
_SPARSE_SERIES = 0.1  # the share of a table's series that make it so


class SparseTableError(InputError):
    """Only `gaps=` can settle it, and no choice among the rows."""


def check_aligned(positions: Ints, codes: Indices, series: Indices, grid: Grid) -> None:
    """Rejects an inferred grid that is finer than any series, which would be nearly all gaps."""
    if not len(steps := _steps_unless_adjacent(positions, codes, series)):
        return
    problem = "the times are not evenly spaced"
    if np.ptp(series):
        problem = "the series do not share their times (weeks that end on different days, say)"
    raise InputError(
        f"{problem}: they need a grid that is {grid.description}, on which a series' rows are "
        f"{steps.min()} or more steps apart. Resample them to common times, or pass "
        f"{option('freq', grid.name)} and {option('gaps', 'missing')} to count the steps between"
    )


def check_not_coarser(positions: Ints, codes: Indices, series: Indices, grid: Grid) -> None:
    """Rejects newer history that is regular at a longer step, as weeks are on a grid of days."""
    if len(steps := _steps_unless_adjacent(positions, codes, series)) < 3:
        return
    usual = median(steps)
    if (np.abs(steps - usual) <= 0.15 * usual).mean() >= 0.8:  # months differ in length
        raise InputError(
            f"the rows are {usual:,} steps apart on the fitted time grid ({grid.description}): "
            f"fit a model to these rows, or fit with {option('freq', grid.name)} and "
            f"{option('gaps', 'zero')} if the steps between them are zero"
        )


def check_few_absent(positions: Ints, codes: Indices, series: Indices, repeats: bool) -> None:
    """Rejects a table such as a log of sales, until the user says what an absent row means.

    `repeats` says that a series may have several rows for one time.
    """
    if repeats:
        pairs = pd.unique(series.astype(np.int64) * len(positions) + codes)
        series, codes = np.divmod(pairs, len(positions))
    count, span = int(series.max()) + 1, np.ptp(positions) + 1.0
    if count * span - len(series) < _SPARSE_SERIES * count * _SPARSE_SHARE * span:
        return  # which saves three passes over a nearly full table
    rows = np.bincount(series, minlength=count)
    first, last = np.full(count, len(positions) - 1), np.zeros(count, np.int64)
    codes = codes.astype(np.int64, copy=False)
    np.minimum.at(first, series, codes)
    np.maximum.at(last, series, codes)
    steps = (positions[last] - positions[first] + 1)[rows > 0]
    if len(jumps := np.diff(positions)):  # one break in all series is an outage, however long
        spans_it = (first <= jumps.argmax()) & (jumps.argmax() < last)
        steps -= spans_it[rows > 0] * max(jumps.max() - 1, 0)
    absent = steps - rows[rows > 0]
    sparse = absent >= np.maximum(_SPARSE_SHARE * steps, _SPARSE_COUNT)
    if sparse.mean() >= _SPARSE_SERIES:
        share = absent[sparse].sum(dtype=float) / steps[sparse].sum(dtype=float)
        which = f" in {sparse.mean():.0%} of the series" * (not sparse.all())
        raise SparseTableError(
            f"{share:.0%} of the steps have no row{which}, and the forecast depends on why: pass "
            f"{option('gaps', 'zero')} if they are zero, as in a log of sales, or "
            f"{option('gaps', 'missing')} if they are unknown"
        )


def _steps_unless_adjacent(positions: Ints, codes: Indices, series: Indices) -> Ints:
    """The distances between each series' distinct times; none if any is a single step."""
    one_series = codes[series == series[len(series) // 2]]  # nearly always enough, and quick
    if (np.diff(np.sort(positions[one_series[:10_000]])) == 1).any():
        return positions[:0]
    order = np.lexsort((codes, series))
    steps = np.diff(positions[codes[order]])[np.diff(series[order]) == 0]
    return np.asarray(steps[(steps > 0) & (steps != 1).all()])
