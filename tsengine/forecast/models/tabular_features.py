"""A row of features for each step ahead: lags, moving averages, classical forecasts and inputs."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tsengine.data.arrays import Floats
from tsengine.forecast.intervals.error_scales import baseline_scales
from tsengine.forecast.models import classical
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.seasonality import Seasonality, deseasonalized
from tsengine.forecast.window_lengths import Periods

_LIMIT = 10  # of any feature
_MAX_DETAILED_INPUTS = 12  # with more, each has fewer features
_MAX_PAST_LAGS = 14


class Layout(NamedTuple):
    """What fixes the features, beside the model's periods."""

    h: int  # the horizon of training; later steps count as its last
    known: int = 0  # input channels; the static ones and the calendar follow the past ones
    past: int = 0
    week: int = 0  # a longer season within the context, or 0
    #: For intermittent series, the usual size of a sale, which a row without any takes. Or else 0.
    sale_size: float = 0.0
    yearly: bool = False  # whether the time of year is a feature


class StepFeatures(NamedTuple):
    """A network forecasts (baseline - anchor) / unit."""

    x: NDArray[np.float32]  # [R, h, F]
    anchor: Floats  # [R, h]
    unit: Floats  # [R, h], positive


def step_features(context: Context, periods: Periods, layout: Layout) -> StepFeatures:
    h = periods.h
    if layout.sale_size:
        sizes = sale_sizes(context)
        unit = np.repeat(np.where(sizes > 0, sizes, layout.sale_size)[:, None], h, axis=1)
        anchor = np.zeros_like(unit)
        own = _demand(context, periods, unit[:, :1])
    else:
        anchor = context.cached(classical.log_smoothing, h, periods.lag)
        unit = context.cached(baseline_scales, h, False)
        unit = np.where(unit > 0, unit, 1)
        own = _volatility(context, periods, anchor, unit)
    leads = np.minimum(np.arange(1, h + 1), layout.h)[None]
    columns = [
        *((one - anchor) / unit for one in _forecasts(context, periods, layout)),
        *own,
        *_inputs(context, periods, layout),
        *_effects(context, unit, layout.yearly),
        np.log(leads) - 1,
        2 * leads / layout.h - 1,
        np.log(context.lengths / context.width)[:, None],
    ]
    x = np.empty((len(columns), len(context), h), np.float32)
    for row, column in zip(x, columns, strict=True):
        np.clip(column, -_LIMIT, _LIMIT, out=row)
    return StepFeatures(np.ascontiguousarray(x.transpose(1, 2, 0)), anchor, unit)


def sale_sizes(context: Context) -> Floats:
    """[R]: the size of the sale that a typical unit was part of, or 0."""
    sold = abs(context.values) * context.observed
    shares = sold / sold.sum(axis=1, keepdims=True).clip(min=1e-300)
    return np.asarray((shares * sold).sum(axis=1))


def typical_sale(context: Context) -> float:
    """The median of the `sale_sizes` of the rows that have sold, or 0."""
    sizes = sale_sizes(context)
    return float(np.median(sizes[sizes > 0])) if sizes.any() else 0.0


def _forecasts(context: Context, periods: Periods, layout: Layout) -> Iterator[Floats]:
    """Simple forecasts, [R, h] or [R, 1], for the network to combine."""
    h, season, values = periods.h, periods.season, context.values
    for method in (classical.level,) if layout.sale_size else (classical.theta, classical.damped):
        yield context.cached(method, h, season)
    logs = context.cached(classical.logarithms)
    seasonality = logs.cached(Seasonality.of, periods.lag)
    spans = sorted({1, 2, 3, 4, 6, 12, season, 2 * season, 4 * season, context.width})
    for mean in _recent_means(logs.cached(deseasonalized, periods.lag), context, spans):
        yield classical.exponentials(context, seasonality.restore(np.repeat(mean, h, axis=1)))
    for period, cycles in (season, 4), (layout.week, 2):
        if 1 < period < context.width:
            backs = range(period, min(cycles * period, context.width - 1) + 1, period)
            lags = [values[:, np.arange(h) % period - back] for back in backs]
            yield from lags
            yield np.median(lags, axis=0)
            for back, lag in zip(backs[:2], lags, strict=False):  # moved by the change since
                yield lag + (values[:, -1:] - values[:, -1 - back, None])
            for side in (-1, 1):
                yield values[:, (np.arange(h) + side) % period - period]
    if layout.week:
        yield values[:, -layout.week - season : -layout.week].mean(axis=1, keepdims=True)
    yield values[:, -season:].mean(axis=1, keepdims=True)


