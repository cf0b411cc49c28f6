"""All that fitting learns, and how a row finds its forecast in it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from tsengine.data import Grid, Panel, Table
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.ensemble.ensemble import Ensemble, baseline
from tsengine.forecast.intervals.error_scales import STRATA, error_scales
from tsengine.forecast.models import classical
from tsengine.forecast.models.members import Classical, Periods
from tsengine.forecast.preprocess import outliers
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.covariates import without_effects
from tsengine.forecast.preprocess.features import Features
from tsengine.forecast.preprocess.history import History
from tsengine.forecast.results import Forecasts, Status
from tsengine.forecast.settings import ForecasterSettings

_VALUES_AT_ONCE = 1 << 20  # so that the temporaries of a pass stay near the cache
_FEWEST_VALUES = 4


@dataclass(frozen=True, eq=False)
class FittedModel:
    settings: ForecasterSettings
    table: Table  # with its column names resolved
    grid: Grid
    periods: Periods
    features: Features
    whole_window: int  # of a network that the user trained, which is never given padding; or 0
    ensembles: list[Ensemble]  # at most one for intermittent series, and one for the others

    def contexts(
        self,
        history: History,
        series: Ints,
        origins: Ints,
        width: int,
        future: Floats | None = None,
    ) -> Iterator[tuple[slice, Context]]:
        """The rows' contexts, a few at a time."""
        size = max(1, _VALUES_AT_ONCE // ((width + self.periods.h) * (1 + self.features.count)))
        for first in range(0, len(series), size):
            rows = slice(first, first + size)
            yield rows, self.context(history, series[rows], origins[rows], width, future)

    def context(
        self,
        history: History,
        series: Ints,
        origins: Ints,
        width: int,
        future: Floats | None = None,
    ) -> Context:
        inputs = self.features.around(history.panel, series, origins, width, self.periods.h, future)
        context = history.context(series, origins, width, inputs)
        if self.whole_window or not self.settings.learns:
            return context
        context = outliers.since_launch(context)
        if known := len(self.features.inputs):  # which may be what a spike comes from
            return without_effects(context, known, self.periods.reach)
        if self.settings.point == "mean":
            return context
        return outliers.without_spikes(context, self.periods.season)

    def triage(self, context: Context) -> tuple[Ints, Bools]:
        """Each row's status before any forecast, and whether it is intermittent."""
        status = np.full(len(context), Status.OK, np.int64)
        if self.whole_window:
            status[context.lengths < self.whole_window] = Status.SHORT
        else:
            status[context.lowest == context.highest] = Status.CONSTANT
            status[context.counts < _FEWEST_VALUES] = Status.SHORT
        if self.settings.point == "median" or self.whole_window or not self.settings.learns:
            return status, np.zeros(len(context), bool)
        return status, context.sparse

    def learnable(self, history: History, series: Ints, origins: Ints) -> tuple[Bools, Bools]:
        """Which rows a model can forecast, and which are intermittent."""
        sound, sparse = np.zeros((2, len(series)), bool)
        some = np.flatnonzero(history.lengths(series, origins) > 0)
        for part, context in self.contexts(
            history, series[some], origins[some], self.periods.reach
        ):
            status, sparse[some[part]] = self.triage(context)
            sound[some[part]] = status == Status.OK
        return sound, sparse

    def suits(self, ensemble: Ensemble, sparse: Bools) -> Bools:
        """A lone ensemble takes both kinds of series."""
        return np.asarray((sparse == ensemble.sparse) | (len(self.ensembles) == 1))

    def keeps_positive(self, history: History, series: Ints, origins: Ints) -> Bools:
        return history.never_negative(series, origins) & (not self.settings.allow_negative)

    def forecast(
        self, panel: Panel, series: Ints, origins: Ints, future: Floats | None = None
    ) -> Forecasts:
        """A row for each series and origin. `future` holds the inputs past the panel's end.

        After a gap, a forecast starts from the last value and runs on for that much longer.
        """
        history, h = History(panel, self.periods.lag), self.periods.h
        result = Forecasts.empty(len(series), h, [one.calibration for one in self.ensembles])
        owners = [None if one.labels is None else one.places_of(panel) for one in self.ensembles]
        result.stale[:] = stale = history.staleness(series, origins)
        extras = 2 ** np.frexp(stale)[1].astype(np.int64) - 1  # few lengths serve all the gaps
        has_values = history.lengths(series, origins) > 0
        for extra in np.unique(extras[has_values]).tolist():
            longer = replace(self, periods=replace(self.periods, h=h + extra))
            some = np.flatnonzero(has_values & (extras == extra))
            at = series[some], (origins - stale)[some]
            for part, context in longer.contexts(history, *at, self.periods.reach, future):
                rows = some[part]
                places = [None if known is None else known[series[rows]] for known in owners]
                points = longer._fill(result, rows, context, places)
                wanted = stale[rows, None] + np.arange(h)
                result.point[rows] = np.take_along_axis(points, wanted, axis=1) if extra else points
        for number, ensemble in enumerate(self.ensembles):
            if factors := ensemble.calibration.factors:
                rows = np.flatnonzero(result.ensembles == number)
                own = pd.Series(factors).reindex(panel.labels, fill_value=1.0).to_numpy()
                result.scale[rows] *= own[series[rows], None]
        result.floor[self.keeps_positive(history, series, origins)] = 0
        np.maximum(result.point, result.floor[:, None], out=result.point)
        return result

    def _fill(
        self, result: Forecasts, rows: Ints, context: Context, owners: list[Ints | None]
    ) -> Floats:
        """Returns the forecasts, and fills in all else about the `rows`."""
        status, sparse = self.triage(context)
        points = np.empty((len(context), self.periods.h))
        waiting, h = status == Status.OK, result.point.shape[1]
        for number, (ensemble, places) in enumerate(zip(self.ensembles, owners, strict=True)):
            chosen = waiting & (self.suits(ensemble, sparse) if places is None else places >= 0)
            if chosen.any():
                part = context if chosen.all() else context.take(chosen)
                own = None if places is None else places[chosen]
                points[chosen], diverged = ensemble.forecast(part, self.periods, own)
                status[np.flatnonzero(chosen)[diverged]] = Status.GUARDED
                result.scale[rows[chosen]], strata = error_scales(part, h, ensemble.sparse)
                result.source[rows[chosen]] = STRATA * number + strata
                waiting &= ~chosen
        status[waiting] = Status.UNSEEN

        rest = result.source[rows] < 0
        part = context.take(rest)
        points[rest] = self._fallback(part, sparse[rest])
        change = part.typical_change(part.values, part.lag)
        unknown = (change == 0) & (status[rest] == Status.SHORT)  # it has not shown how it moves
        result.scale[rows[rest]] = np.where(unknown, abs(part.values[:, -1]) / 2, change)[:, None]
        result.status[rows], result.zero_shares[rows] = status, context.zero_shares
        return points + context.effects

    def _fallback(self, context: Context, sparse: Bools) -> Floats:
        if not self.settings.learns:
            return Classical(self.settings.model).forecast(context, self.periods, None)
        means = classical.recent_mean(context, self.periods.h, self.periods.season)
        return np.where(sparse[:, None], means, baseline(context, self.periods))
