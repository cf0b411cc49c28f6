"""Refuses series whose rows are spaced in a way that would give a wrong forecast."""

import numpy as np

from tsengine.data.arrays import Indices, Ints
from tsengine.data.time.grid import Grid
from tsengine.data.time.inference import median
from tsengine.errors import InputError, option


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
            f"{option('gaps', 'zero')} or {option('gaps', 'missing')} for the steps between them"
        )


def _steps_unless_adjacent(positions: Ints, codes: Indices, series: Indices) -> Ints:
    """The distances between each series' distinct times; none if any is a single step."""
    one_series = codes[series == series[len(series) // 2]]  # nearly always enough, and quick
    if (np.diff(np.sort(positions[one_series[:10_000]])) == 1).any():
        return positions[:0]
    order = np.lexsort((codes, series))
    steps = np.diff(positions[codes[order]])[np.diff(series[order]) == 0]
    return np.asarray(steps[(steps > 0) & (steps != 1).all()])
