"""Classical methods that need no training. Each maps (context, h, season) to [R, h]."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, repeat
from typing import Any

import numpy as np

from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.seasonality import Seasonality, deseasonalized
from tsengine.forecast.window_lengths import Periods

_ALPHAS = np.array([0.02, 0.05, 0.1, 0.2, 0.3, 0.45, 0.6, 0.8, 1.0])
_ERRORS_AT_ONCE = 1 << 13  # are squared and summed: with few rows, each call to NumPy counts


def naive(context: Context, h: int, season: int) -> Floats:
    return np.repeat(context.values[:, -1:], h, axis=1)


def seasonal_naive(context: Context, h: int, season: int) -> Floats:
    """A row that is shorter than a season gets its last value."""
    repeated = context.values[:, np.arange(h) % season - season]
    return np.where(context.lengths[:, None] >= season, repeated, context.values[:, -1:])


def theta(context: Context, h: int, season: int) -> Floats:
    """Exponential smoothing plus half the linear trend, on seasonally adjusted values."""
    seasonality = context.cached(Seasonality.of, season)
    values = context.cached(deseasonalized, season)
    level, alpha = context.cached(_fit_adjusted_ses, season)
    ahead = np.arange(h) + ((1 - (1 - alpha) ** context.lengths) / alpha)[:, None]
    return seasonality.restore(level[:, None] + _slope(values, context)[:, None] / 2 * ahead)


def smoothing(context: Context, h: int, season: int) -> Floats:
    """Exponential smoothing, on seasonally adjusted values."""
    seasonality = context.cached(Seasonality.of, season)
    level, _ = context.cached(_fit_adjusted_ses, season)
    return seasonality.restore(np.repeat(level[:, None], h, axis=1))


def damped(context: Context, h: int, season: int) -> Floats:
    """Holt's method with a damped trend, on seasonally adjusted values."""
    seasonality = context.cached(Seasonality.of, season)
    values = context.cached(deseasonalized, season)
    alphas, betas = (grid.reshape(-1, 1) for grid in np.meshgrid(_ALPHAS[2::2], [0.02, 0.1, 0.3]))
    level = np.tile(_first_values(values, context), (len(alphas), 1))
    trend, sse = np.zeros_like(level) + _slope(values, context), np.zeros_like(level)
    gains, term, damping = alphas * betas, np.empty_like(level), np.array(0.98)
    for error, value, observed, unpadded in _steps(sse, values, context.observed, context.unpadded):
        trend *= damping if unpadded is None else np.where(unpadded, damping, 1)
        np.subtract(value, level, out=error)
        error -= trend
        if observed is not None:
            error *= observed
        np.multiply(alphas, error, out=term)
        term += trend if unpadded is None else trend * unpadded
        level += term
        trend += np.multiply(gains, error, out=term)
    best = sse.argmin(axis=0), np.arange(len(context))
    ahead = np.cumsum(0.95 ** np.arange(1, h + 1))
    return seasonality.restore(level[best][:, None] + trend[best][:, None] * ahead)


def drift(context: Context, h: int, season: int) -> Floats:
    """Seasonal naive, plus the mean change over a season."""
    lag = np.where(context.lengths >= season + 2, season, 1)[:, None]
    rows, values = np.arange(len(context))[:, None], context.values
    earlier = (np.arange(context.width) - lag).clip(min=0)
    pairs = context.observed & context.observed[rows, earlier] & (np.arange(context.width) >= lag)
    change = ((values - values[rows, earlier]) * pairs).sum(axis=1) / pairs.sum(axis=1).clip(min=1)
    seasons, phases = np.divmod(np.arange(h), lag)
    return np.asarray(values[rows, phases - lag] + (seasons + 1) * change[:, None])


def growth(context: Context, h: int, season: int) -> Floats:
    """`drift` on the logarithms of the rows that are positive."""
    return exponentials(context, drift(context.cached(logarithms), h, season))


def log_smoothing(context: Context, h: int, season: int) -> Floats:
    """`smoothing` on the logarithms of the rows that are positive: the median of skewed noise."""
    return exponentials(context, smoothing(context.cached(logarithms), h, season))


def level(context: Context, h: int, season: int) -> Floats:
    """Simple exponential smoothing, without seasonal adjustment."""
    return np.repeat(_fit_ses(context.values, context)[0][:, None], h, axis=1)


