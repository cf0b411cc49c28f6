"""Season length detection and seasonal adjustment."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.context_builder import History

_SAMPLE_SIZE = 500
_MAX_DETECTED_SEASON = 400


@dataclass(frozen=True)
class Seasonality:
    """value = adjusted * factor + shift. Column k is for k steps past the origin, in any season."""

    factor: Floats  # [R, season]
    shift: Floats

    @classmethod
    def of(cls, context: Context, season: int) -> Self:
        """A classical decomposition, by ratios where a row is positive and else by differences.

        Each row's pattern is shrunk by the share of its variance that noise would explain.
        """
        rows, values = len(context), context.values
        if season == 1 or context.width < 2 * season:
            return cls(np.ones((rows, 1)), np.zeros((rows, 1)))
        half, positive = season // 2, context.minimum[:, None] > 0
        sums = np.cumsum(np.pad(values - values[:, -1:], ((0, 0), (1, 0))), axis=1)
        trend = (sums[:, season:] - sums[:, :-season]) / season + values[:, -1:]
        if season % 2 == 0:
            trend = (trend[:, 1:] + trend[:, :-1]) / 2
        detrended = (values[:, half:-half] - trend) / np.where(positive, trend, 1)
        counted = context.unpadded[:, : -2 * half] & context.observed[:, half:-half]

        margins = ((0, 0), (half + -context.width % season, half))
        detrended = np.pad(detrended, margins).reshape(rows, -1, season)
        counted = np.pad(counted, margins).reshape(rows, -1, season)
        counts = counted.sum(axis=1)
        pattern = (detrended * counted).sum(axis=1) / np.maximum(counts, 1)
        dof = counts.sum(axis=1) - season
        noise = (((detrended - pattern[:, None]) * counted) ** 2).reshape(rows, -1).sum(axis=1)
        pattern -= pattern.mean(axis=1, keepdims=True)
        signal = (counts * pattern**2).sum(axis=1)
        noise_share = (season - 1) * noise / np.maximum(dof, 1) / np.where(signal > 0, signal, 1)
        pattern *= np.where(dof >= season / 2, np.clip(1 - noise_share, 0, 1), 0)[:, None]
        factor = np.where(positive, np.maximum(1 + pattern, 0.01), 1)
        return cls(factor, np.where(positive, 0, pattern))

    def remove(self, values: Floats) -> Floats:
        """Adjusts values that end at the origin."""
        phases = np.arange(-values.shape[1], 0) % self.factor.shape[1]
        values = values - self.shift.take(phases, axis=1) if self.shift.any() else values
        return np.asarray(values / self.factor.take(phases, axis=1))

    def restore(self, forecasts: Floats) -> Floats:
        phases = np.arange(forecasts.shape[1]) % self.factor.shape[1]
        return np.asarray(
            forecasts * self.factor.take(phases, axis=1) + self.shift.take(phases, axis=1)
        )


def deseasonalized(context: Context, season: int) -> Floats:
    return context.cached(Seasonality.of, season).remove(context.values)


def find_season(history: History, series: Ints, given: int | None, h: int) -> tuple[int, int]:
    """The season length, and the baseline's lag: the season if the series are seasonal, or 1."""
    panel, series = history.panel, series[:: 1 + len(series) // _SAMPLE_SIZE]
    season = given or panel.grid.season
    if not len(series) or season == 1:
        return season or 1, 1
    lengths = history.lengths(series, panel.ends[series])
    width = min(int(lengths.max()), 4 * (season or _MAX_DETECTED_SEASON))
    context = history.context(series, panel.ends[series], width)
    season = season or detect_season(context)
    return season, season if _is_seasonal(context, season, h) else 1


def detect_season(context: Context, known: int = 1) -> int:
    """The first clear peak in the autocorrelation of the changes, pooled over the rows.

    The pattern of a `known` season is taken out first.
    """
    values = Seasonality.of(context, known).remove(context.values)
    changes, unpadded = np.diff(values), context.unpadded[:, :-1]
    if (longest := min(changes.shape[1] // 2, _MAX_DETECTED_SEASON)) < 3:
        return 1
    changes -= changes.sum(axis=1, keepdims=True) / np.maximum(context.lengths - 1, 1)[:, None]
    changes *= unpadded
    sizes = np.sqrt((changes**2).sum(axis=1) / context.lengths)
    spectra = np.fft.rfft(changes / np.where(sizes > 0, sizes, 1)[:, None], 2 * changes.shape[1])
    sums = np.fft.irfft((abs(spectra) ** 2).sum(axis=0))[: longest + 2]
    correlation = sums / max(sums[0], 1e-9)
    lags = np.arange(2, longest + 1)
    is_peak = correlation[lags] > np.maximum(correlation[lags - 1], correlation[lags + 1])
    peaks = correlation[lags] * is_peak
    clear = peaks > max(0.8 * peaks.max(), 0.1, 4.5 / np.sqrt(max(unpadded.sum(), 1)))
    return int(lags[clear.argmax()]) if clear.any() else 1


def _is_seasonal(context: Context, season: int, h: int) -> bool:
    """Whether the value a season back is about as good a forecast as the last one."""
    context = context.take(context.lengths >= season + 3)
    if season == 1 or not len(context):
        return False
    leads = np.unique(np.linspace(1, min(h, context.width // 2), 5).astype(int))
    errors = [context.mean_abs_change(context.values, lead) for lead in (season, *leads)]
    seasonal, naive = errors[0], np.mean(errors[1:], axis=0)
    return bool((seasonal < 1.5 * naive).sum() >= (seasonal > 1.5 * naive).sum())
