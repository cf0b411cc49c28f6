"""The expected size of a row's errors, by which they are normalised before they are pooled."""

import numpy as np

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.preprocess.context import Context

#: Intermittent rows are calibrated in strata, split at these recent fractions of zeros.
_ZERO_SHARES = (0.35, 0.75)
STRATA = len(_ZERO_SHARES) + 1
_HALF_LIFE = 12  # of a value's weight, in steps
_MAX_SLOPE = 0.98  # of changes on levels, so that a phase at zero keeps some width


def error_scales(context: Context, h: int, intermittent: bool) -> Floats:
    """[R, h], in the data's units."""
    return with_effects(context, context.cached(baseline_scales, h, intermittent))


def baseline_scales(context: Context, h: int, intermittent: bool) -> Floats:
    scales = (_intermittent_scales if intermittent else _regular_scales)(context, h)
    return scales * context.effects.smoothing if context.effects else scales


def seasonal_scales(context: Context, h: int, intermittent: bool) -> Floats:
    """`error_scales` that are smaller in the low phases of a season, if its changes are."""
    scales = context.cached(baseline_scales, h, intermittent)
    if context.lag > 1 and not intermittent:
        scales = scales * _phase_factors(context)[:, np.arange(h) % context.lag]
    return with_effects(context, scales)


def strata(context: Context, intermittent: bool) -> Ints:
    if not intermittent:
        return np.zeros(len(context), np.int64)
    zeros = (context.cached(_recency_weights) * (context.values == 0)).sum(axis=1)
    return np.asarray(np.searchsorted(_ZERO_SHARES, zeros))


def with_effects(context: Context, scales: Floats) -> Floats:
    """From the errors of the baseline to those of the forecast."""
    effects = context.effects
    return np.hypot(scales * effects.factor, effects.deviation) if effects else scales


def _regular_scales(context: Context, h: int) -> Floats:
    # Over a season, a smooth row's changes grow from those of one step; a noisy row's do not.
    lag = context.lag
    whole = _change(context, lag)
    first = np.minimum(whole, _change(context, 1)) if lag > 1 else whole
    grown = np.log(np.minimum(np.arange(1, h + 1), lag)) / np.log(max(lag, 2))
    share = (first / np.where(whole > 0, whole, 1))[:, None]
    return np.asarray(whole[:, None] * share ** (1 - grown))


def _phase_factors(context: Context) -> Floats:
    """[R, lag]: from a regression of each seasonal change's size on the level of its phase."""
    lag = context.lag
    cycles, first = divmod(context.width, lag)
    shape = len(context), cycles, lag
    values = context.values[:, first:].reshape(shape)
    observed = context.observed[:, first:].reshape(shape)
    pairs = observed[:, 1:] & observed[:, :-1]
    count = pairs.sum(axis=(1, 2), keepdims=True).clip(min=1)

    def mean(terms: Floats) -> Floats:
        return np.asarray((terms * pairs).reshape(len(pairs), 1, -1).sum(2, keepdims=True) / count)

    def departures(sizes: Floats) -> Floats:
        usual = mean(sizes)
        return np.asarray(sizes / np.where(usual > 0, usual, np.inf) - (usual > 0))

    levels = departures(abs(values).mean(axis=1, keepdims=True))
    changes = departures(abs(np.diff(values, axis=1)))
    spread, covariance = mean(levels**2) + 1e-12, mean(levels * changes).clip(min=1e-150)
    noise_share = 2 * spread * mean(changes**2) / count / covariance**2
    slope = (covariance / spread * (1 - noise_share.clip(max=1))).clip(max=_MAX_SLOPE)
    return np.asarray(1 + slope * levels)[:, 0]


def _change(context: Context, lag: int) -> Floats:
    """For a positive row, the geometric mean of the additive and the multiplicative estimate."""
    change = context.mean_abs_change(context.values, lag)
    if (positive := context.minimum > 0).any():
        part = context.take(positive)
        level = part.values[:, -context.lag :].mean(axis=1)
        relative = part.mean_abs_change(np.log(part.values), lag)
        change[positive] = np.sqrt(change[positive]) * np.sqrt(relative * level)
    return change


def _intermittent_scales(context: Context, h: int) -> Floats:
    """An exponentially weighted deviation, since intermittent demand comes and goes."""
    weights = context.cached(_recency_weights)
    mean = (weights * context.values).sum(axis=1, keepdims=True)
    spread = np.sqrt((weights * (context.values - mean) ** 2).sum(axis=1, keepdims=True))
    return np.repeat(spread, h, axis=1)


def _recency_weights(context: Context) -> Floats:
    weights = (0.5 ** (np.arange(context.width)[::-1] / _HALF_LIFE) + 0.002) * context.observed
    return np.asarray(weights / weights.sum(axis=1, keepdims=True).clip(min=1e-300))
