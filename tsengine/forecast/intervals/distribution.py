"""Point forecasts with their error distributions, from which intervals and paths are drawn."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from tsengine.backends.reference.noise import normal, split
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import STRATA
from tsengine.forecast.intervals.spread import KNOT_SCORES, Spread
from tsengine.forecast.request import ForecastRequest, bound_names
from tsengine.forecast.status import Status
from tsengine.forecast.window_lengths import Periods
from tsengine.memory import require_memory

_PATH_VALUES_PER_BATCH = 1 << 18  # near the cache, yet too many for threads to queue for the GIL


def path_seeds(series_seeds: Ints, seed: int) -> Ints:
    """The caller's seed, mixed with each series' own."""
    return series_seeds * 31 + seed


class ForecastDistribution:
    """R forecasts of h steps. They start out empty, and `FittedModel.forecast` fills them."""

    def __init__(
        self,
        rows: int,
        periods: Periods,
        calibrations: list[Calibration],
        intervals: bool,
        shaped: bool,
    ) -> None:
        """Without `intervals` it has only point forecasts. If `shaped`, its spread has knots."""
        h, knots = periods.h, len(KNOT_SCORES) * (intervals and shaped)
        require_memory(f"{rows:,} forecasts of {h:,} steps", (5 * 8 + 4 * knots) * rows * h)
        self.has_intervals, self._lag = intervals, periods.lag
        self.point: Floats = np.full((rows, h), np.nan)
        self.is_open = np.ones((rows, h), bool)  # not a structural zero
        self.scale: Floats = np.zeros((rows, h))  # with `knots`, the `Spread` of the errors
        self.knots = np.tile(KNOT_SCORES.astype(np.float32), (rows, h, 1)) if knots else None
        self.stretch = np.ones(rows)  # a series' own factor on the calibration's errors
        self._growth = np.zeros(rows)  # of the scale over the horizon, as a power of the step
        self.floor: Floats = np.full(rows, -np.inf)  # the lower bound: 0 or -inf
        self.zero_shares = np.zeros(rows)  # the fraction of zeros in the history
        self.gaps = np.zeros(rows, np.int64)  # how many values are missing just before the origin
        self.status = np.full(rows, Status.EMPTY, np.int64)
        self.calibration_index: Ints = np.full(rows, -1)  # -1, for a fallback, picks the empty one
        by_stratum = [part for one in calibrations for part in one.by_stratum]
        self.calibrations = [*by_stratum, Calibration.none(h)]

    def put_points(self, rows: Ints, points: Floats, is_open: Bools | None) -> None:
        self.point[rows] = self._after_gaps(rows, points)
        if is_open is not None:
            self.is_open[rows] = self._after_gaps(rows, is_open)

    def put_spread(self, rows: Ints, spread: Spread) -> None:
        self.scale[rows] = self._after_gaps(rows, spread.scale)
        if spread.scale.shape[1] > (h := self.point.shape[1]) > 1:
            first, last = spread.scale[:, [0, h - 1]].T
            ratios = np.divide(last, first, out=np.ones_like(last), where=(first > 0) & (last > 0))
            self._growth[rows] = np.log(ratios) / np.log(h)
        if self.knots is not None and spread.knots is not None:
            self.knots[rows] = self._after_gaps(rows, spread.knots)

    def _after_gaps(self, rows: Ints, steps: NDArray[Any]) -> NDArray[Any]:
        """The h steps that were asked for, of those [R, more, ...] after each row's last value."""
        if steps.shape[1] == (h := self.point.shape[1]):
            return steps
        return np.asarray(
            steps[np.arange(len(rows))[:, None], self.gaps[rows, None] + np.arange(h)]
        )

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
            low, high = self._bounds(level)
            low = self._zero_if_likely(low, (1 - level / 100) / 2)
            bounds = np.minimum(low, self.point), np.maximum(high, self.point)
            columns.update(zip(bound_names(level), bounds, strict=True))
        return columns

    def quantile(self, q: float) -> Floats:
        """[R, h], without sampling. Unlike an interval's bound, it may pass a mean forecast."""
        return self._zero_if_likely(self._bounds(round(200 * abs(q - 0.5), 9))[q > 0.5], q)

    def paths(self, count: int, seeds: Ints) -> Floats:
        """[R, count, h]. A row's paths depend on its own seed alone."""
        values = self._values(self._normal_paths(count, seeds)) * self._mean_correction()
        return np.asarray(values.swapaxes(0, 1))

    def quantiles(self, request: ForecastRequest, seeds: Ints) -> dict[str, Floats]:
        """Quantiles [R, h] over `paths`, by column name. Only a batch of paths is held at once."""
        result = np.empty((len(request.quantiles), *self.point.shape))
        size = max(1, _PATH_VALUES_PER_BATCH // (request.path_count * result.shape[2]))
        by_row = {name: one for name, one in vars(self).items() if isinstance(one, np.ndarray)}
        ranks = np.array(request.quantiles) * (request.path_count - 1)  # np.quantile is far slower
        below, above = ranks.astype(int), np.ceil(ranks).astype(int)
        for first in range(0, len(seeds), size):
            rows, batch = slice(first, first + size), copy.copy(self)
            vars(batch).update({name: array[rows] for name, array in by_row.items()})
            # A value rises with its normal, so only the ranks that are needed are mapped.
            normals = np.sort(
                batch._normal_paths(request.path_count, seeds[rows]).transpose(1, 2, 0)
            )
            low, high = (batch._values(normals[..., n].transpose(2, 0, 1)) for n in (below, above))
            result[:, rows] = (
                low + (high - low) * (ranks - below)[:, None, None]
            ) * batch._mean_correction()
        return dict(zip(request.quantile_names, result, strict=True))

    def _bounds(self, level: float) -> list[Floats]:
        offsets = np.stack([one.offsets(level) for one in self.calibrations], axis=1)
        return [self._add_errors(side[self.calibration_index]) for side in offsets]

    def _zero_if_likely(self, values: Floats, q: float) -> Floats:
        """For a quantile `q` in a row with more zeros than that. Knots know when zeros come, so
        there it only rounds."""
        likely = (self.zero_shares > q)[:, None]
        if self.knots is not None:
            likely = likely & (values < self.scale / 4)
        return np.where(likely, values.clip(max=0), values)

    def _normal_paths(self, count: int, seeds: Ints) -> Floats:
        """[count, R, h], correlated from step to step as the errors are."""
        require_memory(f"{count:,} paths of each series", 8 * count * self.point.nbytes)
        h, keys = self.point.shape[1], split(torch.from_numpy(seeds)[:, None], torch.arange(count))
        normals = normal(keys.T, torch.arange(h)[:, None, None]).contiguous().numpy()
        correlations = np.stack([one.correlations for one in self.calibrations], axis=1)
        for step, rho in enumerate(correlations[:, self.calibration_index], 1):
            normals[step] *= np.sqrt(1 - rho**2)
            normals[step] += rho * normals[step - 1]
        return np.asarray(normals.transpose(1, 2, 0))

    def _values(self, normals: Floats) -> Floats:
        """[..., R, h], by a Gaussian copula."""
        errors = np.empty(normals.shape)
        for number in np.unique(self.calibration_index):
            rows = self.calibration_index == number
            errors[..., rows, :] = self.calibrations[number].errors_at(normals[..., rows, :])
        return self._add_errors(errors)

    def _mean_correction(self) -> Floats:
        """[R, h]. Clipping at zero would lift an intermittent row's paths above its mean."""
        factors = np.ones_like(self.point)
        for number, calibration in enumerate(self.calibrations):
            rows = (self.calibration_index == number) & (self.floor == 0)
            if not calibration.symmetric and rows.any():
                point, stretch = self.point[rows], self._stretch()[rows]
                spread, quantiles = Spread(self.scale, self.knots).take(rows), calibration.quantiles
                values = ((point + spread.errors(stretch * one)).clip(min=0) for one in quantiles)
                mean = sum(values) / len(quantiles)
                factors[rows] = point / np.where(mean > 0, mean, 1)
        return factors

    def _stretch(self) -> Floats:
        """[R, h]: a series' own factor, and more after missing values."""
        stretch = np.repeat(self.stretch[:, None], self.point.shape[1], axis=1)
        for number in np.unique(self.calibration_index[self.gaps > 0]):
            rows = (self.calibration_index == number) & (self.gaps > 0)
            stretch[rows] *= self.calibrations[number].widening(
                self.gaps[rows], self._growth[rows], self._lag
            )
        return stretch

    def _add_errors(self, errors: Floats) -> Floats:
        """Turns standardised `errors` [..., R, h] into values."""
        values = Spread(self.scale, self.knots).errors(errors * self._stretch())
        values += self.point
        return np.maximum(values, self.floor[:, None], out=values)
