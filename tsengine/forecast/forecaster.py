"""From a table to forecasts, intervals and backtests."""

import copy
import datetime
import os
import warnings
from dataclasses import fields, replace
from typing import Any, Literal, Self

import numpy as np

from tsengine.data import Panel, Table, to_panel
from tsengine.data.arrays import Floats
from tsengine.data.table import Names
from tsengine.engine import Network
from tsengine.engine.network import SupportsToNetwork, as_network
from tsengine.errors import InputError, option
from tsengine.forecast import fitting
from tsengine.forecast.evaluation import backtest
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.models.user_network import check_given
from tsengine.forecast.results import STATUS_NAMES, Forecasts, Levels, as_levels, path_seeds
from tsengine.forecast.serialization import storage
from tsengine.forecast.settings import USER_NETWORK, ForecasterSettings, Point
from tsengine.layers.limits import check_int
from tsengine.model_names import ModelName
from tsengine.progress import ProgressCallback, track

Frame = Any  # of pandas or polars, or an Arrow table; as input, also a `Panel`
Moment = str | int | datetime.date


class Forecaster:
    """Forecasts `h` steps of every series in a long frame. Results are frames of the same kind.

    Args:
        model: "auto" is an ensemble, weighted on the newest values. A network of your own is
            trained if it is as it was started, and otherwise used as it is.
        per_series: Each series gets networks of its own, joined to it by id.
        members: How many independently started copies of each network are averaged.
        season_length: Without it, the frequency's usual season, or one found in the values.
        window, steps: Of each network, and of its training. They follow the data unless given.
        calendar: Gives the networks the time of day, week and year.
        point: Without it, intermittent series get their mean and others their median.
        allow_negative: Even where a history has no negative value.
        retrain: Goes on training a trained network, in the data's own units.
        progress: Whether a long fit shows it; or a function of the share that is done.

    The options from `id_col` on say how the frame is read: see `tsengine.data.Table`.
    """

    def __init__(
        self,
        h: int,
        *,
        model: ModelName | Network | SupportsToNetwork = "auto",
        per_series: bool = False,
        members: int | None = None,
        season_length: int | None = None,
        window: int | None = None,
        steps: int | None = None,
        calendar: bool = False,
        point: Point | None = None,
        allow_negative: bool = False,
        retrain: bool = False,
        seed: int = 0,
        progress: bool | ProgressCallback = True,
        id_col: Names | None = None,
        time_col: Names | None = None,
        target_col: str | None = None,
        inputs: Names = (),
        static: Names = (),
        freq: str | int | None = None,
        gaps: Literal["missing", "zero"] = "missing",
        duplicates: Literal["error", "sum", "mean", "last"] = "error",
        timezone: str | None = None,
        date_format: str | None = None,
        as_of: Moment | None = None,
    ) -> None:
        given: dict[str, Any] = locals().copy()
        given["model"] = model if isinstance(model, str) else USER_NETWORK
        self.settings = ForecasterSettings(
            **{field.name: given[field.name] for field in fields(ForecasterSettings)}
        )
        self.table = Table(**{field.name: given[field.name] for field in fields(Table)})
        self.progress = progress
        self._network = None
        if model == USER_NETWORK or not isinstance(model, str):
            network = as_network(model)  # type: ignore[arg-type]
            self._network = copy.deepcopy(network).cpu().requires_grad_(False)
            check_given(self._network, self.settings, self.table)
        elif not self.settings.learns and (inputs or static):
            raise InputError(
                f"{option('inputs')} and {option('static')} do not apply to"
                f" {option('model', model)}"
            )
        self._fitted: FittedModel | None = None
        self._panel: Panel | None = None  # the one that was fitted
        self._latest: tuple[Panel, Forecasts | None] | None = None  # what `report` is about

    def fit(self, df: Frame) -> Self:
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
        level: Levels = None,
        future: Frame = None,
        as_of: Moment | None = None,
    ) -> Frame:
        """The ids, the time, `forecast`, and `forecast-lo-95` to `forecast-hi-95` for each level.

        Args:
            df: Other or newer history, without a refit. By default, the fitted one.
            future: The `inputs` of the steps to forecast, joined by id and time.
            as_of: Where `df` ends.
        """
        levels, h = as_levels(level), self.settings.h
        panel, forecasts = self._forecast(df, future, as_of)
        _warn_of_guesses(forecasts.uncalibrated(levels[-1]) if levels else 0, levels)
        series, positions = np.repeat(np.arange(len(panel)), h), panel.ends[:, None] + np.arange(h)
        return panel.frame(series, positions, forecasts.columns(levels))

    def simulate(
        self,
        df: Frame = None,
        *,
        paths: int = 100,
        seed: int = 0,
        future: Frame = None,
        as_of: Moment | None = None,
    ) -> Frame:
        """The ids, the time, `path` and `forecast`, with errors like the past ones added."""
        paths, h = check_int(option("paths"), paths, 1), self.settings.h
        seed = check_int(option("seed"), seed, -(2**63), 2**63 - 1)
        panel, forecasts = self._forecast(df, future, as_of)
        values = forecasts.paths(paths, path_seeds(panel.seeds, seed))
        series, path, step = np.indices((len(panel), paths, h))
        return panel.frame(series, panel.ends[series] + step, {"path": path, "forecast": values})

    def backtest(
        self,
        df: Frame,
        n_windows: int = 1,
        *,
        step_size: int | None = None,
        refit: bool = False,
        level: Levels = None,
    ) -> backtest.Backtest:
        """Forecasts from `n_windows` cutoffs, `step_size` apart, the last h before a series' end.

        The model is fitted before the first cutoff, or with `refit` before each. This forecaster
        is left as it was.
        """
        h, levels = self.settings.h, as_levels(level)
        windows = check_int(option("n_windows"), n_windows, 1)
        step = h if step_size is None else check_int(option("step_size"), step_size, 1, 2**40)
        panel = df if isinstance(df, Panel) else to_panel(df, self.table)
        first, longest = h + (windows - 1) * step, int(panel.lengths.max(initial=0))
        if first >= longest:
            raise InputError(
                f"the first cutoff would lie {first:,} steps before the end, and the longest series"
                f" has {longest:,}: lower {option('n_windows')}, {option('step_size')} or"
                f" {option('h')}"
            )
        back = h + step * np.arange(windows)[::-1]
        with track("Backtesting", self.progress) as progress:
            result = backtest.backtest(panel, self._fit, back, bool(refit), levels, progress)
        _warn_of_guesses(result.uncalibrated, levels)
        return result

    def cross_validation(
        self,
        df: Frame,
        n_windows: int = 1,
        *,
        step_size: int | None = None,
        refit: bool = False,
        level: Levels = None,
    ) -> Frame:
        """A `backtest` as a frame: the ids, the time, `cutoff`, `forecast` and the actual value."""
        return self.backtest(df, n_windows, step_size=step_size, refit=refit, level=level).frame()

    def report(self) -> Frame:
        """A row for each series of the latest fit or forecast."""
        model = self.fitted
        if self._latest is None:
            raise RuntimeError("a loaded forecaster has no series to report on: call predict(df)")
        panel, forecasts = self._latest
        forecasts = forecasts or model.forecast(panel, np.arange(len(panel)), panel.ends)
        points = np.array([*(ensemble.point for ensemble in model.ensembles), "baseline"], object)
        columns = {
            "status": STATUS_NAMES[forecasts.status],
            "point": points[forecasts.ensembles],
            "calibrated_to": forecasts.highest_levels,
            **{name: getattr(panel, name) for name in ("missing", "filled", "merged")},
            "steps": panel.lengths,
        }
        return panel.series_frame(columns, {"last": panel.ends - 1})

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file, which replaces `path` only once it is complete."""
        storage.save(self.fitted, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """The forecaster that `save` wrote. It has no history, so give `predict` a frame."""
        fitted = storage.load(path)
        forecaster = cls(fitted.settings.h)
        forecaster.settings, forecaster.table = fitted.settings, fitted.table
        forecaster._fitted = fitted
        return forecaster

    @property
    def fitted(self) -> FittedModel:
        if self._fitted is None:
            raise RuntimeError("the forecaster is not fitted yet: call fit(df) first")
        return self._fitted

    def __repr__(self) -> str:
        lines = [f"Forecaster(h={self.settings.h}, model={self.settings.model!r})"]
        if self._fitted:
            model = self._fitted
            lines.append(f"  {self._fitted.grid.description}, season {model.periods.season}")
            lines += [f"  {ensemble}" for ensemble in model.ensembles]
        return "\n".join(lines)

    def _fit(self, panel: Panel, progress: ProgressCallback) -> FittedModel:
        if self.settings.model == USER_NETWORK and self._network is None:
            raise RuntimeError("to fit a network of your own again, give it to a new Forecaster")
        return fitting.fit(panel, self.settings, self._network, progress)

    def _forecast(self, df: Frame, future: Frame, as_of: Moment | None) -> tuple[Panel, Forecasts]:
        fitted, panel = self.fitted, self._panel
        if isinstance(df, Panel):
            _check_panel(panel := df, fitted, as_of)
        elif df is not None:
            panel = to_panel(df, replace(fitted.table, as_of=as_of), fitted.grid)
        elif panel is None or as_of is not None:
            cause = (
                "a loaded forecaster has no history"
                if panel is None
                else f"{option('as_of')} cuts a frame"
            )
            raise InputError(f"{cause}: pass the frame, as in predict(df)")
        panel.grid.check_horizon(panel.ends, self.settings.h)
        if fitted.table.inputs and future is None:
            names = ", ".join(fitted.table.inputs)
            raise InputError(
                f"{option('future')} must give the inputs ({names}) of the steps to forecast"
            )
        if future is not None and not fitted.table.inputs:
            raise InputError(
                f"{option('future')} was given, but the forecaster has no {option('inputs')}"
            )
        known = None if future is None else _future_inputs(panel, future, self.settings.h)
        forecasts = fitted.forecast(panel, np.arange(len(panel)), panel.ends, known)
        self._latest = panel, forecasts
        return panel, forecasts


def _check_panel(panel: Panel, fitted: FittedModel, as_of: Moment | None) -> None:
    if as_of is not None:
        raise InputError(f"{option('as_of')} cuts a frame, not a Panel: give it to `to_panel`")
    if panel.grid != fitted.grid:
        raise InputError(
            f"the panel is on another time grid ({panel.grid.description}) than the fitted one "
            f"({fitted.grid.description}): give `to_panel` the fitted grid"
        )
    for role in ("inputs", "static"):
        found, expected = getattr(panel.table, role), getattr(fitted.table, role)
        if len(found) != len(expected):
            raise InputError(f"the panel needs the fitted {option(role, expected)}, got {found}")


def _future_inputs(panel: Panel, future: Frame, h: int) -> Floats:
    if not isinstance(future, np.ndarray):
        return panel.future_inputs(future, h)
    if future.shape != (shape := (len(panel), h, len(panel.table.inputs))):
        raise InputError(f"{option('future')} must have the shape {shape}, got {future.shape}")
    return future


def _warn_of_guesses(count: int, levels: list[float]) -> None:
    if count:
        warnings.warn(
            f"{count:,} forecast(s) had too few past errors to calibrate the {levels[-1]:g}% "
            "interval, which is a guess there: see calibrated_to in the report",
            stacklevel=3,
        )
