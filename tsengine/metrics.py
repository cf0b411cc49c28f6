"""Forecast errors, in the data's own units or in per cent.

Each takes arrays or tensors of one shape, and averages over `axis` or over everything. A missing
actual value is left out, and a score of nothing is NaN. A missing forecast is never left out.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsengine.errors import InputError

__all__ = ["coverage", "mae", "mape", "mase", "mse", "rmse", "rmspe", "rmsse", "smape", "wape"]

Floats = NDArray[np.float64]
Axis = int | tuple[int, ...] | None


def mae(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    y, f = _alike(actual, forecast)
    return _mean(abs(y - f), ~np.isnan(y), axis)


def mse(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    y, f = _alike(actual, forecast)
    return _mean((y - f) ** 2, ~np.isnan(y), axis)


def rmse(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    return np.sqrt(mse(actual, forecast, axis))


def mape(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Actual values of zero are left out."""
    y, f = _alike(actual, forecast)
    return 100 * _mean(relative_errors(y, f), abs(y) > 0, axis)


def rmspe(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Actual values of zero are left out."""
    y, f = _alike(actual, forecast)
    return 100 * np.sqrt(_mean(relative_errors(y, f) ** 2, abs(y) > 0, axis))


def smape(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """From 0 to 200, as in the M4 competition. A zero forecast of zero has no error."""
    y, f = _alike(actual, forecast)
    return 200 * _mean(symmetric_errors(y, f), ~np.isnan(y), axis)


def wape(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """The sum of absolute errors over that of absolute actual values."""
    y, f = _alike(actual, forecast)
    return 100 * ratio(mae(y, f, axis), mae(y, np.zeros_like(y), axis))


def mase(actual: ArrayLike, forecast: ArrayLike, training: ArrayLike, season: int = 1) -> Floats:
    """Along the last axis: the MAE over that of seasonal naive on the `training` values."""
    return ratio(mae(actual, forecast, -1), mae(*_naive(training, season), -1))


def rmsse(actual: ArrayLike, forecast: ArrayLike, training: ArrayLike, season: int = 1) -> Floats:
    """As `mase`, with RMSE for MAE."""
    return ratio(rmse(actual, forecast, -1), rmse(*_naive(training, season), -1))


def coverage(actual: ArrayLike, low: ArrayLike, high: ArrayLike, axis: Axis = None) -> Floats:
    """The percentage of actual values that lie within their interval, ends included."""
    y, lower, upper = _alike(actual, low, high)
    return 100 * _mean((lower <= y) & (y <= upper), ~np.isnan(y), axis)


def relative_errors(y: Floats, f: Floats) -> Floats:
    """The terms of `mape`, which a backtest averages in groups of its own."""
    return abs(ratio(y - f, y))


def symmetric_errors(y: Floats, f: Floats) -> Floats:
    """Those of `smape`."""
    return np.where(y == f, 0, ratio(abs(y - f), abs(y) + abs(f)))


def ratio(above: Any, below: Any) -> Floats:
    """NaN where `below` is zero."""
    quotient: Floats = above / np.where(below == 0, np.nan, below)
    return quotient


def _alike(*given: Any) -> list[Floats]:
    plain = [values.detach().cpu() if hasattr(values, "detach") else values for values in given]
    arrays = [np.asarray(values).astype(np.float64, copy=False) for values in plain]
    if len({array.shape for array in arrays}) > 1:
        shapes = " and ".join(str(list(array.shape)) for array in arrays)
        raise InputError(f"a score compares values one to one, but got the shapes {shapes}")
    return arrays


def _naive(training: ArrayLike, season: int) -> tuple[Floats, Floats]:
    """The values that have one a season before them, and those."""
    if season < 1:
        raise InputError(f"season must be at least 1, got {season}")
    (values,) = _alike(training)
    earlier = values[..., :-season]
    return np.where(np.isnan(earlier), np.nan, values[..., season:]), earlier


def _mean(terms: NDArray[Any], counted: NDArray[np.bool_], axis: Axis) -> Floats:
    return ratio(np.sum(terms, axis, where=counted), np.sum(counted, axis))
