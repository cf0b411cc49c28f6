"""From a panel to the contexts that members read, and what kind of series each holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from tsengine.data import Grid, Table
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.decomposition.decomposition import Decomposition
from tsengine.forecast.preprocess import outliers
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.events import Events
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.preprocess.timeline import Timeline
from tsengine.forecast.settings import ForecasterSettings
from tsengine.forecast.status import Status
from tsengine.forecast.window_lengths import Periods

_VALUES_PER_BATCH = 1 << 20  # so that a batch's temporaries stay near the cache
_MIN_VALUES = 4


@dataclass(frozen=True, eq=False)
class Pipeline:
    settings: ForecasterSettings
    table: Table  # with its column names resolved
    grid: Grid
    periods: Periods
    features: Features
    pretrained_window: int  # of a user's trained network, which is never given padding; or 0
    decomposition: Decomposition = field(default_factory=Decomposition, kw_only=True)

    @property
    def history_length(self) -> int:
        """How many steps before its origin a forecast reads."""
        return max(self.periods.context_length, self.decomposition.history_length)

    @property
    def is_tabular(self) -> bool:
        """Whether it has, or is to have, networks that read a row of features for each step."""
        return self.settings.model == "auto" and not self.settings.per_series

    @property
    def reads_dates(self) -> bool:
        return self.is_tabular and self.settings.calendar is not False

    @property
    def uses_raw_values(self) -> bool:
        return bool(self.pretrained_window) or self.settings.is_baseline

    def row_size(self, width: int = 0) -> int:
        """About how many values one row takes, as a measure of its time and memory."""
        ahead = self.periods.h * (10 if self.is_tabular else 1)
        return (max(width, self.history_length) + ahead) * (1 + self.features.count)

    def contexts(
        self, history: History, series: Ints, origins: Ints, width: int
    ) -> Iterator[tuple[slice, Context]]:
        """`context` in batches, each with its slice of the rows."""
        size = max(1, _VALUES_PER_BATCH // self.row_size(width))
        for first in range(0, len(series), size):
            rows = slice(first, first + size)
            yield rows, self.context(history, series[rows], origins[rows], width)

    def context(self, history: History, series: Ints, origins: Ints, width: int) -> Context:
        """The `width` values before each origin, preprocessed."""
        read, features = max(width, self.decomposition.history_length), self.features
        context, inputs, timeline = self.raw_context(history, series, origins, read)
        if not self.uses_raw_values:
            known = inputs[..., : features.known]
            context = self.decomposition.remove(context, known, timeline, self.periods).last(width)
            if not self.table.input_cols and self.settings.point != "mean":  # they may explain one
                context = outliers.without_spikes(context, self.periods.season)
        timeline = replace(timeline, before=width)
        return replace(
            context,
            inputs=features.encode(inputs[:, read - width :], history.panel, series, timeline),
            dates=timeline.date_features() if self.reads_dates else None,
            past_channels=range(features.known, len(features.inputs)),
        )

    def raw_context(
        self, history: History, series: Ints, origins: Ints, width: int
    ) -> tuple[Context, Floats, Timeline]:
        """The values since a launch, their inputs in their own units, and their dates."""
        timeline = self._timeline(history, origins, width)
        context = history.context(series, origins, width)
        if not self.uses_raw_values:
            context = outliers.without_leading_zeros(context)
        return context, self.features.read(history, series, timeline), timeline

    def closures(self, history: History, series: Ints, origins: Ints) -> Ints:
        """[R]: how long a series has been closed, if that fills its context and it opens within
        the horizon; or else 0. Its context then says nothing, like one of missing values."""
        steps, least = np.zeros_like(series), self.periods.context_length
        if not self.decomposition.closing_flags:
            return steps

        def closed(rows: Ints, before: int) -> Bools:
            timeline = self._timeline(history, origins[rows], before)
            return self.decomposition.flagged(self.features.read(history, series[rows], timeline))

        idle = history.steps_since_sale(series, origins)
        rows = np.flatnonzero((idle >= least) & (idle < history.lengths(series, origins)))
        flags = closed(rows, 1)
        for row in rows[flags[:, 0] & ~flags.all(axis=1)]:
            past = closed(row[None], idle[row])[0, : idle[row]]
            past |= ~history.context(series[row, None], origins[row, None], idle[row]).observed[0]
            steps[row] = np.append(past[::-1], False).argmin()
        return steps * (steps >= least)

    def classify(self, history: History, series: Ints, origins: Ints) -> tuple[Ints, Bools]:
        """Each row's status before any member runs, and whether it is intermittent."""
        status, intermittent = np.full(len(series), Status.EMPTY), np.zeros(len(series), bool)
        rows = np.flatnonzero(history.lengths(series, origins) > 0)
        width = self.periods.context_length
        for batch, context in self.contexts(history, series[rows], origins[rows], width):
            status[rows[batch]], intermittent[rows[batch]] = self.initial_status(context)
        return status, intermittent

    def initial_status(self, context: Context) -> tuple[Ints, Bools]:
        """As `classify`, for rows whose contexts are at hand."""
        status = np.full(len(context), Status.OK, np.int64)
        if self.pretrained_window:
            status[context.lengths < self.pretrained_window] = Status.SHORT
        else:
            status[context.minimum == context.maximum] = Status.CONSTANT
            closed = False if context.closed is None else context.closed & context.unpadded
            status[(context.observed | closed).sum(axis=1) < _MIN_VALUES] = Status.SHORT
        if self.settings.point == "median" or self.uses_raw_values:
            return status, np.zeros(len(context), bool)
        return status, context.intermittent

    def floors(self, history: History, series: Ints, origins: Ints) -> Floats:
        """[R]: the lower bound of each forecast, 0 or -inf."""
        bounded = history.never_negative(series, origins) & (not self.settings.allow_negative)
        return np.where(bounded, 0, -np.inf)

    def floored(self, points: Floats, floors: Floats, context: Context) -> Bools:
        """[R]: the forecasts that lie clearly below their floor, in rows that seldom reach it."""
        shortfalls = floors - points.min(axis=1)
        if (below := np.asarray(shortfalls > 0)).any():
            part = context.last(self.pretrained_window or context.width).take(below)
            far = shortfalls[below] > part.mean_abs_change(part.values, 1) / 2
            below[below] = far & (part.zero_shares < 0.05)
        return below

    def _timeline(self, history: History, origins: Ints, before: int) -> Timeline:
        h, local_time = self.periods.h, self.decomposition.local_time
        return Timeline(self.grid, self._events, origins, before, h, history.muted, local_time)

    @cached_property
    def _events(self) -> Events:
        return Events.of(self.settings)
