"""Forecasts as arrays, with what it takes to draw intervals and paths around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Self

import numpy as np
import torch

from tsengine.backends.memory import require_memory
from tsengine.backends.reference.noise import normal, split
from tsengine.data.arrays import Floats, Ints
from tsengine.errors import InputError, option
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.intervals.error_scales import STRATA

Levels = float | Sequence[float] | None


class Status(IntEnum):
    OK = 0
    CONSTANT = 1  # its recent values are all one, which is its forecast
    GUARDED = 2  # a member diverged on it, and the baseline stood in for that member
    SHORT = 3  # too few values, so it gets the baseline
    UNSEEN = 4  # no network was fitted for it, so it gets the baseline
    EMPTY = 5  # no value at all, so its forecast is NaN


STATUS_NAMES = np.array([status.name.lower() for status in Status], object)


def as_levels(level: Levels) -> list[float]:
    """In per cent, and in order."""
    given = [] if level is None else [level] if isinstance(level, Real | str) else list(level)  # type: ignore[arg-type]
    for one in given:
        if isinstance(one, bool) or not isinstance(one, Real) or not 1 <= float(one) < 100:
            raise InputError(
                f"{option('level')} takes percentages from 1 to below 100, such as 95; got {one!r}"
            )
    return sorted({float(one) for one in given})


def worst_by_series(series: Ints, status: Ints, levels: Floats, count: int) -> tuple[Ints, Floats]:
    """The worst status and the lowest calibrated level among the rows of each of `count` series."""
    worst, lowest = np.full(count, Status.EMPTY, np.int64), np.zeros(count)
    worst[series], lowest[series] = Status.OK, 100
    np.maximum.at(worst, series, status)
    np.minimum.at(lowest, series, levels)
    return worst, lowest


def path_seeds(series_seeds: Ints, seed: int) -> Ints:
    """The caller's seed, made each series' own."""
    return series_seeds * 31 + seed


@dataclass(frozen=True, eq=False)
class Forecasts:
    """R rows of h steps."""

    point: Floats  # [R, h]
    scale: Floats  # [R, h], the unit of its calibration
    floor: Floats  # [R], below which nothing is forecast
    zero_shares: Floats  # [R], of its history
    stale: Ints  # [R], how many values are missing just before its origin
    status: Ints  # [R]
    source: Ints  # [R], which of the calibrations; the last, -1, is for rows that have none
    calibrations: list[Calibration]

    @classmethod
    def empty(cls, rows: int, h: int, calibrations: list[Calibration]) -> Self:
        require_memory(f"{rows:,} forecasts of {h:,} steps", 5 * 8 * rows * h)
        return cls(
            np.full((rows, h), np.nan),
            np.zeros((rows, h)),
            np.full(rows, -np.inf),
            np.zeros(rows),
            np.zeros(rows, np.int64),
            np.full(rows, Status.EMPTY, np.int64),
            np.full(rows, -1),
            [*(part for one in calibrations for part in one.by_stratum), Calibration.none(h)],
        )

    @property
    def ensembles(self) -> Ints:
        """[R]: which of the model's gave each row, or -1."""
        return self.source // STRATA

    @property
    def highest_levels(self) -> Floats:
        """[R]: up to which level there were errors enough to calibrate each row's intervals."""
        levels = np.array([one.highest_level for one in self.calibrations])[self.source]
        return np.where(self.stale > self.point.shape[1], 0, levels)

    def uncalibrated(self, level: float) -> int:
        """How many rows have an interval at this level that is a guess."""
        has_width = (self.status != Status.CONSTANT) & (self.status != Status.EMPTY)
        return int((has_width & (self.highest_levels < level)).sum())

    def columns(self, levels: list[float]) -> dict[str, Floats]:
        """The forecast, then the ends of its intervals from the lowest to the highest."""
        require_memory("the intervals", 4 * len(levels) * self.point.nbytes)
        lows, highs = {}, {}
        for level in levels:
            low, high = np.stack([one.offsets(level) for one in self.calibrations], axis=1)
            name = np.format_float_positional(level, trim="-")
            lows[f"forecast-lo-{name}"] = ends = self._moved(low[self.source])
            often_zero = self.zero_shares > (1 - level / 100) / 2
            ends[often_zero] = ends[often_zero].clip(max=0)
            highs[f"forecast-hi-{name}"] = self._moved(high[self.source])
        return {"forecast": self.point} | dict(reversed(lows.items())) | highs

    def paths(self, count: int, seeds: Ints) -> Floats:
        """[R, count, h]. A row's paths depend on its own seed alone."""
        require_memory(f"{count:,} paths of each series", 8 * count * self.point.nbytes)
        h, keys = self.point.shape[1], split(torch.from_numpy(seeds)[:, None], torch.arange(count))
        errors = normal(keys.T[..., None], torch.arange(h)).contiguous().numpy()
        for number in np.unique(self.source):
            rows = self.source == number
            errors[:, rows] = self.calibrations[number].draw(errors[:, rows])
        return np.asarray((self._moved(errors) * self._shrinking()).swapaxes(0, 1))

    def _shrinking(self) -> Floats:
        """[R, h]. The floor would lift an intermittent row's paths above its mean forecast."""
        factors = np.ones_like(self.point)
        for number, calibration in enumerate(self.calibrations):
            rows = (self.source == number) & (self.floor == 0)
            if not calibration.symmetric and rows.any():
                point, units = self.point[rows], self._units()[rows]
                quantiles = calibration.quantiles
                mean = sum((point + units * one).clip(min=0) for one in quantiles) / len(quantiles)
                factors[rows] = point / np.where(mean > 0, mean, 1)
        return factors

    def _units(self) -> Floats:
        """[R, h], by which errors are multiplied."""
        units = self.scale
        for number in np.unique(self.source[self.stale > 0]):
            rows, units = (self.source == number) & (self.stale > 0), units.copy()
            units[rows] *= self.calibrations[number].widening(self.scale[rows], self.stale[rows])
        return units

    def _moved(self, errors: Floats) -> Floats:
        errors *= self._units()
        errors += self.point
        return np.maximum(errors, self.floor[:, None], out=errors)
