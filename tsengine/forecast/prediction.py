"""From a fitted model to result columns: point forecasts, intervals and quantiles."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.data.panel import check_result_names
from tsengine.engine import Network, rollout
from tsengine.forecast.effects import effect_columns
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.intervals.distribution import ForecastDistribution, path_seeds
from tsengine.forecast.models.neural import NeuralMember
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.status import STATUS_NAMES, Status
from tsengine.memory import require_memory


class Predictions:
    """R forecasts of h steps, sorted by series and then by origin. A `Predictor` fills them."""

    def __init__(self, series: Ints, origins: Ints, h: int, request: ForecastRequest) -> None:
        rows, names = len(series), request.column_names
        require_memory(f"{rows:,} forecasts of {h:,} steps", 8 * len(names) * rows * h)
        self.h, self.request = h, request
        self.series = series  # [R], indices into the panel
        self.origins = origins  # [R], the grid position of each first step
        self.columns: dict[str, Floats] = {name: np.empty((rows, h)) for name in names}
        self.status = np.full(rows, Status.OK, np.int64)
        self.ensemble_index = np.zeros(rows, np.int64)  # or -1 for a fallback
        self.calibrated_to = np.zeros(rows)  # the highest level that the holdout errors support

    def record(self, rows: Ints, forecast: ForecastDistribution) -> None:
        """Writes all but the quantiles."""
        self.status[rows], self.ensemble_index[rows] = forecast.status, forecast.ensemble_index
        self.calibrated_to[rows] = forecast.calibrated_to
        self.put(rows, forecast.columns(self.request.levels))

    def put(self, rows: Ints, columns: dict[str, Floats]) -> None:
        """Columns may hold more steps than were asked for."""
        columns = {name: column[:, : self.h] for name, column in columns.items()}
        if len(rows) == len(self.series):  # saves a copy
            self.columns.update(columns)
        else:
            for name, column in columns.items():
                self.columns[name][rows] = column

    def worst(self, count: int) -> tuple[Ints, Floats]:
        """The worst status and the lowest `calibrated_to` of each of `count` series."""
        status, level = np.full(count, Status.EMPTY, np.int64), np.zeros(count)
        status[self.series], level[self.series] = Status.OK, 100
        np.maximum.at(status, self.series, self.status)
        np.minimum.at(level, self.series, self.calibrated_to)
        return status, level

    def warn_if_uncalibrated(self, subject: str = "forecast(s)") -> None:
        has_width = (self.status != Status.CONSTANT) & (self.status != Status.EMPTY)
        if count := (has_width & (self.calibrated_to < (level := self.request.widest_level))).sum():
            warn_uncalibrated(f"{count:,} {subject}", f"{level:g}%", "the report", 3)

    def report(self, model: FittedModel, panel: Panel) -> Any:
        """For one forecast of each series: its status, its calibration and the gaps before it."""
        points = np.array([*(one.point for one in model.ensembles), "baseline"], object)
        columns = {
            "status": STATUS_NAMES[self.status],
            "point": points[self.ensemble_index],
            "calibrated_to": self.calibrated_to,
            **{name: getattr(panel, name) for name in ("missing", "filled", "merged")},
            "steps": panel.lengths,
        }
        if panel.table.input_cols:
            columns["empty_inputs"] = panel.empty_inputs
        return panel.series_frame(columns, {"last": panel.ends - 1})

    def frame(self, panel: Panel, columns: dict[str, Floats] | None = None) -> Any:
        """R * h rows, of its own `columns` or others. A backtest's have the cutoff and actuals."""
        h, columns, times = self.h, dict(columns or self.columns), {}
        if self.request.n_windows:
            times["cutoff"] = np.repeat(self.origins - 1, h)
            actual = History(panel).actuals(self.series, self.origins, h)
            columns[str(panel.table.target_col)] = actual
        positions = self.origins[:, None] + np.arange(h)
        return panel.frame(np.repeat(self.series, h), positions, columns, times)


