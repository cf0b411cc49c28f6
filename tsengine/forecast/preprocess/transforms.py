"""Target transforms for networks, in float64: seasonal adjustment, logarithm and scaling."""

import numpy as np

from tsengine.data.arrays import Floats
from tsengine.forecast.models.network_config import NetworkConfig
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.seasonality import Seasonality
from tsengine.forecast.window_lengths import Periods

_TYPICAL_CHANGE = 0.05  # of a series' level
_MIN_SCALE = 1e-3  # of its range, for a row that its season explains in full
_MAX_REWEIGHTING = 4.0


class TargetTransform:
    """Its statistics come from the last `context_length` values, even in a longer context."""

    def __init__(self, config: NetworkConfig, context: Context, periods: Periods) -> None:
        recent, values = context.last(periods.context_length), context.values
        self._seasonality = None
        if config.deseasonalize:
            self._seasonality = recent.cached(Seasonality.of, periods.season)
            values = self._seasonality.remove(values)
        self._logged = values.min(axis=1) > 0 if config.log else np.zeros(len(values), bool)
        if self._logged.any():
            values = np.log(values, where=self._logged[:, None], out=values.copy())
        self._center, self._scale = self._scaling(config, values[:, -recent.width :], recent)
        self._values = values

    def values(self, steps: int | None = None) -> Floats:
        """The last `steps` values of the context, transformed."""
        return (self._values[:, -(steps or 0) :] - self._center) / self._scale

    def invert(self, forecasts: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # the ensemble replaces a diverged row
            values = forecasts * self._scale + self._center
            np.exp(values, where=self._logged[:, None], out=values)
            return self._seasonality.restore(values) if self._seasonality else values

    def _scaling(
        self, config: NetworkConfig, values: Floats, recent: Context
    ) -> tuple[Floats, Floats]:
        if config.scaling == "none":
            return np.zeros((len(values), 1)), np.ones((len(values), 1))
        if config.scaling == "spread":
            center = (values * recent.unpadded).sum(axis=1) / recent.lengths
            squares = ((values - center[:, None]) ** 2 * recent.unpadded).sum(axis=1)
            scale = np.sqrt(squares / recent.lengths)
        else:
            center, scale = values[:, -1], recent.mean_abs_change(values, config.lag)
        span = recent.maximum - recent.minimum
        span /= np.where(self._logged, recent.maximum, 1).clip(1e-300)
        scale = np.where(span > 0, np.maximum(scale, _MIN_SCALE * span), 1)
        if config.level_power:
            level = np.where(self._logged, 1, abs(values).mean(axis=1))
            ratio = (_TYPICAL_CHANGE * level / scale) ** config.level_power
            scale = scale * ratio.clip(1 / _MAX_REWEIGHTING, _MAX_REWEIGHTING)
        return center[:, None], scale[:, None]
