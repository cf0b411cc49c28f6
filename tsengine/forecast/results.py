"""Forecasts as arrays, with what it takes to draw intervals and paths around them."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from numbers import Real
from typing import Self

import numpy as np
import torch

from tsengine.backends.memory import require_memory
from tsengine.backends.reference.noise import split
from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.calibration import Calibration

Levels = float | Sequence[float] | None


class Status(IntEnum):
    OK = 0
    CONSTANT = 1  # its recent values are all one, which is its forecast
    GUARDED = 2  # a network diverged on it, and the baseline stood in for that network
    SHORT = 3  # too few values, so it gets the baseline
    UNSEEN = 4  # no network was fitted for it, so it gets the baseline
    EMPTY = 5  # no value at all, so its forecast is NaN


STATUS_NAMES = np.array([status.name.lower() for status in Status], object)


def as_levels(level: Levels) -> list[float]:
    """In per cent, and in order."""
    given = [] if level is None else [level] if isinstance(level, Real | str) else list(level)  # type: ignore[arg-type]
    for one in given:
        if isinstance(one, bool) or not isinstance(one, Real) or not 1 <= float(one) < 100:
            raise ValueError(
                f"level= takes percentages from 1 to below 100, such as 95; got {one!r}"
            )
    return sorted({float(one) for one in given})


@dataclass(frozen=True, eq=False)
class Forecasts:
    """R rows of h steps."""

    point: Floats  # [R, h]
    scale: Floats  # [R], the unit of its calibration
    floor: Floats  # [R], below which nothing is forecast
    status: Ints  # [R]
    source: Ints  # [R], which of the calibrations; the last, -1, is for rows that have none
    calibrations: list[Calibration]

    @classmethod
    def empty(cls, rows: int, h: int, calibrations: list[Calibration]) -> Self:
        require_memory(f"{rows:,} forecasts of {h:,} steps", 4 * 8 * rows * h)
        return cls(
            np.full((rows, h), np.nan),
            np.zeros(rows),
            np.full(rows, -np.inf),
            np.full(rows, Status.EMPTY, np.int64),
            np.full(rows, -1),
            [*calibrations, Calibration.none(h)],
        )

    @property
    def highest_levels(self) -> Floats:
        """[R]: up to which level there were errors enough to calibrate each row's intervals."""
        return np.array([one.highest_level for one in self.calibrations])[self.source]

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
            lows[f"forecast-lo-{name}"] = self._moved(low[self.source])
            highs[f"forecast-hi-{name}"] = self._moved(high[self.source])
        return {"forecast": self.point} | dict(reversed(lows.items())) | highs

    def paths(self, count: int, seeds: Ints) -> Floats:
        """[R, count, h]. A row's paths depend on its own seed alone."""
        require_memory(f"{count:,} paths of each series", 8 * count * self.point.nbytes)
        draws = split(torch.from_numpy(seeds)[:, None], torch.arange(count)).numpy()
        errors = np.empty((len(seeds), count, self.point.shape[1]))
        for number in np.unique(self.source):
            rows, bank = self.source == number, self.calibrations[number].paths
            errors[rows] = bank[draws[rows] % len(bank)]
        return self._moved(errors.swapaxes(0, 1)).swapaxes(0, 1)

    def _moved(self, errors: Floats) -> Floats:
        errors *= self.scale[:, None]
        errors += self.point
        return np.maximum(errors, self.floor[:, None], out=errors)
