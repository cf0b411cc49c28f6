"""What a forecast may know: the values before its origin, as one row of a matrix.

Every statistic of a series comes from its row. So a backtest cannot see past a cutoff, and a
forecast does not depend on the rows beside it.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints


@dataclass(frozen=True, eq=False)
class Context:
    """R rows of the L values before an origin. A short row repeats its first `lag` values."""

    values: Floats  # [R, L], with gaps filled
    observed: Bools  # [R, L]: neither filled nor padding
    lengths: Ints  # [R], without the padding
    inputs: NDArray[np.float32]  # [R, L + h, F]
    lag: int  # the season if the series follow it, or else one

    def __len__(self) -> int:
        return len(self.values)

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def take(self, rows: Bools | Ints | slice) -> "Context":
        return Context(
            self.values[rows], self.observed[rows], self.lengths[rows], self.inputs[rows], self.lag
        )

    def last(self, steps: int) -> "Context":
        cut = slice(max(0, self.width - steps), None)
        lengths = np.minimum(self.lengths, steps)
        return Context(
            self.values[:, cut], self.observed[:, cut], lengths, self.inputs[:, cut], self.lag
        )

    @cached_property
    def inside(self) -> Bools:
        """[R, L]: not padding."""
        return np.arange(self.width) >= (self.width - self.lengths)[:, None]

    @cached_property
    def lowest(self) -> Floats:
        return np.asarray(self.values.min(axis=1))

    @cached_property
    def highest(self) -> Floats:
        return np.asarray(self.values.max(axis=1))


def typical_change(values: Floats, lengths: Ints, lag: int) -> Floats:
    """Each row's mean absolute change over `lag` steps. Where that says nothing, over one step."""
    change = _mean_change(values, lengths, lag)
    if lag > 1 and (silent := (change == 0) | (lengths < lag + 3)).any():
        change[silent] = _mean_change(values[silent], lengths[silent], 1)
    return change


def _mean_change(values: Floats, lengths: Ints, lag: int) -> Floats:
    """Padding repeats, so it adds nothing at its own lag; the mask serves other lags."""
    changes = values[:, lag:] - values[:, :-lag]
    np.abs(changes, out=changes)
    short = np.flatnonzero(lengths < values.shape[1])
    changes[short] *= np.arange(changes.shape[1]) >= (values.shape[1] - lengths[short])[:, None]
    return np.asarray(changes.sum(axis=1) / np.maximum(lengths - lag, 1))


class History:
    """A panel from which contexts are cut. An origin is a position on its grid."""

    def __init__(self, panel: Panel, lag: int = 1) -> None:
        self.panel, self.lag = panel, lag
        #: Where each series has its first value, among the flat values.
        self.firsts = first_where(~np.isnan(panel.values), panel.offsets)

    def places(self, series: Ints, origins: Ints) -> Ints:
        return self.panel.offsets[series] + origins - self.panel.starts[series]

    def lengths(self, series: Ints, origins: Ints) -> Ints:
        """The steps from a series' first value to the origin."""
        return (self.places(series, origins) - self.firsts[series]).clip(min=0)

    def context(
        self, series: Ints, origins: Ints, width: int, inputs: NDArray[np.float32]
    ) -> Context:
        """Each series must have a value before its origin."""
        ends, lengths = self.places(series, origins), self.lengths(series, origins)
        values, observed = np.empty((len(series), width)), np.ones((len(series), width), bool)
        whole, gapless = lengths >= width, self._filled is self.panel.values
        if whole.any():
            values[whole] = sliding_window_view(self._filled, width)[ends[whole] - width]
            if not gapless:
                spans = sliding_window_view(self.panel.values, width)[ends[whole] - width]
                observed[whole] = ~np.isnan(spans)

        own = lengths[~whole, None]
        steps = np.arange(width) - width + own  # since the first value
        places = np.where(steps < 0, steps % np.where(own < self.lag, 1, self.lag), steps)
        places += self.firsts[series[~whole], None]
        values[~whole] = self._filled[places]
        observed[~whole] = (steps >= 0) & ~np.isnan(self.panel.values[places])
        return Context(values, observed, np.minimum(lengths, width), inputs, self.lag)

    def actuals(self, series: Ints, origins: Ints, h: int) -> Floats:
        """[R, h]: what followed each origin, and NaN past the series' end."""
        places = self.places(series, origins)[:, None] + np.arange(h)
        ends = self.panel.offsets[series + 1, None]
        return np.where(places < ends, self.panel.values[np.minimum(places, ends - 1)], np.nan)

    def never_negative(self, series: Ints, origins: Ints) -> Bools:
        return self._first_negatives[series] >= self.places(series, origins)

    @cached_property
    def _first_negatives(self) -> Ints:
        return first_where(self.panel.values < 0, self.panel.offsets)

    @cached_property
    def _filled(self) -> Floats:
        """A gap takes the value `lag` steps before it, or in a series' first steps the last one."""
        values = self.panel.values
        gaps = np.flatnonzero(np.isnan(values))
        age = gaps - self.firsts[np.searchsorted(self.panel.offsets, gaps, side="right") - 1]
        gaps, age = gaps[age > 0], age[age > 0]
        if not len(gaps):
            return values
        source = np.arange(len(values))
        source[gaps] -= np.where(age < self.lag, 1, self.lag)
        while len(gaps := gaps[np.isnan(values[source[gaps]])]):
            source[gaps] = source[source[gaps]]  # each round doubles the reach
        return values[source]


def first_where(flags: Bools, offsets: Ints) -> Ints:
    """The place of each series' first true flag, or else its end."""
    rises = np.flatnonzero(flags[1:] & ~flags[:-1]) + 1
    later = np.append(rises, len(flags))[np.searchsorted(rises, offsets[:-1])]
    at_start = np.append(flags, False)[offsets[:-1]]
    return np.minimum(np.where(at_start, offsets[:-1], later), offsets[1:])
