"""Refuses forecasts whose errors would be optimistic, because the model has seen the answers."""

import warnings

import numpy as np

from tsengine.data import Grid, Table
from tsengine.data.arrays import Ints
from tsengine.data.infer.schema import position_of
from tsengine.data.messages import format_time
from tsengine.errors import InputError, option
from tsengine.forecast.fitted_model import FittedModel
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.settings import NEVER, ForecasterSettings


def check_training_stated(
    settings: ForecasterSettings, pretrained: bool, request: ForecastRequest
) -> None:
    """A backtest or a calibration measures errors, so it must know what a network has seen."""
    measures = request.n_windows or request.needs_calibration
    if measures and pretrained and settings.trained_until is None:
        wanted = "a backtest" if request.n_windows else "intervals, quantiles or paths"
        raise InputError(
            f"the network is trained already, perhaps on these very values, which would leak into "
            f"{wanted}: give the network with {option('trained_until', 'TIME')}, the last time "
            f"that it saw, or with {option('trained_until', NEVER)} if it never saw these series"
        )


def check_fitted(model: FittedModel, request: ForecastRequest) -> None:
    """A file from 0.1.0 keeps the intervals that it was saved with."""
    if model.trained_until is not None:
        check_training_stated(model.settings, bool(model.pretrained_window), request)
    elif request.n_windows:
        raise InputError(
            "the model's file does not say when its training ended, so a backtest could leak: "
            f"fit it again, or give {option('model')} a name"
        )


def check_as_of(model: FittedModel, table: Table) -> None:
    if table.as_of is None or (end := model.trained_until) is None:
        return
    if position_of("as_of", table.as_of, model.grid) + 1 < end:
        as_of, last = option("as_of", table.as_of), last_seen(model.grid, end)
        raise InputError(
            f"{as_of} lies inside the model's training, which saw values up to {last}: pass "
            f"{option('as_of', last)} or later, or fit a new model with {as_of}"
        )


def warn_if_cut_off(model: FittedModel, table: Table, seeds: Ints, ends: Ints) -> None:
    """For series that went on for longer in the fit. Only their ids say that they are the same."""
    if model.trained_until is None or not table.time_cols:
        return
    rows = np.flatnonzero(ends < model.trained_until)
    rows = rows[np.isin(seeds[rows], np.array([*model.series_ends], np.int64))]
    if any(ends[row] < model.series_ends[str(seeds[row])] for row in rows):
        warnings.warn(
            "some series end earlier here than in the fit, which saw values up to "
            f"{last_seen(model.grid, model.trained_until)}. The model has seen what it now "
            "forecasts, so scores would be optimistic: backtest, or fit on this history",
            stacklevel=4,
        )


def last_seen(grid: Grid, end: int) -> str:
    return format_time(grid.stamps([end - 1])[0])
