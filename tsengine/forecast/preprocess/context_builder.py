"""Cuts context windows out of a panel, and fills missing values."""

from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints, concatenate_ranges
from tsengine.forecast.preprocess.context import Context


class History:
    """A panel from which contexts are cut. An origin is a position on its grid."""

    def __init__(
        self,
        panel: Panel,
        lag: int = 1,
        future: Floats | None = None,
        muted: frozenset[str] = frozenset(),
    ) -> None:
        self.panel, self.lag = panel, lag
        self.future = future  # [N, h, F], the inputs after each series' end; the last ones stay
        self.muted = muted  # events to be left out of the steps ahead
        #: The flat index of each series' first value that is not missing.
        self.first_valid = _first_true(~np.isnan(panel.values), panel.offsets)

    def flat_index(self, series: Ints, origins: Ints) -> Ints:
        """Where each origin lies in `panel.values`."""
        return self.panel.offsets[series] + origins - self.panel.starts[series]

    def lengths(self, series: Ints, origins: Ints) -> Ints:
        """The steps from a series' first value to the origin."""
        return (self.flat_index(series, origins) - self.first_valid[series]).clip(min=0)

    def context(self, series: Ints, origins: Ints, width: int) -> Context:
        """Each series must have a value before its origin."""
        ends, lengths = self.flat_index(series, origins), self.lengths(series, origins)
        values, observed = np.empty((len(series), width)), np.ones((len(series), width), bool)
        whole, gapless = lengths >= width, self._filled is self.panel.values
        if whole.any():
            values[whole] = sliding_window_view(self._filled, width)[ends[whole] - width]
            if not gapless:
                spans = sliding_window_view(self.panel.values, width)[ends[whole] - width]
                observed[whole] = ~np.isnan(spans)

        index = (ends[~whole, None] + np.arange(-width, 0)).clip(min=0)
        values[~whole] = self._filled[index]
        observed[~whole] = ~np.isnan(self.panel.values[index])
        inputs = np.empty((len(series), 0, 0), np.float32)
        context = Context(values, observed, np.full(len(series), width), inputs, self.lag)
        return context.padded(lengths)

    def trailing_gaps(self, series: Ints, origins: Ints) -> Ints:
        """How many values are missing just before each origin, in a series that has had one."""
        return self._trailing(np.isnan(self.panel.values), series, origins)

    def steps_since_sale(self, series: Ints, origins: Ints) -> Ints:
        """Likewise, how many are zero or missing. It is the length if all are."""
        steps = self._trailing(~(abs(self.panel.values) > 0), series, origins)
        return np.minimum(steps, self.lengths(series, origins))

    def _trailing(self, gaps: Bools, series: Ints, origins: Ints) -> Ints:
        index = self.flat_index(series, origins)
        after_gap = (self.lengths(series, origins) > 0) & np.append(False, gaps)[index.clip(min=0)]
        if not after_gap.any():
            return np.zeros_like(index)
        gap_starts = np.append(0, np.flatnonzero(gaps[1:] & ~gaps[:-1]) + 1)
        return np.where(after_gap, index - gap_starts[np.searchsorted(gap_starts, index) - 1], 0)

    def actuals(self, series: Ints, origins: Ints, h: int) -> Floats:
        """[R, h]: what followed each origin, and NaN past the series' end."""
        index = self.flat_index(series, origins)[:, None] + np.arange(h)
        ends = self.panel.offsets[series + 1, None]
        return np.where(index < ends, self.panel.values[np.minimum(index, ends - 1)], np.nan)

    def sample(self, series: Ints, size: int) -> Ints:
        """At most `size` of `series`, by a hash of their ids, so that their order adds no bias."""
        if len(series) <= size:
            return series
        return np.sort(series[np.argsort(self.panel.seeds[series], kind="stable")[:size]])

    def sample_origins(
        self, series: Ints, ends: Ints, reach: int, count: int, min_length: int, seed: int
    ) -> tuple[Ints, Ints]:
        """Up to `count` series and origins, from the last `reach` steps before `ends`.

        Each follows a value, and has `min_length` steps before it or half of its series.
        """
        lengths = self.lengths(series, ends)
        spans = np.minimum(lengths - np.minimum(min_length, (lengths + 1) // 2), reach)
        total, generator = int(spans.sum()), np.random.default_rng(seed % 2**64)
        drawn = np.sort(generator.choice(total, min(count, total), replace=False))
        rows = np.searchsorted(np.cumsum(spans), drawn, side="right")
        series, origins = series[rows], ends[rows] + drawn - np.cumsum(spans)[rows]
        follows = ~np.isnan(self.panel.values[self.flat_index(series, origins) - 1])
        return series[follows], origins[follows]

    def rms_changes(self, series: Ints, origins: Ints) -> Floats:
        """[R]: the root mean square of all a series' changes over the lag before its origin."""
        counts = (self.lengths(series, origins) - self.lag).clip(min=0)
        steps = concatenate_ranges(self.first_valid[series] + self.lag, counts)
        squares = (self._filled[steps] - self._filled[steps - self.lag]) ** 2
        sums = np.bincount(np.repeat(np.arange(len(series)), counts), squares, len(series))
        return np.asarray(np.sqrt(sums / (counts + 1)))

    def never_negative(self, series: Ints, origins: Ints) -> Bools:
        return self._first_negatives[series] >= self.flat_index(series, origins)

    @cached_property
    def _first_negatives(self) -> Ints:
        return _first_true(self.panel.values < 0, self.panel.offsets)

    @cached_property
    def _filled(self) -> Floats:
        """A gap takes the value `lag` steps before it, or in a series' first steps the last one."""
        values = self.panel.values
        gaps = np.flatnonzero(np.isnan(values))
        age = gaps - self.first_valid[np.searchsorted(self.panel.offsets, gaps, side="right") - 1]
        gaps, age = gaps[age > 0], age[age > 0]
        if not len(gaps):
            return values
        source = np.arange(len(values))
        source[gaps] -= np.where(age < self.lag, 1, self.lag)
        while len(gaps := gaps[np.isnan(values[source[gaps]])]):
            source[gaps] = source[source[gaps]]  # each round doubles the distance
        return values[source]


def _first_true(flags: Bools, offsets: Ints) -> Ints:
    """The flat index of each series' first true flag, or else its end."""
    rises = np.flatnonzero(flags[1:] & ~flags[:-1]) + 1
    later = np.append(rises, len(flags))[np.searchsorted(rises, offsets[:-1])]
    at_start = np.append(flags, False)[offsets[:-1]]
    return np.minimum(np.where(at_start, offsets[:-1], later), offsets[1:])
