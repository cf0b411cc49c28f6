"""The year of a typical series, for those too young to have one of their own (a cold start)."""

from typing import Annotated, Self

import numpy as np
from msgspec import Meta, Struct

from tsengine.data.arrays import Floats, Ints
from tsengine.forecast.decomposition.cycles import Profile, Steps
from tsengine.forecast.preprocess.timeline import Timeline

_DATES = 12 * 31  # the phases of the alignment "date"
_MIN_PEERS = 2
_QUARTILES_PER_DEVIATION = 1.35  # a normal's interquartile range
_BY_DATE = Meta(min_length=_DATES, max_length=_DATES)

ByDate = Annotated[list[Annotated[float, Meta(ge=0, le=1e6)]], _BY_DATE]


class TypicalYear(Struct, frozen=True, forbid_unknown_fields=True):
    """The median of the series' yearly factors at each date, and how far the series differ."""

    factors: ByDate
    deviations: ByDate
    length: Steps  # of a year
    first_origin: int  # before it, no series had a year either

    @classmethod
    def of(cls, factors: Floats, lengths: Ints, timeline: Timeline, year: int) -> Self | None:
        """From the rows' yearly `factors` [R, before], if enough of them span a year."""
        if (peers := lengths >= year).sum() < _MIN_PEERS:
            return None
        last_year = np.s_[peers, timeline.before - year : timeline.before]
        rows = zip(timeline.phases("date", year)[last_year], factors[last_year], strict=True)
        by_date = [np.interp(np.arange(_DATES), *row, period=_DATES) for row in rows]
        low, median, high = np.quantile(by_date, [0.25, 0.5, 0.75], axis=0)
        deviations = (high - low) / _QUARTILES_PER_DEVIATION
        first = int((timeline.origins - lengths)[peers].min()) + year
        return cls(median.tolist(), deviations.tolist(), year, first)

    def profile(self, lengths: Ints, timeline: Timeline) -> Profile:
        """It leaves alone the rows that have a year of their own."""
        young = ((lengths < self.length) & (timeline.origins >= self.first_origin))[:, None]
        dates = timeline.phases("date", self.length)
        deviations = np.take(self.deviations, dates[:, timeline.before :])
        return Profile(np.where(young, np.take(self.factors, dates), 1), young * deviations**2)
