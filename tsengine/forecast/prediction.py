"""From a fitted model to result columns: point forecasts, intervals and quantiles."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np

from tsengine.backends.memory import require_memory
from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.distribution import path_seeds
from tsengine.forecast.models import user_network
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.status import Status


@dataclass(frozen=True, eq=False)
class Predictions:
    """R forecasts of h steps, sorted by series and then by origin."""

    series: Ints  # [R], indices into the panel
    origins: Ints  # [R], the grid position of each first step
    columns: dict[str, Floats]  # each [R, h]
    status: Ints  # [R]
    ensemble_index: Ints  # [R], or -1 for a fallback
    calibrated_to: Floats  # [R], the highest level that the holdout errors support

    @classmethod
    def empty(cls, series: Ints, origins: Ints, h: int, request: ForecastRequest) -> Self:
        rows, names = len(series), request.column_names
        require_memory(f"{rows:,} forecasts of {h:,} steps", 8 * len(names) * rows * h)
        columns = {name: np.empty((rows, h)) for name in names}
        status, ensemble_index = np.full(rows, Status.OK, np.int64), np.zeros(rows, np.int64)
        return cls(series, origins, columns, status, ensemble_index, np.zeros(rows))

    @property
    def h(self) -> int:
        return int(self.columns["forecast"].shape[1])

    def put(self, rows: Ints, columns: dict[str, Floats]) -> None:
        for name, column in columns.items():
            self.columns[name][rows] = column

    def worst(self, count: int) -> tuple[Ints, Floats]:
        """The worst status and the lowest `calibrated_to` of each of `count` series."""
        status, level = np.full(count, Status.EMPTY, np.int64), np.zeros(count)
        status[self.series], level[self.series] = Status.OK, 100
        np.maximum.at(status, self.series, self.status)
        np.minimum.at(level, self.series, self.calibrated_to)
        return status, level

    def count_uncalibrated(self, level: float) -> int:
        has_width = (self.status != Status.CONSTANT) & (self.status != Status.EMPTY)
        return int((has_width & (self.calibrated_to < level)).sum())


def predict(
    model: FittedModel,
    panel: Panel,
    request: ForecastRequest,
    future: Floats | None = None,
    device: str = "cpu",
) -> Predictions:
    """From the end of each series. `future` [N, h, F] holds the inputs of the steps ahead."""
    result = Predictions.empty(np.arange(len(panel)), panel.ends, model.periods.h, request)
    predict_rows(result, result.series, model, panel, request, future, device)
    return result


def predict_rows(
    result: Predictions,
    rows: Ints,
    model: FittedModel,
    panel: Panel,
    request: ForecastRequest,
    future: Floats | None = None,
    device: str = "cpu",
) -> None:
    """Fills these rows of `result`. No row depends on another, so a panel may be split freely.

    Only the fast path, for a pretrained network, runs on `device`.
    """

    def general_path(rows: Ints) -> None:
        series = result.series[rows]
        forecast = model.forecast(panel, series, result.origins[rows], future)
        result.status[rows], result.ensemble_index[rows] = forecast.status, forecast.ensemble_index
        result.calibrated_to[rows] = forecast.calibrated_to
        result.put(rows, forecast.columns(request.levels))
        if request.quantiles:
            seeds = path_seeds(panel.seeds[series], request.seed)
            result.put(rows, forecast.quantiles(request, seeds))

    pending = np.ones(len(rows), bool)
    if request.needs_calibration:
        general_path(rows)
        if request.noise is None:
            return
        pending[:] = False
    if user_network.has_fast_path(model):
        at = result.series[rows], result.origins[rows]
        for done, columns in user_network.fast_path(model, panel, *at, request, future, device):
            result.put(rows[done], columns)
            result.calibrated_to[rows[done]] = model.ensembles[0].calibration.calibrated_to
            pending[done] = False
    if pending.any():
        general_path(rows[pending])


def warn_uncalibrated(subject: str, interval: str, report: object, stacklevel: int) -> None:
    warnings.warn(
        f"{subject} had too few past errors to calibrate the {interval} interval, which is only "
        f"approximate there: see calibrated_to in {report}",
        stacklevel=stacklevel + 1,
    )
