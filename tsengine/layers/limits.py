"""The documented size limits, and the checks of integer and choice arguments."""

from collections.abc import Collection
from numbers import Integral

from tsengine.errors import InputError

MAX_WINDOW = 8192
MAX_WIDTH = 4096
MAX_LAYERS = 64


def check_int(name: str, value: object, low: int, high: int | None = None) -> int:
    """`value` as a Python int, if it is an integer in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, (int, Integral)):  # the first is quicker
        raise TypeError(f"{name} must be an integer, got {value!r}")
    number = int(value)
    if number < low:
        raise InputError(f"{name} must be at least {low}, got {number}")
    if high is not None and number > high:
        raise InputError(f"{name} is limited to {high:,}, got {number:,}")
    return number


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}")
