"""Cuts contexts out of a panel."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.preprocess.context import Context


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

        places = (ends[~whole, None] + np.arange(-width, 0)).clip(min=0)
        values[~whole], observed[~whole] = (
            self._filled[places],
            ~np.isnan(self.panel.values[places]),
        )
        return Context(values, observed, np.full(len(series), width), inputs, self.lag).padded(
            lengths
        )

    def staleness(self, series: Ints, origins: Ints) -> Ints:
        """How many values are missing just before each origin, in a series that has had one."""
        places, gaps = self.places(series, origins), np.isnan(self.panel.values)
        stale = (self.lengths(series, origins) > 0) & np.append(False, gaps)[places.clip(min=0)]
        if not stale.any():
            return np.zeros_like(places)
        gap_starts = np.flatnonzero(gaps[1:] & ~gaps[:-1]) + 1
        return np.where(stale, places - gap_starts[np.searchsorted(gap_starts, places) - 1], 0)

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