def _volatility(
    context: Context, periods: Periods, anchor: Floats, unit: Floats
) -> Iterator[Floats]:
    """How large changes have been lately and at each phase, and against the level."""
    values, lag = context.values, periods.lag
    smoothing = context.effects.smoothing if context.effects else 1
    level = abs(values[:, -max(lag, 4) :]).mean(axis=1, keepdims=True).clip(min=1e-30 * unit)
    yield _log(unit / level) / 2 + 1
    yield (anchor / level - 1).clip(-2, 2) * 2
    for step in sorted({1, lag}):
        pairs = context.observed[:, step:] & context.observed[:, :-step]
        changes = abs(values[:, step:] - values[:, :-step]) * pairs * smoothing
        for span in sorted({3, max(lag, 8), 3 * max(lag, 8)}):
            sums, counts = (x[:, -span:].sum(axis=1, keepdims=True) for x in (changes, pairs))
            yield _log((sums / unit + 0.1) / (counts + 0.1))
    if lag > 1:
        cycles, first = divmod(changes.shape[1], lag)
        by_phase = [x[:, first:].reshape(len(x), cycles, lag) for x in (changes, pairs)]
        sums, counts = (x.sum(axis=1)[:, np.arange(periods.h) % lag] for x in by_phase)
        yield _log((sums / unit + 0.02) / (counts + 0.02))


def _demand(context: Context, periods: Periods, size: Floats) -> Iterator[Floats]:
    """How often a row has sold, and how long ago."""
    sold = (context.values != 0) & context.observed
    for share in _recent_means(sold * 1.0, context, [1, 3, 7, 14, 28, 56, context.width]):
        yield np.log(share + 0.02) / 2 + 1
    for ages in sold[:, ::-1], sold:
        yield np.log1p(np.where(sold.any(axis=1), ages.argmax(axis=1), context.width))[:, None] / 2
    yield np.log1p(sold.sum(axis=1, keepdims=True)) / 2
    yield abs(context.values).max(axis=1, keepdims=True) / size - 1


def _inputs(context: Context, periods: Periods, layout: Layout) -> Iterator[Floats]:
    """Each known input at the step, around it and before the origin; each past one's lags."""
    width, h, lag = context.width, periods.h, periods.lag
    steps, span = width + np.arange(h), min(width, max(4 * lag, 12))
    detailed = layout.known + layout.past <= _MAX_DETAILED_INPUTS
    for number, channel in enumerate(np.moveaxis(context.inputs, 2, 0)):
        now = channel[:, width:]
        yield now
        if number >= layout.known + layout.past:
            continue
        usual = channel[:, width - span : width].mean(axis=1, keepdims=True)
        yield now - usual
        if detailed and number < layout.known:
            yield now - channel[:, steps - 1]
            yield now - channel[:, np.minimum(steps + 1, steps[-1])]
            yield now - channel[:, width - 1 : width]
            yield now - now.mean(axis=1, keepdims=True)
            if lag > 1:
                yield now - channel[:, width + np.arange(h) % lag - lag]
        elif detailed:
            for back in range(1, _MAX_PAST_LAGS + 1):
                yield (channel[:, steps - back] - usual) * (steps - back < width)


def _effects(context: Context, unit: Floats, yearly: bool) -> Iterator[Floats]:
    """What the decomposition will do to the step, and its date."""
    if effects := context.effects:
        factor = np.where(effects.factor > 0, effects.factor, 1)
        yield from (2 * _log(factor), np.arcsinh(effects.deviation / factor / unit))
        yield from np.moveaxis(np.arcsinh(5 * effects.cycles), 2, 0)
    else:
        yield from np.zeros((2, 1, 1))
    if context.dates is not None:
        yield from np.moveaxis(context.dates if yearly else context.dates[..., :-2], 2, 0)


def _recent_means(values: Floats, context: Context, spans: list[int]) -> Iterator[Floats]:
    last = values[:, -1:]
    sums = np.cumsum((values - last)[:, ::-1], axis=1)
    for span in spans:
        counts = np.minimum(span, context.lengths)[:, None]
        yield last + np.take_along_axis(sums, counts - 1, axis=1) / counts


def _log(ratios: Floats) -> Floats:
    return np.asarray(np.log(ratios.clip(1e-4, 1e4)))
