"""The library's errors and warnings as messages of the command line."""

import os
import re
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import typer

from tsengine.cli.terminal import say

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_OPTIONAL = ("matplotlib", "openpyxl", "triton")
# Quoted text comes from the user's table, and is matched only to be passed over.
_KEYWORD = re.compile(
    r"""(?<!\w)'[^']*'"""
    r"""|(?<![\w/"-])(?P<name>[a-z_]+)=(?P<value>"[^"]*"|-?\w+)?(?![\w/-]|\.\w)"""
)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def with_flags(message: str, options: Collection[str]) -> str:
    """`pass gaps="zero"` as `pass --gaps zero`, for the options that the command has."""

    def spelled(found: re.Match[str]) -> str:
        name, value = found["name"], found["value"]
        if name not in options:
            return found[0]
        if value in (None, "True", "False"):
            return flag(f"no_{name}" if value == "False" else name)
        return flag(name) + " " + re.sub(r'^"([\w/:+-]+)"$', r"\1", value)

    return _KEYWORD.sub(spelled, message)


@contextmanager
def reported(options: Collection[str]) -> Iterator[None]:
    """Ends the program with one message on bad input. Any other error is a bug, and is raised."""

    def fail(message: str) -> typer.Exit:
        say("Error", message, "bold red")
        return typer.Exit(1)

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        say("Warning", with_flags(str(message), options), "bold yellow")

    try:
        with warnings.catch_warnings():
            warnings.showwarning = warn
            yield
        sys.stdout.flush()
    except KeyboardInterrupt:
        raise typer.Exit(_INTERRUPTED) from None
    except BrokenPipeError:
        for stream in (sys.stdout, sys.stderr):  # Python flushes them once more at exit
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise typer.Exit(_PIPE_CLOSED) from None
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        raise fail(f"{place}{error.strerror or error}") from None
    except (ValueError, MemoryError) as error:
        raise fail(with_flags(str(error) or "out of memory", options)) from None
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _OPTIONAL:
            raise
        raise fail(f"this needs {package}: pip install {package}") from None
