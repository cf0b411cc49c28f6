"""Point forecasts with their error distributions, from which intervals and paths are drawn."""

import copy
from collections.abc import Sequence

import numpy as np
import torch

from tsengine.backends.memory import require_memory
from tsengine.backends.reference.noise import normal, split
from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import STRATA
from tsengine.forecast.request import ForecastRequest, bound_names
from tsengine.forecast.status import Status

_PATH_VALUES_PER_BATCH = 1 << 17  # so that they are sorted in the cache


def path_seeds(series_seeds: Ints, seed: int) -> Ints:
    """The caller's seed, mixed with each series' own."""
    return series_seeds * 31 + seed


class ForecastDistribution:
    """R forecasts of h steps. They start out empty, and `FittedModel.forecast` fills them."""

    def __init__(self, rows: int, h: int, calibrations: list[Calibration]) -> None:
        require_memory(f"{rows:,} forecasts of {h:,} steps", 5 * 8 * rows * h)
        self.point: Floats = np.full((rows, h), np.nan)
        self.scale: Floats = np.zeros((rows, h))  # by which the calibration's errors are multiplied
        self.floor: Floats = np.full(rows, -np.inf)  # the lower bound: 0 or -inf
        self.zero_shares = np.zeros(rows)  # the fraction of zeros in the history
        self.gaps = np.zeros(rows, np.int64)  # how many values are missing just before the origin
        self.status = np.full(rows, Status.EMPTY, np.int64)
        self.calibration_index: Ints = np.full(rows, -1)  # -1, for a fallback, picks the empty one
        by_stratum = [part for one in calibrations for part in one.by_stratum]
        self.calibrations = [*by_stratum, Calibration.none(h)]

    @property
    def ensemble_index(self) -> Ints:
        """[R]: the ensemble that made each forecast, or -1."""
        return self.calibration_index // STRATA

    @property
    def calibrated_to(self) -> Floats:
        """[R]: the highest level that the holdout errors support."""
        levels = np.array([one.calibrated_to for one in self.calibrations])
        return np.where(self.gaps > self.point.shape[1], 0, levels[self.calibration_index])

    def columns(self, levels: Sequence[float]) -> dict[str, Floats]:
        """The point forecast and the bounds of each interval, by column name."""
        require_memory("the intervals", 4 * len(levels) * self.point.nbytes)
        columns = {"forecast": self.point}
        for level in levels:
            offsets = np.stack([one.offsets(level) for one in self.calibrations], axis=1)
            low, high = (self._add_errors(side[self.calibration_index]) for side in offsets)
            often_zero = self.zero_shares > (1 - level / 100) / 2
            low[often_zero] = low[often_zero].clip(max=0)
            columns.update(zip(bound_names(level), (low, high), strict=True))
        return columns

    def quantile(self, q: float) -> Floats:
        """[R, h]: a quantile in (0, 1) of the calibrated distribution, without sampling."""
        level = round(200 * abs(q - 0.5), 9)
        return self.columns([level])[bound_names(level)[q > 0.5]] if level else self.point

    def paths(self, count: int, seeds: Ints) -> Floats:
        """[R, count, h]. A row's paths depend on its own seed alone."""
        require_memory(f"{count:,} paths of each series", 8 * count * self.point.nbytes)
        h, keys = self.point.shape[1], split(torch.from_numpy(seeds)[:, None], torch.arange(count))
        errors = normal(keys.T[..., None], torch.arange(h)).contiguous().numpy()
        for number in np.unique(self.calibration_index):
            rows = self.calibration_index == number
            errors[:, rows] = self.calibrations[number].draw(errors[:, rows])
        return np.asarray((self._add_errors(errors) * self._mean_correction()).swapaxes(0, 1))

    def quantiles(self, request: ForecastRequest, seeds: Ints) -> dict[str, Floats]:
        """Quantiles [R, h] over `paths`, by column name. Only a batch of paths is held at once."""
        result = np.empty((len(request.quantiles), *self.point.shape))
        size = max(1, _PATH_VALUES_PER_BATCH // (request.path_count * result.shape[2]))
        by_row = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        ranks = np.array(request.quantiles) * (request.path_count - 1)  # np.quantile is far slower
        below = ranks.astype(int)
        for first in range(0, len(seeds), size):
            rows, batch = slice(first, first + size), copy.copy(self)
            vars(batch).update({name: array[rows] for name, array in by_row.items()})
            paths = np.sort(batch.paths(request.path_count, seeds[rows]).swapaxes(1, 2))
            low, high = paths[..., below], paths[..., np.ceil(ranks).astype(int)]
            result[:, rows] = np.moveaxis(low + (high - low) * (ranks - below), 2, 0)
        return dict(zip(request.quantile_names, result, strict=True))

    def _mean_correction(self) -> Floats:
        """[R, h]. Clipping at zero would lift an intermittent row's paths above its mean."""
        factors = np.ones_like(self.point)
        for number, calibration in enumerate(self.calibrations):
            rows = (self.calibration_index == number) & (self.floor == 0)
            if not calibration.symmetric and rows.any():
                point, scale = self.point[rows], self._scale_after_gaps()[rows]
                quantiles = calibration.quantiles
                mean = sum((point + scale * one).clip(min=0) for one in quantiles) / len(quantiles)
                factors[rows] = point / np.where(mean > 0, mean, 1)
        return factors

    def _scale_after_gaps(self) -> Floats:
        scale = self.scale
        for number in np.unique(self.calibration_index[self.gaps > 0]):
            rows, scale = (self.calibration_index == number) & (self.gaps > 0), scale.copy()
            scale[rows] *= self.calibrations[number].widening(self.scale[rows], self.gaps[rows])
        return scale

    def _add_errors(self, errors: Floats) -> Floats:
        """Turns scaled `errors` [..., R, h] into values, in place."""
        errors *= self._scale_after_gaps()
        errors += self.point
        return np.maximum(errors, self.floor[:, None], out=errors)
