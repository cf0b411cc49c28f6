"""A backtest's cutoffs, and which of them share a fitted model."""

import warnings
from dataclasses import dataclass, field

import numpy as np

from tsengine.data import Panel
from tsengine.data.arrays import Ints
from tsengine.errors import InputError, option
from tsengine.forecast.leakage import last_seen
from tsengine.forecast.preprocess.context_builder import History
from tsengine.forecast.request import ForecastRequest
from tsengine.forecast.training_span import BEFORE_ALL
from tsengine.memory import require_memory

_MAX_COHORTS = 3


@dataclass(frozen=True)
class Cutoffs:
    """`count` origins `step` apart in each series. The last lies h steps before the series' end."""

    h: int
    count: int
    step: int
    earliest: int  # the position after the training of a model that is used as it is

    @classmethod
    def of(cls, request: ForecastRequest, h: int, earliest: int) -> "Cutoffs":
        return cls(h, request.n_windows or 1, request.step_size or h, earliest)

    @property
    def first(self) -> int:
        """How many steps before a series' end its first origin lies."""
        return self.h + (self.count - 1) * self.step

    def rows(self, panel: Panel) -> tuple[Ints, Ints]:
        """The series and origin of each forecast. It skips those with no value before them, and
        those before `earliest`."""
        require_memory("the backtest", 64 * len(panel) * self.count)
        origins = panel.ends[:, None] - self.first + self.step * np.arange(self.count)
        series = np.broadcast_to(np.arange(len(panel))[:, None], origins.shape)
        usable = (History(panel).lengths(series, origins) > 0) & (origins >= self.earliest)
        return series[usable], origins[usable]

    def unseen_count(self, panel: Panel) -> int:
        """How many origins of the series that end last are not before `earliest`."""
        room = int(panel.ends.max()) - self.h - self.earliest
        return max(0, min(self.count, room // self.step + 1))

    def checked_rows(self, panel: Panel) -> tuple[Ints, Ints]:
        """`rows`, for a panel that must leave something to fit on."""
        if self.first >= (longest := int(panel.lengths.max(initial=0))):
            raise InputError(
                f"the first cutoff would lie {self.first:,} steps before the end, and the longest "
                f"series has {longest:,}: lower {option('n_windows')}, {option('step_size')} or "
                f"{option('h')}"
            )
        if (unseen := self.unseen_count(panel)) < self.count:
            seen = f"the network was trained on values up to {last_seen(panel.grid, self.earliest)}"
            if not unseen:
                raise InputError(
                    f"{seen}, later than every cutoff: add newer history, or lower {option('h')}"
                )
            warnings.warn(
                f"{seen}, so only {unseen} of {self.count} cutoffs are scored", stacklevel=4
            )
        series, origins = self.rows(panel)
        if not len(series):
            raise InputError(f"no series has a value before its last cutoff: lower {option('h')}")
        return series, origins


@dataclass(frozen=True)
class Cohort:
    """The series that share a model, which has seen nothing from the position `time` on."""

    time: int = BEFORE_ALL
    ends: list[int] = field(default_factory=list)  # where these series end

    def training_data(self, panel: Panel, held_out: int) -> Panel:
        """Each series before `time`, and without its last `held_out` steps."""
        return panel.until(np.minimum(panel.ends - held_out, self.time))


def find_cohorts(ends: Ints, origins: Ints) -> list[Cohort]:
    """Groups forecasts from these `origins`, of series with these `ends`, in order of time.

    Series that end earlier have earlier cutoffs, and their model must not see what the others did
    later. Series that end together are in one cohort.
    """
    distinct, group = np.unique(ends, return_inverse=True)
    earliest = np.full(len(distinct), origins.max())
    np.minimum.at(earliest, group, origins)
    cohort = np.searchsorted(_fit_times(earliest[group]), earliest, side="right")
    return [
        Cohort(int(earliest[cohort == number].min()), distinct[cohort == number].tolist())
        for number in np.unique(cohort)
    ]


def assign_cohorts(cohorts: list[Cohort], ends: Ints, first_origins: Ints) -> Ints:
    """For cohorts found on a sample: each series' own, or else the latest that cannot leak."""
    chosen = np.searchsorted([cohort.time for cohort in cohorts], first_origins, side="right") - 1
    for number, cohort in enumerate(cohorts):
        chosen[np.isin(ends, cohort.ends) & (cohort.time <= first_origins)] = number
    return chosen


def _fit_times(cutoffs: Ints) -> Ints:
    """The earliest cutoff, and then greedily the fit times that minimise model staleness."""
    times, counts = np.unique(cutoffs, return_counts=True)
    rows_before, fits = np.append(0, counts.cumsum()), times[:1]
    for _ in range(min(_MAX_COHORTS, len(times)) - 1):
        following = np.searchsorted(fits, times, side="right")
        next_fit = np.append(fits, times[-1] + 1)[following]
        rows = rows_before[np.searchsorted(times, next_fit)] - rows_before[:-1]
        gain = (times - fits[following - 1]) * rows
        fits = np.sort(np.append(fits, times[gain.argmax()]))
    return fits
