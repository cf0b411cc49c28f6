"""From a row's values to what a network reads, and back. It is all done in float64."""

import numpy as np

from tsengine.data.arrays import Floats
from tsengine.forecast.models.network_config import NetworkConfig
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.preprocess.seasonality import Seasonality

_USUAL_CHANGE = 0.05  # of a series' level
_LEAST_SHARE = 1e-3  # of its range, for a row that its season explains in full
_MOST_REWEIGHTING = 4.0


class Units:
    """Statistics come from the newest `reach` values, however many more there are to train on."""

    def __init__(self, design: NetworkConfig, context: Context, season: int, reach: int) -> None:
        recent, values = context.last(reach), context.values
        self._seasonality = Seasonality.of(recent, season) if design.adjust else None
        if self._seasonality:
            values = self._seasonality.remove(values)
        self._logged = values.min(axis=1) > 0 if design.log else np.zeros(len(values), bool)
        if self._logged.any():
            values = np.log(values, where=self._logged[:, None], out=values.copy())
        self._center, self._unit = self._scaling(design, values[:, -recent.width :], recent)
        self._values = values

    def values(self, steps: int | None = None) -> Floats:
        """The newest `steps` of the context, converted."""
        return (self._values[:, -(steps or 0) :] - self._center) / self._unit

    def restore(self, forecasts: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):  # a diverged row is the guard's affair
            values = forecasts * self._unit + self._center
            np.exp(values, where=self._logged[:, None], out=values)
            return self._seasonality.restore(values) if self._seasonality else values

    def _scaling(
        self, design: NetworkConfig, values: Floats, recent: Context
    ) -> tuple[Floats, Floats]:
        if design.unit == "none":
            return np.zeros((len(values), 1)), np.ones((len(values), 1))
        if design.unit == "spread":
            center = (values * recent.inside).sum(axis=1) / recent.lengths
            squares = ((values - center[:, None]) ** 2 * recent.inside).sum(axis=1)
            unit = np.sqrt(squares / recent.lengths)
        else:
            center, unit = values[:, -1], recent.typical_change(values, design.lag)
        swing = (recent.highest - recent.lowest) / np.where(self._logged, recent.highest, 1).clip(
            1e-300
        )
        unit = np.where(swing > 0, np.maximum(unit, _LEAST_SHARE * swing), 1)
        if design.by_level:
            level = np.where(self._logged, 1, abs(values).mean(axis=1))
            ratio = (_USUAL_CHANGE * level / unit) ** design.by_level
            unit = unit * ratio.clip(1 / _MOST_REWEIGHTING, _MOST_REWEIGHTING)
        return center[:, None], unit[:, None]
