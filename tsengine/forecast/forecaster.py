"""The user's entry point: from a table to forecasts, intervals and backtests."""

import copy
import datetime
import os
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, Literal, Self

import numpy as np
import torch

from tsengine.data import Panel, Table, to_panel
from tsengine.data.table_options import Marks, Names
from tsengine.engine import Network
from tsengine.engine.network import SupportsToNetwork, as_network
from tsengine.engine.transfers import Device, resolve_device
from tsengine.errors import check_int, option
from tsengine.forecast import fitting, leakage
from tsengine.forecast.evaluation.backtest import Backtest, Contender, run_backtest
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.forecast_data import future_for, history_for
from tsengine.forecast.intervals.distribution import path_seeds
from tsengine.forecast.models.user_network import check_skill
from tsengine.forecast.prediction import Predictions, Predictor
from tsengine.forecast.request import (
    ForecastRequest,
    Levels,
    as_levels,
    as_quantiles,
    backtest_request,
)
from tsengine.forecast.serialization import storage
from tsengine.forecast.settings import SEED_RANGE, USER_NETWORK, ForecasterSettings, Point
from tsengine.forecast.training_span import stated_end
from tsengine.model_names import ModelName
from tsengine.progress import ProgressCallback, track

Frame = Any  # a pandas or polars DataFrame, or an Arrow table; as input, also a `Panel`
Time = str | int | datetime.date


