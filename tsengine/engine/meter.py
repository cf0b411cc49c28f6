"""Shows how far a long run has come."""

import sys
import time
from datetime import timedelta

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LOG_LINES = 15.0


class StatusLine:
    """A terminal gets one line, and a log one now and then. A short run prints nothing."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS
        self._rewrites = sys.stderr is not None and sys.stderr.isatty()
        self._width = 0

    def show(self, line: str, *, provisional: bool = False) -> None:
        """A provisional line does not hold back the next."""
        if (now := time.monotonic()) < self._due:
            return
        if self._rewrites:
            self._rewrite(line)
        else:
            print(line, file=sys.stderr, flush=True)
        if not provisional:
            self._due = now + (0.2 if self._rewrites else _SECONDS_BETWEEN_LOG_LINES)

    def close(self) -> None:
        if self._width:
            self._rewrite("")

    def _rewrite(self, line: str) -> None:
        print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
        self._width = len(line)


class Meter(StatusLine):
    """Call it with the share that is done."""

    def __init__(self, label: str) -> None:
        super().__init__()
        self._label, self._started = label, time.monotonic()

    def __call__(self, share: float) -> None:
        if share > 0:
            seconds = min((time.monotonic() - self._started) * (1 / share - 1), 1e9)
            self.show(f"{self._label}: {share:.0%}, {timedelta(seconds=round(seconds))} left")
