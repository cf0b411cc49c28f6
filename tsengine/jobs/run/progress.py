"""The progress of a job, by stage."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import timedelta


@dataclass(frozen=True)
class Progress:
    """What a `progress=` function of `rollout` is called with, as each stage advances.

    >>> print(Progress("Forecasting", "series", done=250, total=1000, per_second=10))
    Forecasting: 250 of 1,000 series, 10 series/s, 0:01:15 left
    """

    stage: str  # such as "Partitioning", "Indexing", "Fitting" or "Forecasting"
    unit: str  # "series", "rows", "files", "shards" or "%"
    done: int
    total: int
    per_second: float  # in this run: work that an earlier one finished does not count

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.per_second if self.per_second else None

    def __str__(self) -> str:
        counts = self.unit != "%"
        amount = f"{self.done:,} of {self.total:,} {self.unit}" if counts else f"{self.done}%"
        if self.seconds_left is None:
            return f"{self.stage}: {amount}"
        rate = f", {self.per_second:,.{self.per_second < 10:d}f} {self.unit}/s" if counts else ""
        return f"{self.stage}: {amount}{rate}, {timedelta(seconds=round(self.seconds_left))} left"


ProgressHandler = Callable[[Progress], object]


class StageProgress:
    """Call it with the amount of work that has just been finished."""

    def __init__(self, handler: ProgressHandler, start: Progress) -> None:
        self._handler, self._start = handler, start
        self._done, self._started = 0, time.perf_counter()
        handler(start)

    def __call__(self, amount: int) -> None:
        self._done += amount
        rate = self._done / (time.perf_counter() - self._started)
        self._handler(replace(self._start, done=self._start.done + self._done, per_second=rate))

    def set_fraction(self, fraction: float) -> None:
        self(int(fraction * self._start.total) - self._done)
