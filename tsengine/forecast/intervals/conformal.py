"""Conformal calibration: interval bounds and error paths from the holdout errors."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.intervals.error_scales import STRATA

_SMOOTH_BELOW = 400  # with fewer errors than this, a horizon is averaged with its neighbours
_MIN_PER_STRATUM = 50
_MIN_PAIRS = 10  # to estimate the correlation of consecutive errors
_LEVELS = np.arange(1, 500, 2) / 5  # whose bounds split the errors into 500 equally likely bins
_EDGES = np.array([NormalDist().inv_cdf(n / 500) for n in range(1, 500)])  # of those, if normal
_STD_PER_MAE = 1.25  # a normal's deviation, over its mean absolute value


@dataclass(frozen=True, eq=False)
class Calibration:
    """`errors` are [origins, h], divided by the row's error scale and by its series' factor.

    A series has a factor where it had enough errors of its own; the others have 1.
    """

    errors: Floats  # actual minus forecast; NaN where there was no actual
    symmetric: bool = True
    factors: dict[str, float] = field(default_factory=dict)
    strata: Ints | None = None  # [origins], for intermittent series: see `error_scales`

    @classmethod
    def none(cls, h: int) -> "Calibration":
        return cls(np.empty((0, h)))

    @cached_property
    def by_stratum(self) -> list["Calibration"]:
        """A stratum with too few errors uses all of them."""
        if self.strata is None:
            return [self] * STRATA
        parts = [self.errors[self.strata == number] for number in range(STRATA)]
        return [
            replace(self, errors=part, strata=None) if len(part) >= _MIN_PER_STRATUM else self
            for part in parts
        ]

    @cached_property
    def counts(self) -> Floats:
        return np.asarray((~np.isnan(self.errors)).sum(axis=0), float)

    @cached_property
    def calibrated_to(self) -> float:
        """The highest level, in per cent: n errors support n / (n + 1)."""
        return float(100 * (self.counts / (self.counts + 1)).min())

    def widening(self, gaps: Ints, scale_growth: Floats, lag: int) -> Floats:
        """[R, h]: how much larger errors are when the last values are missing.

        Past the horizon they grow as they did within it. So does an error scale, up to `lag`.
        """
        h, sizes = len(self.counts), self._rms.clip(min=1e-150)
        own = np.log(sizes[-1] / sizes[0]) / np.log(h) if h > 1 else 0.5
        ahead = gaps[:, None] + np.arange(1, h + 1)
        growth = (own + scale_growth[:, None]).clip(0, 1)
        later = sizes[ahead.clip(max=h) - 1] * (ahead / max(h, lag)).clip(min=1) ** growth
        return np.asarray((later / sizes).clip(1, ahead))

    @cached_property
    def quantiles(self) -> Floats:
        """[500, h]: errors that are equally likely, in order."""
        lows, highs = zip(*map(self.offsets, _LEVELS), strict=True)
        return np.stack([*reversed(lows), *highs])

    def errors_at(self, normals: Floats) -> Floats:
        """The errors that are as rare as these normal variates [..., h]."""
        ranks = np.searchsorted(_EDGES, normals)
        return np.asarray(self.quantiles[ranks, np.arange(normals.shape[-1])])

    def offsets(self, level: float) -> tuple[Floats, Floats]:
        """The lower and upper bound [h] of the errors. Where they are too few for the level, the
        bounds are at least a normal's."""
        counts, share, steps = self.counts, level / 100, np.arange(len(self.counts))
        needed = share * (counts + 1)  # of the errors must lie within the bounds
        ranked = counts * (1 + self.symmetric)
        outside = (ranked * (1 - needed / counts.clip(min=1)).clip(min=0) / 2).astype(int)
        low = self._sorted[outside, steps]
        high = self._sorted[(ranked.astype(int) - 1 - outside).clip(min=0), steps]
        normal = NormalDist().inv_cdf(0.5 + share / 2) * self._rms
        least = np.where(needed > counts, normal, -np.inf)
        return -self._smoothed(np.fmax(-low, least)), self._smoothed(np.fmax(high, least))

    @cached_property
    def correlations(self) -> Floats:
        """[h - 1]: the correlation of each step's errors with the previous, or a random walk's."""
        damped = np.arcsinh(self.errors / self._rms.clip(min=1e-300))  # or outliers would dominate
        pairs = ~np.isnan(damped[:, 1:] + damped[:, :-1])
        now, before = (np.where(pairs, part, 0) for part in (damped[:, 1:], damped[:, :-1]))
        counts = pairs.sum(axis=0)
        if not self.symmetric:
            now, before = (pairs * (x - x.sum(axis=0) / counts.clip(min=1)) for x in (now, before))
        sizes = np.sqrt((now**2).sum(axis=0) * (before**2).sum(axis=0))
        seen = ((now * before).sum(axis=0) / sizes.clip(min=1e-300)).clip(-1, 1)
        steps = np.arange(1, len(self.counts))
        return np.where(counts >= _MIN_PAIRS, seen, np.sqrt(steps / (steps + 1)))

    @cached_property
    def _sorted(self) -> Floats:
        """Each horizon's errors in order, then NaN."""
        parts = [self.errors, -self.errors][: 1 + self.symmetric]
        return np.sort(np.concatenate([*parts, np.full((1, len(self.counts)), np.nan)]), axis=0)

    @cached_property
    def _rms(self) -> Floats:
        """By horizon. Beyond the horizons that have errors, it grows as a random walk's."""
        seen = np.sqrt(np.nansum(self.errors**2, axis=0) / np.maximum(self.counts, 1))
        seen, steps = np.append(_STD_PER_MAE, seen), np.arange(1, len(seen) + 1)
        latest = np.maximum.accumulate(np.where(self.counts >= 5, steps, 0))
        return np.asarray(seen[latest] * np.sqrt(steps / np.maximum(latest, 1)))

    def _smoothed(self, widths: Floats) -> Floats:
        """A moving average, which at early steps looks no further ahead than back."""
        radius = min(int(_SMOOTH_BELOW / (self.counts.mean() + 1)), 1 + len(widths) // 8)
        steps = np.arange(len(widths))[:, None]
        near = steps + np.arange(-radius, radius + 1)
        near = np.where((near >= 0) & (near < len(widths)) & (near <= 2 * steps), near, steps)
        return np.asarray(widths[near].mean(axis=1))
