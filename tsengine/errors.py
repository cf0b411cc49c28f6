"""Bad input: its error type, checks of simple arguments, and how messages name options."""

import shlex
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral

flag_names: ContextVar[Collection[str]] = ContextVar("tsengine flags", default=())


class InputError(ValueError):
    """A table, file, tensor or option cannot be used. Any other ValueError is a bug."""


def option(name: str, value: object = None) -> str:
    """An option as the caller would type it: `gaps="zero"` in Python, `--gaps zero` in a shell."""
    if name not in flag_names.get():
        shown = f'"{value}"' if isinstance(value, str) else value
        return f"{name}={'' if value is None else shown}"
    flag = "--" + "no-" * (value is False) + name.replace("_", "-")
    if value is None or isinstance(value, bool):
        return flag
    return f'{flag} ""' if value == "" else f"{flag} {shlex.quote(str(value))}"


@contextmanager
def as_flags(names: Collection[str]) -> Iterator[None]:
    """In this block, `option` spells these names as command-line flags."""
    token = flag_names.set(names)
    try:
        yield
    finally:
        flag_names.reset(token)


@contextmanager
def prefixed(prefix: object, kind: type[InputError] = InputError) -> Iterator[None]:
    """Raises an InputError of this block as a `kind` that says where it arose, such as a file."""
    try:
        yield
    except InputError as error:
        raise kind(f"{prefix}: {error}") from error.__cause__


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
