"""Everything that a fit learns, and the point forecast: preprocessing, ensemble or fallback."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import msgspec
import numpy as np
import pandas as pd
import torch

from tsengine.data import Grid, Panel, Table
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.ensemble.ensemble import Ensemble, baseline
from tsengine.forecast.intervals.distribution import ForecastDistribution
from tsengine.forecast.intervals.error_scales import STRATA, error_scales
from tsengine.forecast.models import classical
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.preprocess import outliers
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.preprocess.covariate_regression import without_effects
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.settings import ForecasterSettings
from tsengine.forecast.status import Status
from tsengine.forecast.training_span import AFTER_ALL, stated_end
from tsengine.forecast.window_lengths import Periods

_VALUES_PER_BATCH = 1 << 20  # so that a batch's temporaries stay near the cache
_MIN_VALUES = 4


@dataclass(frozen=True, eq=False)
class FittedModel:
    settings: ForecasterSettings
    table: Table  # with its column names resolved
    grid: Grid
    periods: Periods
    features: Features
    pretrained_window: int  # of a user's trained network, which is never given padding; or 0
    ensembles: list[Ensemble]  # at most one for intermittent series, and one for the others
    trained_until: int | None = None  # the position after all that it saw; None in an old file
    series_ends: dict[str, int] = field(default_factory=dict)  # see `training_span`

    @property
    def first_valid_origin(self) -> int:
        """Of a holdout: a pretrained network's errors count only after its own training."""
        unknown = self.pretrained_window and self.settings.trained_until is None
        return AFTER_ALL if unknown else stated_end(self.settings, self.grid)

    @property
    def single_network(self) -> NeuralMember | None:
        """The only member, if each series' forecast is the output of one pretrained network."""
        match self.ensembles:
            case [Ensemble(members=[NeuralMember(pretrained=True, copies=1) as member])]:
                return member
        return None

    @property
    def history_length(self) -> int:
        """How many steps before its origin a forecast reads."""
        return self.periods.context_length

    def on(self, device: torch.device) -> Self:
        """The same model, whose networks run on `device`."""
        return replace(self, ensembles=[ensemble.on(device) for ensemble in self.ensembles])

    def contexts(
        self, history: History, series: Ints, origins: Ints, width: int
    ) -> Iterator[tuple[slice, Context]]:
        """`context` in batches, each with its slice of the rows."""
        size = max(1, _VALUES_PER_BATCH // ((width + self.periods.h) * (1 + self.features.count)))
        for first in range(0, len(series), size):
            rows = slice(first, first + size)
            yield rows, self.context(history, series[rows], origins[rows], width)

    def context(self, history: History, series: Ints, origins: Ints, width: int) -> Context:
        """The `width` values before each origin, preprocessed."""
        inputs = self.features.encode(history, series, origins, width, self.periods.h)
        context = history.context(series, origins, width, inputs)
        if self._uses_raw_values:
            return context
        context = outliers.without_leading_zeros(context)
        if known := len(self.features.inputs):  # they may explain a spike, so spikes stay
            return without_effects(context, known, self.periods.context_length)
        if self.settings.point == "mean":
            return context
        return outliers.without_spikes(context, self.periods.season)

    def classify(self, history: History, series: Ints, origins: Ints) -> tuple[Bools, Bools]:
        """Which rows an ensemble can forecast, and which are intermittent."""
        usable, intermittent = np.zeros((2, len(series)), bool)
        rows = np.flatnonzero(history.lengths(series, origins) > 0)
        width = self.periods.context_length
        for batch, context in self.contexts(history, series[rows], origins[rows], width):
            status, intermittent[rows[batch]] = self._initial_status(context)
            usable[rows[batch]] = status == Status.OK
        return usable, intermittent

    def routed_to(self, ensemble: Ensemble, intermittent: Bools) -> Bools:
        """Which rows go to `ensemble`. If it is the only one, it takes both kinds of series."""
        return np.asarray((intermittent == ensemble.intermittent) | (len(self.ensembles) == 1))

    def floors(self, history: History, series: Ints, origins: Ints) -> Floats:
        """[R]: the lower bound of each forecast, 0 or -inf."""
        bounded = history.never_negative(series, origins) & (not self.settings.allow_negative)
        return np.where(bounded, 0, -np.inf)

    def forecast(
        self, panel: Panel, series: Ints, origins: Ints, future: Floats | None = None
    ) -> ForecastDistribution:
        """A row for each series and origin. `future` holds the inputs past the panel's end.

        After a trailing gap, a forecast starts at the last value, with a longer horizon.
        """
        history, h = History(panel, self.periods.lag, future), self.periods.h
        calibrations = [ensemble.calibration for ensemble in self.ensembles]
        result = ForecastDistribution(len(series), h, calibrations)
        indices = [None if one.labels is None else one.label_index(panel) for one in self.ensembles]
        result.gaps[:] = gaps = history.trailing_gaps(series, origins)
        extras = 2 ** np.frexp(gaps)[1].astype(np.int64) - 1  # rounded up, so that few differ
        has_values = history.lengths(series, origins) > 0
        for extra in np.unique(extras[has_values]).tolist():
            longer = replace(self, periods=msgspec.structs.replace(self.periods, h=h + extra))
            group = np.flatnonzero(has_values & (extras == extra))
            at = series[group], (origins - gaps)[group]
            for batch, context in longer.contexts(history, *at, self.periods.context_length):
                rows = group[batch]
                own = [None if index is None else index[series[rows]] for index in indices]
                points = longer._forecast_batch(result, rows, context, own)
                wanted = gaps[rows, None] + np.arange(h)
                result.point[rows] = np.take_along_axis(points, wanted, axis=1) if extra else points
        for number, calibration in enumerate(calibrations):
            if calibration.factors:
                rows = np.flatnonzero(result.ensemble_index == number)
                factors = pd.Series(calibration.factors).reindex(panel.labels, fill_value=1.0)
                result.scale[rows] *= factors.to_numpy()[series[rows], None]
        result.floor[:] = self.floors(history, series, origins)
        np.maximum(result.point, result.floor[:, None], out=result.point)
        return result

    @property
    def _uses_raw_values(self) -> bool:
        return bool(self.pretrained_window) or self.settings.is_baseline

    def _initial_status(self, context: Context) -> tuple[Ints, Bools]:
        """Each row's status before any member runs, and whether it is intermittent."""
        status = np.full(len(context), Status.OK, np.int64)
        if self.pretrained_window:
            status[context.lengths < self.pretrained_window] = Status.SHORT
        else:
            status[context.minimum == context.maximum] = Status.CONSTANT
            status[context.counts < _MIN_VALUES] = Status.SHORT
        if self.settings.point == "median" or self._uses_raw_values:
            return status, np.zeros(len(context), bool)
        return status, context.intermittent

    def _forecast_batch(
        self, result: ForecastDistribution, rows: Ints, context: Context, indices: list[Ints | None]
    ) -> Floats:
        """Returns the point forecasts, and writes the other fields of these `rows` to `result`."""
        status, intermittent = self._initial_status(context)
        points = np.empty((len(context), self.periods.h))
        pending, h = status == Status.OK, result.point.shape[1]
        for number, (ensemble, index) in enumerate(zip(self.ensembles, indices, strict=True)):
            routed = self.routed_to(ensemble, intermittent) if index is None else index >= 0
            if (chosen := pending & routed).any():
                part = context if chosen.all() else context.take(chosen)
                own = None if index is None else index[chosen]
                points[chosen], diverged = ensemble.forecast(part, self.periods, own)
                status[np.flatnonzero(chosen)[diverged]] = Status.GUARDED
                result.scale[rows[chosen]], strata = error_scales(part, h, ensemble.intermittent)
                result.calibration_index[rows[chosen]] = STRATA * number + strata
                pending &= ~chosen
        status[pending] = Status.UNSEEN

        rest = result.calibration_index[rows] < 0
        part = context.take(rest)
        points[rest] = self._fallback(part, intermittent[rest])
        change = part.mean_abs_change(part.values, part.lag)
        unknown = (change == 0) & (status[rest] == Status.SHORT)  # too short to have varied
        result.scale[rows[rest]] = np.where(unknown, abs(part.values[:, -1]) / 2, change)[:, None]
        result.status[rows], result.zero_shares[rows] = status, context.zero_shares
        return points + context.effects

    def _fallback(self, context: Context, intermittent: Bools) -> Floats:
        h, season = self.periods.h, self.periods.season
        if self.settings.is_baseline and len(context):
            return classical.METHODS[self.settings.method](context, h, season)
        means = classical.recent_mean(context, h, season)
        return np.where(intermittent[:, None], means, baseline(context, self.periods))
