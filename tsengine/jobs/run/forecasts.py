"""The forecasts of a panel's series. None depends on the series beside it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.forecast import fitting
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.preprocess.history import History
from tsengine.forecast.results import Forecasts, Status, path_seeds, worst_by_series
from tsengine.jobs import direct
from tsengine.jobs.plan.shared_models import Cohort, origins_of, turns
from tsengine.jobs.request import JobRequest

_PATH_VALUES = 1 << 17  # held at once, so that they are sorted in the cache


@dataclass(frozen=True, eq=False)
class Rows:
    """R forecasts of h steps, by series and then by origin."""

    series: Ints  # [R]
    origins: Ints  # [R]
    columns: dict[str, Floats]  # each [R, h]
    status: Ints  # [R]
    highest_levels: Floats  # [R], up to which its intervals are calibrated

    @classmethod
    def empty(cls, series: Ints, origins: Ints, h: int, request: JobRequest) -> "Rows":
        columns = {name: np.empty((len(series), h)) for name in column_names(request)}
        status = np.full(len(series), Status.OK, np.int64)
        return cls(series, origins, columns, status, np.zeros(len(series)))

    def fill(self, rows: Ints, columns: dict[str, Floats]) -> None:
        for name, column in columns.items():
            self.columns[name][rows] = column

    def worst(self, count: int) -> tuple[Ints, Floats]:
        """The status and the highest level of each of `count` series."""
        return worst_by_series(self.series, self.status, self.highest_levels, count)


def column_names(request: JobRequest) -> list[str]:
    return [*Forecasts.empty(0, 1, []).columns(request.levels), *request.quantile_names]


def forecast(model: FittedModel, panel: Panel, future: Floats | None, request: JobRequest) -> Rows:
    result = Rows.empty(np.arange(len(panel)), panel.ends, model.periods.h, request)
    _fill(result, result.series, model, panel, future, request)
    return result


def backtest(
    models: list[FittedModel],
    cohorts: list[Cohort],
    panel: Panel,
    fits_new: bool,
    request: JobRequest,
) -> Rows:
    h = models[0].periods.h
    back = request.steps_back(h)
    series, origins = origins_of(panel, back)
    result = Rows.empty(series, origins, h, request)
    chosen = turns(cohorts, panel.ends[series], origins[np.searchsorted(series, series)])
    for turn in np.unique(chosen):
        rows, model = np.flatnonzero(chosen == turn), models[turn]
        if fits_new and model.ensembles:
            own = panel.take(np.unique(series[rows]))
            seen = own.until(np.minimum(own.ends - back[0], cohorts[turn].time))
            model = fitting.extend(model, seen, lambda share: None)
        _fill(result, rows, model, panel, None, request)
    result.columns[str(panel.table.target_col)] = History(panel).actuals(series, origins, h)
    return result


def _fill(
    result: Rows,
    rows: Ints,
    model: FittedModel,
    panel: Panel,
    future: Floats | None,
    request: JobRequest,
) -> None:
    series, origins, waiting = result.series[rows], result.origins[rows], np.ones(len(rows), bool)
    served = []
    if direct.own_network(model) and (request.noise is not None or not request.is_calibrated):
        served = list(direct.forecasts(model, panel, series, origins, future, request))
    for some, _ in served:
        waiting[some] = request.is_calibrated
    if waiting.any():
        forecasts = model.forecast(panel, series[waiting], origins[waiting], future)
        result.fill(rows[waiting], forecasts.columns(request.levels))
        result.status[rows[waiting]] = forecasts.status
        result.highest_levels[rows[waiting]] = forecasts.highest_levels
        if request.quantiles:
            seeds = path_seeds(panel.seeds[series[waiting]], request.seed)
            result.fill(rows[waiting], _quantiles(forecasts, seeds, request))
    for some, columns in served:
        result.fill(rows[some], columns)


def _quantiles(forecasts: Forecasts, seeds: Ints, request: JobRequest) -> dict[str, Floats]:
    """Over the paths that `Forecaster.simulate` draws, of a few rows at a time."""
    shares = np.empty((len(request.quantiles), *forecasts.point.shape))
    size = max(1, _PATH_VALUES // (request.path_count * shares.shape[2]))
    fields: dict[str, Any] = vars(forecasts)
    by_row = [name for name in fields if isinstance(fields[name], np.ndarray)]
    ranks = np.array(request.quantiles) * (request.path_count - 1)  # np.quantile is far slower
    below = ranks.astype(int)
    for first in range(0, len(seeds), size):
        part = slice(first, first + size)
        some = replace(forecasts, **{name: fields[name][part] for name in by_row})
        paths = np.sort(some.paths(request.path_count, seeds[part]).swapaxes(1, 2))
        low, high = paths[..., below], paths[..., np.ceil(ranks).astype(int)]
        shares[:, part] = np.moveaxis(low + (high - low) * (ranks - below), 2, 0)
    return dict(zip(request.quantile_names, shares, strict=True))
