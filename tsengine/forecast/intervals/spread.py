"""The size and shape of each forecast's errors, as a map from standardised errors to real ones."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tsengine.data.arrays import Bools, Floats, Ints

#: The quantiles that a network gives. Between them, a distribution is linear in the normal score.
KNOT_LEVELS = (0.02, 0.1, 0.5, 0.9, 0.98, 0.998)
KNOT_SCORES = np.array([NormalDist().inv_cdf(level) for level in KNOT_LEVELS])
_MIN_SLOPE_SHARE = 0.7  # no side's slope is a smaller share of their mean, except for counts
_MIN_SLOPE = 0.005  # of the knots, so that no interval is of no width


@dataclass(frozen=True, eq=False)
class Spread:
    """An error is `scale` times the standardised one, or times the `knots` interpolated at it."""

    scale: Floats  # [R, h]
    knots: NDArray[np.float32] | None = None  # [R, h, K], rising

    @classmethod
    def of_quantiles(
        cls, scale: Floats, quantiles: NDArray[np.float32], counts: bool, least: Floats | float = 0
    ) -> Self:
        """From a network's `quantiles`, with their crossings undone outward from the median.

        Its standard deviation is at `least` so much, in the units of `scale`.
        """
        middle = KNOT_LEVELS.index(0.5)
        quantiles = np.sort(np.nan_to_num(quantiles), axis=2)
        width = quantiles[..., middle + 1] - quantiles[..., middle - 1]
        slope = width / (2 * KNOT_SCORES[middle + 1]) * (0 if counts else _MIN_SLOPE_SHARE)
        slope = slope.clip(min=least / np.where(scale > 0, scale, np.inf)).clip(min=_MIN_SLOPE)
        least_rises = slope[..., None] * np.diff(KNOT_SCORES)
        rises = np.maximum(np.diff(quantiles), least_rises, dtype=np.float32)
        knots = np.cumsum(np.pad(rises, ((0, 0), (0, 0), (1, 0))), axis=2)
        return cls(scale, knots + (quantiles - knots)[..., middle, None])

    def take(self, rows: Bools | Ints | slice) -> Self:
        return type(self)(self.scale[rows], None if self.knots is None else self.knots[rows])

    def around(self, point: Floats | None) -> Self:
        """With the knots measured from this `point` forecast, or else from their own median."""
        if self.knots is None:
            return self
        if point is None:
            centre = self.knots[..., KNOT_LEVELS.index(0.5)]
        else:
            centre = (point / np.where(self.scale > 0, self.scale, np.inf)).astype(np.float32)
        return type(self)(self.scale, self.knots - centre[..., None])

    def errors(self, scores: Floats) -> Floats:
        """From standardised errors [..., R, h]."""
        if self.knots is None:
            return scores * self.scale
        below = np.searchsorted(KNOT_SCORES[1:-1], scores)
        index = below + self._firsts
        low, high = self.knots.take(index), self.knots.take(index + 1)
        share = (scores - KNOT_SCORES[below]) / np.diff(KNOT_SCORES)[below]
        return np.asarray((low + share * (high - low)) * self.scale)

    def scores(self, errors: Floats) -> Floats:
        """The inverse of `errors`, for [R, h]. It is NaN where there is no spread."""
        scaled = errors / np.where(self.scale > 0, self.scale, np.nan)
        if self.knots is None:
            return scaled
        below = (self.knots[..., 1:-1] < scaled[..., None]).sum(axis=2)
        low, high = self.knots.take(below + self._firsts), self.knots.take(below + self._firsts + 1)
        share = (scaled - low) / (high - low).clip(min=_MIN_SLOPE / 10)
        return np.asarray(KNOT_SCORES[below] + share * np.diff(KNOT_SCORES)[below])

    @property
    def _firsts(self) -> Ints:
        return len(KNOT_SCORES) * np.arange(self.scale.size).reshape(self.scale.shape)
