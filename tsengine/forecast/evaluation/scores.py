"""The metrics of `tsengine.metrics` for a backtest and for seasonal naive, by group."""

from collections.abc import Mapping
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


def score_table(
    panel: Panel, models: Mapping[str, Predictions], season: int, by: str | None
) -> Any:
    """All the `models` have forecast from the same origins."""
    predictions = next(iter(models.values()))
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
            "bias": mean(forecast - actual),
        }

    def spread_scores(result: Predictions) -> dict[str, Any]:
        found = {
            f"coverage-{level}": 100 * mean((low <= actual) & (actual <= high))
            for level, low, high in reversed(intervals_in(result.columns))
        }
        losses = {
            name: mean(metrics.pinball_losses(actual, result.columns[name], quantile))
            for name, quantile in result.request.quantile_columns.items()
        }
        if losses:
            found["pinball"] = np.mean(list(losses.values()), axis=0)
        asked = result.request.quantile_names
        return found | {name.replace("forecast-q", "pinball"): losses[name] for name in asked}

    rows = {
        name: scores(one.columns["forecast"]) | spread_scores(one) for name, one in models.items()
    }
    if "seasonal_naive" not in rows:
        context = history.context(series, origins, season)
        rows["seasonal_naive"] = scores(classical.seasonal_naive(context, h, season))

    columns, absent = {"model": np.tile(np.array(list(rows), object), size)}, np.full(size, np.nan)
    for name in next(iter(rows.values())):
        columns[name] = np.stack([row.get(name, absent) for row in rows.values()], axis=1).ravel()
    each = np.repeat(np.arange(size), len(rows))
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