class Forecaster:
    """Forecasts `h` steps of each of the N series in a long frame, and returns the same kind.

    Args:
        model: "auto" is an ensemble, weighted on a holdout. A `Network` is trained if its weights
            are still the initial ones, and otherwise used as it is.
        per_series: Local networks for each series, joined to it by id, in place of global ones.
        members: How many independently initialised copies of each network are averaged.
        season_length: One season or several. By default the frequency's, or a detected one.
        window, steps: The networks' input length and training steps. Defaults follow the data.
        calendar: Whether the time of day, week and year is used. By default, where it validates.
        holidays: The public holidays of a country, "US", or of a subdivision, "DE-BY".
        events: Your own: a frame or file of `name`, `date` and `last_date`, or {name: dates}.
        point: By default, intermittent series get their mean and others their median.
        allow_negative: Allows negative forecasts even where a history has no negative value.
        retrain: Fine-tunes a trained network, in the data's own units.
        trained_until: The last time that a trained network saw, or "never" if it was trained on
            other series. Its intervals and backtests need it.
        device: Where the networks are trained and run: "cpu", "cuda" or "cuda:1". It is not saved.
        progress: Whether a long fit shows progress; or a callback for the fraction done.

    The options from `id_col` on say how the frame is read: see `tsengine.data.Table`.

    >>> import pandas as pd, tsengine as te
    >>> df = pd.DataFrame({"ds": pd.date_range("2024-01-01", periods=70), "y": [*range(7)] * 10})
    >>> fc = te.Forecaster(h=3, model="seasonal_naive").fit(df)
    >>> fc.predict()["forecast"].tolist()
    [0.0, 1.0, 2.0]
    >>> list(fc.predict(level=80))
    ['unique_id', 'ds', 'forecast', 'forecast-lo-80', 'forecast-hi-80']
    >>> len(fc.simulate(paths=10)), len(fc.cross_validation(df, n_windows=2))
    (30, 6)
    """

    def __init__(
        self,
        h: int,
        *,
        model: ModelName | Network | SupportsToNetwork = "auto",
        per_series: bool = False,
        members: int | None = None,
        season_length: int | Sequence[int] | None = None,
        window: int | None = None,
        steps: int | None = None,
        calendar: bool | None = None,
        holidays: str | None = None,
        events: Any = None,
        point: Point | None = None,
        allow_negative: bool = False,
        retrain: bool = False,
        trained_until: Time | None = None,
        seed: int = 0,
        device: Device = "cpu",
        progress: bool | ProgressCallback = True,
        id_col: Names | None = None,
        time_col: Names | None = None,
        target_col: str | None = None,
        inputs: Names = (),
        past_inputs: Names = (),
        static: Names = (),
        categorical: Names = (),
        zero_if_empty: Names | None = None,
        freq: str | int | None = None,
        gaps: Literal["missing", "zero"] | None = None,
        duplicates: Literal["error", "sum", "mean", "last"] = "error",
        timezone: str | None = None,
        date_format: str | None = None,
        as_of: Time | None = None,
        na_values: Marks = (),
    ) -> None:
        given: dict[str, Any] = locals().copy()
        given["model"] = model if isinstance(model, str) else USER_NETWORK
        settings = {f.name: given[f.name] for f in fields(ForecasterSettings)}
        self.settings = ForecasterSettings(**settings)
        self.table = Table(**{f.name: given[f.name] for f in fields(Table)})
        self.progress, self._device = progress, resolve_device(device)
        self._network = None
        if self.settings.model == USER_NETWORK:
            network = as_network(model)  # type: ignore[arg-type]
            self._network = copy.deepcopy(network).cpu().requires_grad_(False)
            self._network.local = False  # all series share it now, as in a job
        fitting.check_columns(self.settings, self.table, self._network)
        self._fitted: FittedModel | None = None
        self._panel: Panel | None = None  # the one that was fitted
        self._latest: tuple[Panel, Predictions | None] | None = None

    def fit(self, df: Frame) -> Self:
        """Fits on a frame with a row for each series and time, and keeps it for `predict`."""
        panel = df if isinstance(df, Panel) else to_panel(df, self.table)
        panel.grid.check_horizon(panel.ends, self.settings.h)
        with track("Fitting", self.progress) as progress:
            self._fitted = self._fit(panel, progress)
        self._panel, self._latest = panel, (panel, None)
        return self

    def predict(
        self,
        df: Frame = None,
        *,
        h: int | None = None,
        level: Levels = None,
        quantiles: Levels = None,
        future: Frame = None,
        as_of: Time | None = None,
    ) -> Frame:
        """N * h rows: ids, time, `forecast`, and `forecast-lo-95` to `forecast-hi-95` by `level`.

        Args:
            df: Other or newer history, used without a refit. By default, the fitted one.
            h: A shorter horizon than the fitted one.
            quantiles: Fractions, such as 0.9 for the column `forecast-q-90`.
            future: The `inputs` of the steps ahead: a frame with ids and times, or [N, h, inputs].
            as_of: The time at which `df` ends, which may not lie inside the fit.
        """
        request = ForecastRequest(as_levels(level), as_quantiles(quantiles))
        predictor = self._predictor(request, h := self.settings.horizon(h), df, future, as_of)
        self._latest = panel, result = predictor.panel, predictor.predict(h)
        result.warn_if_uncalibrated()
        return result.frame(panel)

    def simulate(
        self,
        df: Frame = None,
        *,
        h: int | None = None,
        paths: int = 100,
        seed: int = 0,
        future: Frame = None,
        as_of: Time | None = None,
    ) -> Frame:
        """N * paths * h rows of sample paths: ids, time, `path` and `forecast`. See `predict`."""
        paths = check_int(option("paths"), paths, 1)
        seed = check_int(option("seed"), seed, *SEED_RANGE)
        sampling = ForecastRequest(quantiles=[0.5], paths=1)  # which needs the same past errors
        predictor = self._predictor(sampling, h := self.settings.horizon(h), df, future, as_of)
        panel, every = predictor.panel, np.arange(len(predictor.panel))
        forecast = predictor.distribution(every, panel.ends, h)
        result = Predictions(every, panel.ends, h, ForecastRequest())
        result.record(every, forecast)
        self._latest = panel, result
        values = forecast.paths(paths, path_seeds(panel.seeds, seed))[..., :h]
        series, path, step = np.indices(values.shape)
        return panel.frame(series, panel.ends[series] + step, {"path": path, "forecast": values})

    def effects(
        self,
        df: Frame = None,
        *,
        h: int | None = None,
        future: Frame = None,
        as_of: Time | None = None,
    ) -> Frame:
        """N * h rows: ids, time, `forecast`, `baseline`, and the share of each input and event.

        The baseline is the forecast with each input at its usual value and no event. The shares
        add up to the rest. See `predict` for the arguments.
        """
        h = self.settings.horizon(h)
        predictor = self._predictor(ForecastRequest(), h, df, future, as_of)
        panel = predictor.panel
        series, step = np.indices((len(panel), h))
        return panel.frame(series, panel.ends[series] + step, predictor.effects(h))

    def backtest(
        self,
        df: Frame,
        n_windows: int = 1,
        *,
        step_size: int | None = None,
        refit: bool = False,
        level: Levels = None,
        quantiles: Levels = None,
    ) -> Backtest:
        """Forecasts from `n_windows` cutoffs, `step_size` apart, the last h before a series' end.

        The model is fitted before the first cutoff, or with `refit` before each. This forecaster
        is not changed. `Backtest` has an example.
        """
        request = backtest_request(n_windows, step_size, level, quantiles)
        alone = {"forecast": self.contender(df, request)}
        return run_backtest(alone, self.settings.h, request, refit, self.progress)

    def cross_validation(
        self,
        df: Frame,
        n_windows: int = 1,
        *,
        step_size: int | None = None,
        refit: bool = False,
        level: Levels = None,
        quantiles: Levels = None,
    ) -> Frame:
        """A `backtest` as a frame of up to N * n_windows * h rows: see `Backtest.frame`."""
        return self.backtest(
            df, n_windows, step_size=step_size, refit=refit, level=level, quantiles=quantiles
        ).frame()

    def contender(self, df: Frame, request: ForecastRequest) -> Contender:
        """This model in a backtest on `df`, to be fitted anew."""
        self.check_leakage(request)
        panel = df if isinstance(df, Panel) else to_panel(df, self.table)
        return Contender(panel, self._fit, stated_end(self.settings, panel.grid))

    def check_leakage(self, request: ForecastRequest) -> None:
        """Refuses, before any fit, to measure the errors of a network that may know the answers."""
        pretrained = self._network is not None and not self._network.untrained
        leakage.check_training_stated(self.settings, pretrained, request)

    def report(self) -> Frame:
        """N rows on the latest fit or forecast: each series' status, calibration and gaps."""
        panel, result = self.latest()
        return result.report(self.fitted, panel)

    def latest(self) -> tuple[Panel, Predictions]:
        """The series of the latest fit or forecast, and their forecasts as arrays."""
        model = self.fitted
        if self._latest is None:
            raise RuntimeError("a loaded forecaster has no series to report on: call predict(df)")
        panel, result = self._latest
        return panel, result or Predictor(model, panel, ForecastRequest()).predict()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, which replaces `path` only once it is complete."""
        storage.save(self.fitted, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str], *, device: Device = "cpu") -> Self:
        """The forecaster that `save` wrote. It has no history, so give `predict` a frame."""
        model = storage.load(path)
        forecaster = cls(model.settings.h, device=device)
        forecaster.settings, forecaster.table = model.settings, model.table
        forecaster._fitted = model.on(forecaster.device)
        return forecaster

    @property
    def device(self) -> torch.device:
        return self._device

    @property
    def is_fitted(self) -> bool:
        return self._fitted is not None

    @property
    def fitted(self) -> FittedModel:
        if self._fitted is None:
            raise RuntimeError("the forecaster is not fitted yet: call fit(df) first")
        return self._fitted

    def __repr__(self) -> str:
        lines = [f"Forecaster(h={self.settings.h}, model={self.settings.model!r})"]
        return "\n  ".join(lines + (self._fitted.description if self._fitted else []))

    def _fit(self, panel: Panel, progress: ProgressCallback) -> FittedModel:
        if self.settings.model == USER_NETWORK and self._network is None:
            raise RuntimeError("to fit a network of your own again, give it to a new Forecaster")
        fitting.check_columns(self.settings, panel.table, self._network)  # a ready panel's own
        model = fitting.fit(panel, self.settings, self._network, self.device, progress)
        check_skill(model, panel)
        return model

    def _predictor(
        self, request: ForecastRequest, h: int, df: Frame, future: Frame, as_of: Time | None
    ) -> Predictor:
        leakage.check_fitted(model := self.fitted, request)
        panel = history_for(model, self._panel if df is None else df, as_of)
        leakage.warn_if_cut_off(model, panel.table, panel.seeds, panel.ends)
        return Predictor(model, panel, request, future_for(panel, future, h))
