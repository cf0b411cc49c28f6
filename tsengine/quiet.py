"""Hides another library's warnings from one thread, and changes nothing for the others."""

import re
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any


class _InThisThread:
    """Stands for a filter's regular expression, and matches only in the thread that made it."""

    def __init__(self, pattern: str) -> None:
        self.pattern, self.thread = pattern, threading.get_ident()

    def match(self, message: str) -> bool:
        return threading.get_ident() == self.thread and bool(re.match(self.pattern, message))


@contextmanager
def ignoring_warnings(pattern: str = "") -> Iterator[None]:
    """`warnings.catch_warnings` swaps the filters of all threads, and two that overlap never
    restore them. This adds one filter, and removes just that."""
    matcher = _InThisThread(pattern)
    filters: Any = warnings.filters
    filters.insert(0, entry := ("ignore", matcher, Warning, None, 0))
    try:
        yield
    finally:
        matcher.thread = -1  # another thread's `catch_warnings` may hold a copy of the list
        with suppress(ValueError):  # after `resetwarnings`
            filters.remove(entry)
