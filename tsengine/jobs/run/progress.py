"""How far a job has come."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from tsengine.progress import ProgressDisplay


@dataclass(frozen=True)
class Progress:
    stage: str
    unit: str  # what the numbers count: series, rows, files, shards or per cent
    done: int
    total: int
    per_second: float  # in this run, so what an earlier one finished does not count

    @property
    def seconds_left(self) -> float | None:
        return (self.total - self.done) / self.per_second if self.per_second else None

    def __str__(self) -> str:
        line = f"{self.stage}: {self.done:,} of {self.total:,} {self.unit}"
        if self.seconds_left is None:
            return line
        left = timedelta(seconds=round(self.seconds_left))
        return f"{line}, {self.per_second:,.{self.per_second < 10:d}f} {self.unit}/s, {left} left"


ProgressHandler = Callable[[Progress], object]


class StageProgress:
    """Call it with the amount of work that has just been finished."""

    def __init__(
        self, listener: ProgressHandler, name: str, unit: str, total: int, done: int = 0
    ) -> None:
        self._listener, self._name, self._unit, self._total = listener, name, unit, total
        self._before, self._since, self._started = done, 0, time.perf_counter()
        listener(Progress(name, unit, done, total, 0.0))

    def __call__(self, amount: int) -> None:
        self._since += amount
        rate = self._since / (time.perf_counter() - self._started)
        done = self._before + self._since
        self._listener(Progress(self._name, self._unit, done, self._total, rate))

    def set_fraction(self, share: float) -> None:
        self(int(share * self._total) - self._since)


class Display(ProgressDisplay):
    def __call__(self, progress: Progress) -> None:
        self.show(str(progress), progress.done / max(1, progress.total))
