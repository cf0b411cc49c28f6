"""Weighted members, which forecast one kind of series."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from tsengine.data import Panel
from tsengine.data.arrays import Bools, Floats, Ints
from tsengine.forecast.intervals.conformal import Calibration
from tsengine.forecast.models import classical
from tsengine.forecast.models.members import Member, Neural, Periods
from tsengine.forecast.preprocess.context import Context
from tsengine.forecast.settings import Point

_MOST_RANGES = 3  # that a forecast may lie outside the range of its history


@dataclass(frozen=True, eq=False)
class Ensemble:
    members: list[Member]
    weights: list[float]
    sparse: bool  # it is for intermittent series
    point: Point
    calibration: Calibration
    labels: list[str] | None = None  # of the series that have networks of their own

    def places_of(self, panel: Panel) -> Ints:
        """Each series' place among the `labels`, or -1."""
        known, wanted = (pd.Index(ids, dtype=object) for ids in (self.labels or [], panel.labels))
        return np.asarray(known.get_indexer(wanted), np.int64)

    def forecast(
        self, context: Context, periods: Periods, owners: Ints | None
    ) -> tuple[Floats, Bools]:
        """[R, h], and the rows in which a member diverged."""
        total, diverged = np.zeros((len(context), periods.h)), np.zeros(len(context), bool)
        for member, weight in zip(self.members, self.weights, strict=True):
            forecasts, replaced = guarded(member, context, periods, owners)
            total += weight * forecasts
            diverged |= replaced
        return total, diverged

    def __str__(self) -> str:
        shares = dict.fromkeys((member.name for member in self.members), 0.0)
        for member, weight in zip(self.members, self.weights, strict=True):
            shares[member.name] += weight
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
        return f"{self.point}s{' of intermittent series' * self.sparse}: {listed}"


def baseline(context: Context, periods: Periods) -> Floats:
    return classical.seasonal_naive(context, periods.h, periods.lag)


def guarded(
    member: Member, context: Context, periods: Periods, owners: Ints | None
) -> tuple[Floats, Bools]:
    """A member's forecasts, with the baseline in the rows where they run away; and those rows.

    A network that the user trained may go wherever is finite.
    """
    forecasts = member.forecast(context, periods, owners)
    if isinstance(member, Neural) and member.design.unit == "none":
        sound = np.asarray(np.isfinite(forecasts).all(axis=1))
    else:
        room = _MOST_RANGES * (context.highest - context.lowest) * (1 + periods.h / context.lengths)
        sound = forecasts.min(axis=1) >= context.lowest - room
        sound &= forecasts.max(axis=1) <= context.highest + room
    forecasts[~sound] = baseline(context.take(~sound), periods)
    return forecasts, ~sound
