"""Shows how far a long run has come."""

import sys
import time
from datetime import timedelta

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LOG_LINES = 30.0


class Meter:
    """Call it with the share that is done. A terminal gets one line, and a log one now and then."""

    def __init__(self, label: str) -> None:
        self._label, self._started = label, time.monotonic()
        self._due = self._started + _QUIET_SECONDS
        self._rewrites = sys.stderr is not None and sys.stderr.isatty()
        self._width = 0

    def __call__(self, share: float) -> None:
        if (now := time.monotonic()) < self._due or share <= 0:
            return
        left = timedelta(seconds=round(min((now - self._started) * (1 / share - 1), 1e9)))
        line = f"{self._label}: {share:.0%}, {left} left"
        if self._rewrites:
            self._rewrite(line)
        else:
            print(line, file=sys.stderr, flush=True)
        self._due = now + (0.2 if self._rewrites else _SECONDS_BETWEEN_LOG_LINES)

    def close(self) -> None:
        if self._width:
            self._rewrite("")

    def _rewrite(self, line: str) -> None:
        print(line.ljust(self._width), end="\r", file=sys.stderr, flush=True)
        self._width = len(line)
