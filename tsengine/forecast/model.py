"""All that fitting learns, and how a row finds its forecast in it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.calibration import error_scale
from tsengine.forecast.ensemble import Ensemble, baseline
from tsengine.forecast.features import Features
from tsengine.forecast.history import Context, History
from tsengine.forecast.members import Classical, Scope
from tsengine.forecast.results import Forecasts, Status
from tsengine.forecast.settings import Settings

_VALUES_AT_ONCE = 1 << 20  # so that the temporaries of a pass stay near the cache
_FEWEST_VALUES = 4
_SPARSE_SHARE = 0.25  # of zeros: a sale less than every 1.33 steps, as Syntetos and Boylan have it


@dataclass(frozen=True, eq=False)
class Model:
    settings: Settings
    scope: Scope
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
        size = max(1, _VALUES_AT_ONCE // ((width + self.scope.h) * (1 + self.features.count)))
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
        inputs = self.features.around(history.panel, series, origins, width, self.scope.h, future)
        return history.context(series, origins, width, inputs)

    def triage(self, context: Context) -> tuple[Ints, Bools]:
        """Each row's status before any forecast, and whether it is intermittent."""
        status = np.full(len(context), Status.OK, np.int64)
        count = context.observed.sum(axis=1)
        if self.whole_window:
            status[context.lengths < self.whole_window] = Status.SHORT
        else:
            status[context.lowest == context.highest] = Status.CONSTANT
            status[count < _FEWEST_VALUES] = Status.SHORT
        if self.settings.point == "median" or self.whole_window or not self.settings.learns:
            return status, np.zeros(len(context), bool)
        zeros = ((context.values == 0) & context.observed).sum(axis=1)
        return status, zeros >= _SPARSE_SHARE * count

    def learnable(self, history: History, series: Ints, origins: Ints) -> tuple[Bools, Bools]:
        """Which rows a model can forecast, and which are intermittent."""
        sound, sparse = np.zeros((2, len(series)), bool)
        some = np.flatnonzero(history.lengths(series, origins) > 0)
        for part, context in self.contexts(history, series[some], origins[some], self.scope.reach):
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
        """A row for each series and origin. `future` holds the inputs past the panel's end."""
        history, scope = History(panel, self.scope.lag), self.scope
        result = Forecasts.empty(len(series), scope.h, [e.calibration for e in self.ensembles])
        some = np.flatnonzero(history.lengths(series, origins) > 0)
        owners = [None if one.labels is None else one.places_of(panel) for one in self.ensembles]
        for part, context in self.contexts(
            history, series[some], origins[some], scope.reach, future
        ):
            rows = some[part]
            places = [None if known is None else known[series[rows]] for known in owners]
            self._fill(result, rows, context, places)
        for number, ensemble in enumerate(self.ensembles):
            if factors := ensemble.calibration.factors:
                rows = np.flatnonzero(result.source == number)
                own = pd.Series(factors).reindex(panel.labels, fill_value=1.0).to_numpy()
                result.scale[rows] *= own[series[rows]]
        result.floor[self.keeps_positive(history, series, origins)] = 0
        np.maximum(result.point, result.floor[:, None], out=result.point)
        return result

    def _fill(
        self, result: Forecasts, rows: Ints, context: Context, owners: list[Ints | None]
    ) -> None:
        status, sparse = self.triage(context)
        waiting, scale = status == Status.OK, error_scale(context)
        for number, (ensemble, places) in enumerate(zip(self.ensembles, owners, strict=True)):
            chosen = waiting & (self.suits(ensemble, sparse) if places is None else places >= 0)
            if chosen.any():
                part = context if chosen.all() else context.take(chosen)
                own = None if places is None else places[chosen]
                result.point[rows[chosen]], diverged = ensemble.forecast(part, self.scope, own)
                status[np.flatnonzero(chosen)[diverged]] = Status.GUARDED
                result.source[rows[chosen]] = number
                waiting &= ~chosen
        status[waiting] = Status.UNSEEN

        rest = result.source[rows] < 0
        result.point[rows[rest]] = self._fallback(context.take(rest), sparse[rest])
        unknown = (scale == 0) & (status == Status.SHORT)  # it has not shown how it moves
        result.scale[rows] = np.where(unknown, abs(context.values[:, -1]) / 2, scale)
        result.status[rows] = status

    def _fallback(self, context: Context, sparse: Bools) -> Floats:
        if not self.settings.learns:
            return Classical(self.settings.model).forecast(context, self.scope, None)
        means = Classical("recent_mean").forecast(context, self.scope, None)
        return np.where(sparse[:, None], means, baseline(context, self.scope))
