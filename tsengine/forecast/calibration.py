"""Intervals and sample paths, from the errors of forecasts that had not seen their targets."""

from dataclasses import dataclass, field
from functools import cached_property
from statistics import NormalDist

import numpy as np

from tsengine.data.arrays import Floats
from tsengine.forecast.history import Context, typical_change

_STEADY_COUNT = 400  # with fewer errors than this, a horizon borrows from its neighbours
_FEWEST_PATHS = 20
_SPREAD_OF_A_CHANGE = 1.25  # a normal's deviation, over its mean absolute value


def error_scale(context: Context) -> Floats:
    """How large a row's errors should be, judged by its changes.

    Those of a positive row may grow with its level or not, so it gets the geometric mean of both.
    """
    scale = typical_change(context.values, context.lengths, context.lag)
    if (positive := context.lowest > 0).any():
        values, lengths = context.values[positive], context.lengths[positive]
        level = values[:, -context.lag :].mean(axis=1)
        relative = typical_change(np.log(values), lengths, context.lag)
        scale[positive] = np.sqrt(scale[positive]) * np.sqrt(relative * level)
    return scale


@dataclass(frozen=True, eq=False)
class Calibration:
    """`errors` are [paths, h], in units of a row's scale times its series' factor.

    A series has a factor where it had enough errors of its own; the others share the pool.
    """

    errors: Floats  # actual less forecast; NaN where there was no actual
    symmetric: bool = True
    factors: dict[str, float] = field(default_factory=dict)

    @classmethod
    def none(cls, h: int) -> "Calibration":
        return cls(np.empty((0, h)))

    @cached_property
    def counts(self) -> Floats:
        return np.asarray((~np.isnan(self.errors)).sum(axis=0), float)

    @property
    def highest_level(self) -> float:
        """In per cent: n errors can vouch for n in n + 1."""
        return float(100 * (self.counts / (self.counts + 1)).min())

    def offsets(self, level: float) -> tuple[Floats, Floats]:
        """[h] twice: the interval's ends, from the forecast. A higher level's enclose a lower's.

        Where errors are too few for the level, the ends are at least those of a normal.
        """
        ranked, share = self._ranked, level / 100
        normal = NormalDist().inv_cdf(0.5 + share / 2) * self._spreads
        floor = np.where(share * (self.counts + 1) > self.counts, normal, 0)
        size = self.counts * (1 + self.symmetric)
        outside = np.maximum(1 - share * (self.counts + 1) / np.maximum(self.counts, 1), 0) / 2
        rank, steps = np.floor(outside * size).astype(int), np.arange(len(size))
        low, high = ranked[rank, steps], ranked[np.maximum(size.astype(int) - 1 - rank, 0), steps]
        return -self._steadied(np.fmax(-low, floor)), self._steadied(np.fmax(high, floor))

    @cached_property
    def paths(self) -> Floats:
        """Whole error paths to draw from: those seen, or else a random walk's of their size."""
        whole = self.errors[~np.isnan(self.errors).any(axis=1)]
        if len(whole) < _FEWEST_PATHS:
            walks = (
                np.random.default_rng(0).standard_normal((1000, len(self.counts))).cumsum(axis=1)
            )
            whole = walks / np.sqrt(np.arange(1, walks.shape[1] + 1)) * self._spreads
        return np.concatenate([whole, -whole]) if self.symmetric else whole

    @cached_property
    def _ranked(self) -> Floats:
        """Each horizon's errors in order, then NaN."""
        parts = [self.errors, -self.errors][: 1 + self.symmetric]
        return np.sort(np.concatenate([*parts, np.full((1, len(self.counts)), np.nan)]), axis=0)

    @cached_property
    def _spreads(self) -> Floats:
        """The root mean square. Past the horizons that have errors, it grows as a random walk's."""
        seen = np.sqrt(np.nansum(self.errors**2, axis=0) / np.maximum(self.counts, 1))
        seen, steps = np.append(_SPREAD_OF_A_CHANGE, seen), np.arange(1, len(seen) + 1)
        latest = np.maximum.accumulate(np.where(self.counts >= 5, steps, 0))
        return np.asarray(seen[latest] * np.sqrt(steps / np.maximum(latest, 1)))

    def _steadied(self, widths: Floats) -> Floats:
        """A moving average, which early on reaches no further ahead than back."""
        radius = min(int(_STEADY_COUNT / (self.counts.mean() + 1)), 1 + len(widths) // 8)
        steps = np.arange(len(widths))[:, None]
        near = steps + np.arange(-radius, radius + 1)
        near = np.where((near >= 0) & (near < len(widths)) & (near <= 2 * steps), near, steps)
        return np.asarray(widths[near].mean(axis=1))
