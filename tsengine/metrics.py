"""Forecast accuracy metrics, in the data's own units or in per cent.

Each takes arrays or tensors of one shape, and averages over `axis` or over everything. A missing
actual value is left out, and no values give NaN. A missing forecast makes the metric NaN.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tsengine.errors import InputError

__all__ = [
    "bias", "coverage", "mae", "mape", "mase", "mse", "pinball", "rmse", "rmspe", "rmsse", "smape",
    "wape",
]  # fmt: skip

Floats = NDArray[np.float64]
Axis = int | tuple[int, ...] | None


def mae(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Mean absolute error.

    >>> mae([[2, 4], [1, 1]], [[2, 1], [1, 2]], axis=1).tolist()
    [1.5, 0.5]
    """
    y, f = _as_arrays(actual, forecast)
    return _mean(abs(y - f), ~np.isnan(y), axis)


def mse(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Mean squared error."""
    y, f = _as_arrays(actual, forecast)
    return _mean((y - f) ** 2, ~np.isnan(y), axis)


def rmse(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Root mean squared error."""
    return np.sqrt(mse(actual, forecast, axis))


def bias(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Mean error. It is positive where the forecasts are too high."""
    y, f = _as_arrays(actual, forecast)
    return _mean(f - y, ~np.isnan(y), axis)


def pinball(actual: ArrayLike, forecast: ArrayLike, quantile: float, axis: Axis = None) -> Floats:
    """Mean pinball (quantile) loss of forecasts of that `quantile`. At 0.5 it is half the MAE.

    >>> float(pinball([4, 4], [0, 4], quantile=0.75))
    1.5
    """
    if not 0 <= quantile <= 1:
        raise InputError(f"quantile must be a fraction from 0 to 1, got {quantile}")
    y, f = _as_arrays(actual, forecast)
    return _mean(pinball_losses(y, f, quantile), ~np.isnan(y), axis)


def mape(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Mean absolute percentage error. Actual values of zero are left out."""
    y, f = _as_arrays(actual, forecast)
    return 100 * _mean(relative_errors(y, f), abs(y) > 0, axis)


def rmspe(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Root mean squared percentage error. Actual values of zero are left out."""
    y, f = _as_arrays(actual, forecast)
    return 100 * np.sqrt(_mean(relative_errors(y, f) ** 2, abs(y) > 0, axis))


def smape(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Symmetric MAPE, from 0 to 200 as in the M4 competition. A zero forecast of zero is exact."""
    y, f = _as_arrays(actual, forecast)
    return 200 * _mean(symmetric_errors(y, f), ~np.isnan(y), axis)


def wape(actual: ArrayLike, forecast: ArrayLike, axis: Axis = None) -> Floats:
    """Weighted absolute percentage error: the sum of absolute errors over that of actual values."""
    y, f = _as_arrays(actual, forecast)
    return 100 * ratio(mae(y, f, axis), mae(y, np.zeros_like(y), axis))


def mase(actual: ArrayLike, forecast: ArrayLike, training: ArrayLike, season: int = 1) -> Floats:
    """Mean absolute scaled error, along the last axis: MAE over seasonal naive's on `training`.

    >>> float(mase([2, 4], [2, 1], training=[1, 3, 5]))
    0.75
    """
    return ratio(mae(actual, forecast, -1), mae(*_seasonal_naive(training, season), -1))


def rmsse(actual: ArrayLike, forecast: ArrayLike, training: ArrayLike, season: int = 1) -> Floats:
    """Root mean squared scaled error: as `mase`, with RMSE for MAE."""
    return ratio(rmse(actual, forecast, -1), rmse(*_seasonal_naive(training, season), -1))


def coverage(actual: ArrayLike, low: ArrayLike, high: ArrayLike, axis: Axis = None) -> Floats:
    """The percentage of actual values within their prediction interval, ends included.

    >>> float(coverage([2, 4], low=[1, 1], high=[3, 3]))
    50.0
    """
    y, lower, upper = _as_arrays(actual, low, high)
    return 100 * _mean((lower <= y) & (y <= upper), ~np.isnan(y), axis)


def relative_errors(y: Floats, f: Floats) -> Floats:
    """The terms of `mape`, which a backtest averages in groups of its own."""
    return abs(ratio(y - f, y))


def symmetric_errors(y: Floats, f: Floats) -> Floats:
    """The terms of `smape`."""
    return np.where(y == f, 0, ratio(abs(y - f), abs(y) + abs(f)))


def pinball_losses(y: Floats, f: Floats, quantile: float) -> Floats:
    """The terms of `pinball`."""
    return np.maximum(quantile * (y - f), (1 - quantile) * (f - y))


def ratio(numerator: Any, denominator: Any) -> Floats:
    """NaN where `denominator` is zero."""
    quotient: Floats = numerator / np.where(denominator == 0, np.nan, denominator)
    return quotient


def _as_arrays(*given: Any) -> list[Floats]:
    plain = [values.detach().cpu() if hasattr(values, "detach") else values for values in given]
    arrays = [np.asarray(values).astype(np.float64, copy=False) for values in plain]
    if len({array.shape for array in arrays}) > 1:
        shapes = " and ".join(str(list(array.shape)) for array in arrays)
        raise InputError(f"a metric compares values one to one, but got the shapes {shapes}")
    return arrays


def _seasonal_naive(training: ArrayLike, season: int) -> tuple[Floats, Floats]:
    """The actual values and the in-sample seasonal naive forecasts of them."""
    if season < 1:
        raise InputError(f"season must be at least 1, got {season}")
    (values,) = _as_arrays(training)
    earlier = values[..., :-season]
    return np.where(np.isnan(earlier), np.nan, values[..., season:]), earlier


def _mean(terms: NDArray[Any], counted: NDArray[np.bool_], axis: Axis) -> Floats:
    return ratio(np.sum(terms, axis, where=counted), np.sum(counted, axis))
