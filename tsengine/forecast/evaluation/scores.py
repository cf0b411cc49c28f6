"""A backtest's scores, beside seasonal naive's. They are those of `tsengine.metrics`, by group."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tsengine import metrics
from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.errors import option
from tsengine.forecast.preprocess.history import History
from tsengine.layers.limits import check_choice


@dataclass(frozen=True)
class Comparison:
    actual: Floats  # [R, h]
    columns: dict[str, Floats]  # the forecast and its intervals
    seasonal_naive: Floats
    naive_errors: tuple[Floats, Floats]  # [R]: mean absolute and squared, before the origin


def naive_errors(
    history: History, series: Ints, origins: Ints, season: int
) -> tuple[Floats, Floats]:
    """NaN where there is none, or it is zero."""
    values, first = history.panel.values, history.panel.offsets[series]
    changes = np.append(abs(values[season:] - values[:-season]), np.nan)
    end = np.maximum(history.places(series, origins) - season, first)
    bounds = np.minimum(np.stack([first, end], axis=1).ravel(), len(changes) - 1)
    seen, changes = ~np.isnan(changes), np.nan_to_num(changes)
    counts, *sums = (
        np.add.reduceat(part, bounds, dtype=float)[::2] for part in (seen, changes, changes**2)
    )
    absolute, squared = (
        np.where((end > first) & (total > 0), total, np.nan) / counts for total in sums
    )
    return absolute, squared


def table(panel: Panel, series: Ints, compared: Comparison, by: str | None) -> Any:
    check_choice(option("by"), by, ("series", "horizon", None))
    rows, h = compared.actual.shape
    keys, size = {
        None: (np.zeros((1, 1), int), 1),
        "series": (series[:, None], len(panel)),
        "horizon": (np.arange(h), h),
    }[by]
    groups = Groups(
        np.broadcast_to(keys, (rows, h)), size, ~np.isnan(compared.actual), by != "horizon"
    )
    ours = _scores(groups, compared, compared.columns["forecast"], series)
    naive = _scores(groups, compared, compared.seasonal_naive, series)
    for name, low in reversed(compared.columns.items()):
        if (level := name.removeprefix("forecast-lo-")) != name:
            high = compared.columns[f"forecast-hi-{level}"]
            inside = (low <= compared.actual) & (compared.actual <= high)
            ours[f"coverage-{level}"] = 100 * groups.mean(inside)

    columns = {"model": np.tile(np.array(["forecast", "seasonal_naive"], object), size)}
    for name, values in ours.items():
        columns[name] = np.stack([values, naive.get(name, np.full(size, np.nan))], axis=1).ravel()
    each = np.repeat(np.arange(size), 2)
    if by == "series":
        return panel.take(each).series_frame(columns)
    return panel.form.frame(({"horizon": each + 1} if by else {}) | columns)


@dataclass(frozen=True)
class Groups:
    keys: Ints  # [R, h]
    size: int
    counted: Bools  # [R, h]
    whole_rows: bool

    def total(self, terms: Any, where: Any = True) -> Floats:
        chosen = self.counted & where
        terms = np.broadcast_to(terms, chosen.shape)[chosen]
        return np.bincount(self.keys[chosen], terms, self.size).astype(float)

    def mean(self, terms: Any, where: Any = True) -> Floats:
        return metrics.ratio(self.total(terms, where), self.total(1.0, where))


def _scores(groups: Groups, compared: Comparison, forecast: Floats, series: Ints) -> dict[str, Any]:
    size, error = abs(compared.actual), abs(forecast - compared.actual)
    absolute, squared = (scale[:, None] for scale in compared.naive_errors)
    relative, scaled = metrics.relative_errors(compared.actual, forecast), ~np.isnan(absolute)
    # As in the M5 competition, each forecast has an RMSSE, and those are averaged.
    typical = (
        metrics.rmse(compared.actual, forecast, axis=1)[:, None] if groups.whole_rows else error
    )
    unscaled = (groups.keys + groups.size * series[:, None])[groups.counted & ~scaled]
    return {
        "mae": groups.mean(error),
        "rmse": np.sqrt(groups.mean(error**2)),
        "mape": 100 * groups.mean(relative, size > 0),
        "smape": 200 * groups.mean(metrics.symmetric_errors(compared.actual, forecast)),
        "rmspe": 100 * np.sqrt(groups.mean(relative**2, size > 0)),
        "wape": metrics.ratio(100 * groups.total(error), groups.total(size)),
        "mase": groups.mean(error / absolute, scaled),
        "rmsse": groups.mean(typical / np.sqrt(squared), scaled),
        "mase_undefined": np.bincount(np.unique(unscaled) % groups.size, minlength=groups.size),
    }