def recent_mean(context: Context, h: int, season: int) -> Floats:
    recent = context.last(max(2 * h, season, 12))
    last = recent.values[:, -1:]
    change = ((recent.values - last) * recent.unpadded).sum(axis=1) / recent.lengths
    return np.repeat(last + change[:, None], h, axis=1)


def seasonal_mean(context: Context, h: int, season: int) -> Floats:
    """The mean of the last three seasons, at each phase."""
    seasons = min(3, context.width // season)
    recent = context.values[:, -seasons * season :].reshape(len(context), seasons, season)
    return np.asarray(recent.mean(axis=1)[:, np.arange(h) % season])


_SIMPLE = naive, seasonal_naive, drift, growth, recent_mean, seasonal_mean
METHODS = {
    method.__name__: method for method in (*_SIMPLE, level, smoothing, log_smoothing, theta, damped)
}


@dataclass(frozen=True)
class ClassicalMember:
    name: str  # a key of `METHODS`; files store it

    def forecast(self, context: Context, periods: Periods, label_index: Ints | None) -> Floats:
        return context.cached(METHODS[self.name], periods.h, periods.season).copy()


def logarithms(context: Context) -> Context:
    """Of the rows that are positive, over their maximum so that a season in them is additive."""
    positive = context.minimum[:, None] > 0
    values = context.values / np.where(positive, context.maximum[:, None], 1)
    return replace(context, values=np.log(values, where=positive, out=values))


def exponentials(context: Context, forecasts: Floats) -> Floats:
    """Undoes the `logarithms` of `context`."""
    positive = context.minimum[:, None] > 0
    with np.errstate(over="ignore"):  # the ensemble replaces a diverged forecast
        return np.where(
            positive, np.exp(forecasts * positive) * context.maximum[:, None], forecasts
        )


def _fit_adjusted_ses(context: Context, season: int) -> tuple[Floats, Floats]:
    return _fit_ses(context.cached(deseasonalized, season), context)


def _fit_ses(values: Floats, context: Context) -> tuple[Floats, Floats]:
    """Each row's final level, and the smoothing parameter that fitted it best."""
    alphas = _ALPHAS[:, None]
    level = np.tile(_first_values(values, context), (len(alphas), 1))
    sse, term = np.zeros_like(level), np.empty_like(level)
    observed = context.observed[:1] if context.observed.all() else context.observed
    means = 1 / np.cumsum(observed.T, axis=0).clip(min=1)  # a plain mean at first
    early = means[means.max(axis=1, initial=0) > _ALPHAS[0]]
    gains = chain((np.maximum(alphas, mean) for mean in early), repeat(alphas))
    for (error, value, seen), gain in zip(
        _steps(sse, values, context.observed), gains, strict=False
    ):
        np.subtract(value, level, error)
        if seen is not None:
            error *= seen
        level += np.multiply(error, gain, term)
    best = sse.argmin(axis=0)
    return level[best, np.arange(len(context))], _ALPHAS[best]


def _steps(sse: Floats, values: Floats, *masks: Bools) -> Iterator[tuple[Any, ...]]:
    """For each step: an array for its errors, whose squares are added to `sse` in order; its
    values [R]; and its masks. A mask that is true in every row is None, to save work."""
    columns: list[Any] = [np.ascontiguousarray(values.T)]
    for mask in masks:
        columns.append([None] * mask.shape[1])
        for step in np.flatnonzero(~mask.all(axis=0)).tolist():
            columns[-1][step] = mask[:, step]
    size = _ERRORS_AT_ONCE // max(1, sse.size) + 1
    buffer = np.empty((min(size, values.shape[1]), *sse.shape))
    for first in range(0, values.shape[1], size):
        errors = buffer[: values.shape[1] - first]
        yield from zip(errors, *(column[first : first + size] for column in columns), strict=True)
        sse += np.square(errors, errors)[0]
        if len(errors) > 1:
            errors[0] = sse
            np.add.reduce(errors, out=sse)


def _first_values(values: Floats, context: Context) -> Floats:
    return np.asarray(values[np.arange(len(context)), context.width - context.lengths])


def _slope(values: Floats, context: Context) -> Floats:
    steps = np.arange(context.width) * context.observed
    time = (steps - (steps.sum(axis=1) / context.counts.clip(min=1))[:, None]) * context.observed
    covariance = (time * (values - values[:, -1:])).sum(axis=1)
    return np.asarray(covariance / np.maximum((time * time).sum(axis=1), 0.5))