@dataclass(frozen=True, eq=False)
class Predictor:
    """Forecasts series of a panel. No row depends on another, so a panel may be split freely."""

    model: FittedModel
    panel: Panel
    request: ForecastRequest
    future: Floats | None = None  # [N, h, F], the inputs of the steps after each series' end

    def predict(self, h: int | None = None) -> Predictions:
        """From the end of each series: the model's horizon, or its first `h` steps."""
        series = np.arange(len(self.panel))
        result = Predictions(series, self.panel.ends, h or self.model.periods.h, self.request)
        self.fill(result, series)
        return result

    def fill(self, result: Predictions, rows: Ints) -> None:
        """Writes these `rows` of `result`, which are in order."""
        member = self.model.single_network
        if member is None or self.request.needs_calibration:
            self._general_path(result, rows)
            if member and self.request.noise is not None:
                self._fast_path(member, result, rows)  # for the quantiles
        elif len(rest := rows[~self._fast_path(member, result, rows)]):
            self._general_path(result, rest)

    def distribution(self, series: Ints, origins: Ints, h: int) -> ForecastDistribution:
        """Over the model's whole horizon, with the statuses of its first `h` steps."""
        intervals = self.request.needs_calibration
        return self.model.forecast(self.panel, series, origins, self.future, intervals, steps=h)

    def effects(self, h: int) -> dict[str, Floats]:
        """[N, h] each, from the end of each series: see `effect_columns`."""
        columns = effect_columns(self.model, self.panel, self.future)
        return {name: column[:, :h] for name, column in columns.items()}

    def _general_path(self, result: Predictions, rows: Ints) -> None:
        series, request = result.series[rows], self.request
        result.record(rows, forecast := self.distribution(series, result.origins[rows], result.h))
        if request.samples:
            seeds = path_seeds(self.panel.seeds[series], request.seed)
            result.put(rows, forecast.quantiles(request, seeds))
        else:
            quantiles = map(forecast.quantile, request.quantiles)
            result.put(rows, dict(zip(request.quantile_names, quantiles, strict=True)))

    def _fast_path(self, member: NeuralMember, result: Predictions, rows: Ints) -> Bools:
        """Rolls out a pretrained network, with no statistics of the series. Returns the rows done.

        It gives the general path's bits, and skips rows that need the baseline or end in a gap.
        With `noise`, the kernel also draws paths and gives their quantiles.
        """
        model, request, h = self.model, self.request, self.model.periods.h
        series, origins = result.series[rows], result.origins[rows]
        [ensemble] = model.ensembles
        network = Network.from_weights(member.network.spec, member.network.weights)
        window = network.window
        history = History(self.panel, model.periods.lag, self.future)
        shared = ensemble.labels is None
        index = np.zeros_like(series) if shared else ensemble.label_index(self.panel)[series]
        done = (history.lengths(series, origins) >= window) & (index >= 0)
        usable, floors = np.flatnonzero(done), model.floors(history, series, origins)

        # A missing input is filled from earlier ones, which may lie before the window.
        width = model.periods.context_length if model.features.count else window
        for batch, context in model.contexts(history, series[usable], origins[usable], width):
            at = usable[batch]
            past, ahead = member.rollout_inputs(context.values[:, -window:], context, h)
            models = None if shared else torch.from_numpy(index[at])
            run = partial(rollout, network, past, h, state="window", device=member.device)
            run = partial(run, model_index=models, future=ahead)
            point = run()[..., 0].numpy()
            columns = {"forecast": np.maximum(point, floors[at, None]) + 0.0}  # never -0.0
            if request.noise is not None:
                quantiles = run(
                    paths=request.path_count,
                    noise=request.noise,
                    seed=torch.from_numpy(path_seeds(self.panel.seeds[series[at]], request.seed)),
                    quantiles=request.quantiles,
                    bounds=(torch.from_numpy(floors[at]), None),
                )
                by_quantile = quantiles[..., 0].double().numpy().swapaxes(0, 1)
                columns.update(zip(request.quantile_names, by_quantile, strict=True))
            done[at] = valid = np.isfinite(point).all(axis=1) & context.observed[:, -1]
            floored = model.floored(point[:, : result.h], floors[at], context)
            result.status[rows[at[floored]]] = Status.FLOORED
            if not valid.all():
                at, columns = at[valid], {name: column[valid] for name, column in columns.items()}
            result.put(rows[at], columns)
        result.calibrated_to[rows[done]] = ensemble.calibration.calibrated_to
        return done


def side_by_side(results: Mapping[str, Predictions], panel: Panel) -> Any:
    """One frame of several models' forecasts from the same origins, under the models' names."""
    columns = [
        (model + name.removeprefix("forecast"), column)
        for model, result in results.items()
        for name, column in result.columns.items()
    ]
    check_result_names([*(name for name, _ in columns), str(panel.table.target_col)])
    return next(iter(results.values())).frame(panel, dict(columns))


def warn_uncalibrated(subject: str, interval: str, report: object, stacklevel: int) -> None:
    warnings.warn(
        f"{subject} had too few past errors to calibrate the {interval} interval, which is only "
        f"approximate there: see calibrated_to in {report}",
        stacklevel=stacklevel + 1,
    )
