"""Progress of long work: a Rich bar in a terminal, and an occasional line in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress

ProgressCallback = Callable[[float], object]  # called with the fraction that is done

_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LOG_LINES = 15.0
# A torch op's schema has no place for a callback, so kernels find it here.
_callback: ContextVar[ProgressCallback | None] = ContextVar("tsengine progress", default=None)


class ProgressDisplay(ExitStack):
    """Writes to standard error until it is closed. A short run prints nothing."""

    def __init__(self) -> None:
        super().__init__()
        self._due = time.monotonic() + _QUIET_SECONDS

    def show(self, text: str, fraction: float, *, provisional: bool = False) -> None:
        """In a log, a provisional line does not hold back the next one."""
        if (now := time.monotonic()) < self._due or sys.stderr is None:
            return
        if bar := self._bar:
            bar.update(bar.task_ids[0], description=text, completed=fraction)
        else:
            print(text, file=sys.stderr, flush=True)
            if not provisional:
                self._due = now + _SECONDS_BETWEEN_LOG_LINES

    @cached_property
    def _bar(self) -> "Progress | None":
        if not sys.stderr.isatty():
            return None
        from rich.console import Console
        from rich.progress import BarColumn, Progress

        if not (console := Console(stderr=True)).is_interactive:  # as with TERM=dumb
            return None
        columns = BarColumn(20), "{task.description}"
        bar = Progress(*columns, console=console, transient=True, redirect_stdout=False)
        bar.add_task("", total=1)
        self.enter_context(bar)
        console.show_cursor()  # or a killed process would leave it hidden
        return bar


@contextmanager
def track(label: str, progress: bool | ProgressCallback) -> Iterator[ProgressCallback]:
    """The callback for a `progress=` argument: the caller's own, the display's, or a silent one."""
    if callable(progress) or not progress:
        yield progress if callable(progress) else silent
        return
    started = time.monotonic()

    def show(fraction: float) -> None:
        if fraction > 0:
            seconds = min((time.monotonic() - started) * (1 / fraction - 1), 1e9)
            left = timedelta(seconds=round(seconds))
            display.show(f"{label}: {fraction:.0%}, {left} left", fraction)

    with ProgressDisplay() as display:
        yield show


def silent(fraction: float) -> None:
    """Ignores progress."""


def subtask(
    callback: ProgressCallback, start: float, size: float, total: float
) -> ProgressCallback:
    """The callback for `size` units of work that come after `start` others, of `total` in all."""
    return lambda fraction: callback((start + fraction * size) / total)


@contextmanager
def reporting_to(callback: ProgressCallback | None) -> Iterator[None]:
    """In this block, `report` calls `callback`."""
    token = _callback.set(callback)
    try:
        yield
    finally:
        _callback.reset(token)


def report(fraction: float) -> None:
    """For a kernel, on the thread that called its op."""
    if (callback := _callback.get()) is not None:
        callback(fraction)
