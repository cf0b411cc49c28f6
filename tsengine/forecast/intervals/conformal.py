"""Intervals and sample paths, from the errors of forecasts that had not seen their targets."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from statistics import NormalDist

import numpy as np

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.intervals.error_scales import STRATA

_STEADY_COUNT = 400  # with fewer errors than this, a horizon borrows from its neighbours
_FEWEST_APART = 50
_FEWEST_PAIRS = 10  # to judge how one step's error follows another's
_LEVELS = np.arange(1, 500, 2) / 5  # whose ends split the errors into 500 equal shares
_SPREAD_OF_A_CHANGE = 1.25  # a normal's deviation, over its mean absolute value


@dataclass(frozen=True, eq=False)
class Calibration:
    """`errors` are [paths, h], in units of a row's scale times its series' factor.

    A series has a factor where it had enough errors of its own; the others share the pool.
    """

    errors: Floats  # actual less forecast; NaN where there was no actual
    symmetric: bool = True
    factors: dict[str, float] = field(default_factory=dict)
    strata: Ints | None = None  # [paths], if they are of several kinds

    @classmethod
    def none(cls, h: int) -> "Calibration":
        return cls(np.empty((0, h)))

    @cached_property
    def by_stratum(self) -> list["Calibration"]:
        """One that has too few errors takes all."""
        if self.strata is None:
            return [self] * STRATA
        parts = [self.errors[self.strata == number] for number in range(STRATA)]
        return [
            replace(self, errors=part, strata=None) if len(part) >= _FEWEST_APART else self
            for part in parts
        ]

    @cached_property
    def counts(self) -> Floats:
        return np.asarray((~np.isnan(self.errors)).sum(axis=0), float)

    @property
    def highest_level(self) -> float:
        """In per cent: n errors can vouch for n in n + 1."""
        return float(100 * (self.counts / (self.counts + 1)).min())

    def offsets(self, level: float) -> tuple[Floats, Floats]:
        """[h] twice: the interval's ends, from the forecast. A higher level's enclose a lower's."""
        low, high = self._ends(level)
        return low.clip(max=0), high.clip(min=0)

    def widening(self, scale: Floats, stale: Ints) -> Floats:
        """[R, h]: how much larger errors of this `scale` are when the last values are missing."""
        h, sizes = len(self.counts), (self._spreads * scale).clip(min=1e-150)
        growth = (np.log(sizes[:, -1:] / sizes[:, :1]) / np.log(h)).clip(0, 1) if h > 1 else 0.5
        ahead = stale[:, None] + np.arange(1, h + 1)
        later = np.take_along_axis(sizes, ahead.clip(max=h) - 1, axis=1)
        return np.asarray((later * (ahead / h).clip(min=1) ** growth / sizes).clip(1, ahead))

    @cached_property
    def quantiles(self) -> Floats:
        """[500, h]: errors that are equally likely, in order."""
        lows, highs = zip(*map(self._ends, _LEVELS), strict=True)
        return np.stack([*reversed(lows), *highs])

    def draw(self, normals: Floats) -> Floats:
        """Paths of errors from independent normals [..., h], by a Gaussian copula."""
        for step, link in enumerate(self._links, 1):
            normals[..., step] *= np.sqrt(1 - link**2)
            normals[..., step] += link * normals[..., step - 1]
        shares = np.arange(1, len(self.quantiles)) / len(self.quantiles)
        ranks = np.searchsorted([NormalDist().inv_cdf(share) for share in shares], normals)
        return np.asarray(self.quantiles[ranks, np.arange(normals.shape[-1])])

    def _ends(self, level: float) -> tuple[Floats, Floats]:
        """Where errors are too few for the level, they are at least those of a normal."""
        counts, share, steps = self.counts, level / 100, np.arange(len(self.counts))
        needed = share * (counts + 1)  # of the errors must lie within the ends
        ranked = counts * (1 + self.symmetric)
        outside = (ranked * (1 - needed / counts.clip(min=1)).clip(min=0) / 2).astype(int)
        low = self._ranked[outside, steps]
        high = self._ranked[(ranked.astype(int) - 1 - outside).clip(min=0), steps]
        normal = NormalDist().inv_cdf(0.5 + share / 2) * self._spreads
        least = np.where(needed > counts, normal, -np.inf)
        return -self._steadied(np.fmax(-low, least)), self._steadied(np.fmax(high, least))

    @cached_property
    def _links(self) -> Floats:
        """[h - 1]: the correlation of each step's errors with the last's, or a random walk's."""
        damped = np.arcsinh(self.errors / self._spreads.clip(min=1e-300))  # so that no few decide
        pairs = ~np.isnan(damped[:, 1:] + damped[:, :-1])
        now, before = (np.where(pairs, part, 0) for part in (damped[:, 1:], damped[:, :-1]))
        counts = pairs.sum(axis=0)
        if not self.symmetric:
            now, before = (
                pairs * (part - part.sum(axis=0) / counts.clip(min=1)) for part in (now, before)
            )
        sizes = np.sqrt((now**2).sum(axis=0) * (before**2).sum(axis=0))
        seen = ((now * before).sum(axis=0) / sizes.clip(min=1e-300)).clip(-1, 1)
        steps = np.arange(1, len(self.counts))
        return np.where(counts >= _FEWEST_PAIRS, seen, np.sqrt(steps / (steps + 1)))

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
