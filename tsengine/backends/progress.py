"""How a long op says how far it has come. A torch op's schema has no place for a callback."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[float], object]
_listener: ContextVar[Listener | None] = ContextVar("tsengine progress", default=None)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def report(share: float) -> None:
    """Call it on the thread that called the op, with the share of the work that is done."""
    if (listener := _listener.get()) is not None:
        listener(share)


def part_of(listener: Listener, before: float, size: float, whole: float) -> Listener:
    """For `size` units of work that come after `before` others, of `whole` in all."""
    return lambda share: listener((before + share * size) / whole)
