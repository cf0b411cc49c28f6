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


def error_scale(context: Context, h: int) -> Floats:
    """How large a row's errors should be, judged by its recent changes."""
    recent = context.last(max(2 * h, 3 * context.lag, 24))
    scale = typical_change(recent.values, recent.lengths, context.lag)
    if (still := scale == 0).any():
        scale[still] = typical_change(context.values[still], context.lengths[still], 1)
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
        radius = min(int(_STEADY_COUNT / (self.counts.mean() + 1)), 1 + len(widths) // 8)
        steps = np.arange(len(widths))
        first = steps - np.minimum(radius, steps)  # as far each way, so that growth is kept
        end = np.minimum(2 * steps - first + 1, len(widths))
        sums = np.append(0, widths.cumsum())
        return np.asarray((sums[end] - sums[first]) / (end - first)) if radius else widths
