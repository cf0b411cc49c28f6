"""The metrics of `tsengine.metrics` for a backtest and for seasonal naive, by group."""

from typing import Any

import numpy as np

from tsengine import metrics
from tsengine.data import Panel
from tsengine.data.arrays import Floats, Ints
from tsengine.errors import check_choice, option
from tsengine.forecast.models import classical
from tsengine.forecast.prediction import Predictions
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.request import intervals_in


def score_table(panel: Panel, predictions: Predictions, season: int, by: str | None) -> Any:
    check_choice(option("by"), by, ("series", "horizon", None))
    series, origins, h = predictions.series, predictions.origins, predictions.h
    history = History(panel, season)
    actual = history.actuals(series, origins, h)
    keys, size = {
        None: (np.zeros((1, 1), int), 1),
        "series": (series[:, None], len(panel)),
        "horizon": (np.arange(h), h),
    }[by]
    groups, observed = np.broadcast_to(keys, actual.shape), ~np.isnan(actual)
    naive_mae, naive_mse = _in_sample_errors(history, series, origins, season)
    scaled, magnitude = ~np.isnan(naive_mae), abs(actual)
    unscaled = np.unique((groups + size * series[:, None])[observed & ~scaled])

    def total(terms: Any, where: Any = True) -> Floats:
        chosen = observed & where
        terms = np.broadcast_to(terms, chosen.shape)[chosen]
        return np.bincount(groups[chosen], terms, size).astype(float)

    def mean(terms: Any, where: Any = True) -> Floats:
        return metrics.ratio(total(terms, where), total(1.0, where))

    def scores(forecast: Floats) -> dict[str, Any]:
        error, relative = abs(forecast - actual), metrics.relative_errors(actual, forecast)
        # As in the M5 competition, each forecast has an RMSSE, and those are averaged.
        rmse = error if by == "horizon" else metrics.rmse(actual, forecast, axis=1)[:, None]
        return {
            "mae": mean(error),
            "rmse": np.sqrt(mean(error**2)),
            "mape": 100 * mean(relative, magnitude > 0),
            "smape": 200 * mean(metrics.symmetric_errors(actual, forecast)),
            "rmspe": 100 * np.sqrt(mean(relative**2, magnitude > 0)),
            "wape": metrics.ratio(100 * total(error), total(magnitude)),
            "mase": mean(error / naive_mae, scaled),
            "rmsse": mean(rmse / np.sqrt(naive_mse), scaled),
            "mase_undefined": np.bincount(unscaled % size, minlength=size),
        }

    ours = scores(predictions.columns["forecast"])
    naive = scores(classical.seasonal_naive(history.context(series, origins, season), h, season))
    for level, low, high in reversed(intervals_in(predictions.columns)):
        ours[f"coverage-{level}"] = 100 * mean((low <= actual) & (actual <= high))

    columns = {"model": np.tile(np.array(["forecast", "seasonal_naive"], object), size)}
    for name, values in ours.items():
        columns[name] = np.stack([values, naive.get(name, np.full(size, np.nan))], axis=1).ravel()
    each = np.repeat(np.arange(size), 2)
    if by == "series":
        return panel.take(each).series_frame(columns)
    return panel.form.frame(({"horizon": each + 1} if by else {}) | columns)


def _in_sample_errors(history: History, series: Ints, origins: Ints, season: int) -> list[Floats]:
    """Seasonal naive's MAE and MSE [R, 1] before each origin. NaN where undefined or zero."""
    values, first = history.panel.values, history.panel.offsets[series]
    changes = np.append(abs(values[season:] - values[:-season]), np.nan)
    end = np.maximum(history.flat_index(series, origins) - season, first)
    bounds = np.minimum(np.stack([first, end], axis=1).ravel(), len(changes) - 1)
    seen, changes = ~np.isnan(changes), np.nan_to_num(changes)
    counts, *sums = (
        np.add.reduceat(part, bounds, dtype=float)[::2] for part in (seen, changes, changes**2)
    )
    return [(np.where((end > first) & (s > 0), s, np.nan) / counts)[:, None] for s in sums]
