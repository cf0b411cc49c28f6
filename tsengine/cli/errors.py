"""The library's errors and warnings as messages of the command line."""

import os
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager

import typer

from tsengine.cli.output.terminal import say
from tsengine.errors import InputError, as_flags

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_OPTIONAL = ("matplotlib", "openpyxl", "triton")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@contextmanager
def reported(options: Collection[str]) -> Iterator[None]:
    """Ends the program with one message on bad input. Any other error is a bug, and is raised."""

    def fail(message: str) -> typer.Exit:
        say("Error", message, "bold red")
        return typer.Exit(1)

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        say("Warning", str(message), "bold yellow")

    try:
        with warnings.catch_warnings(), as_flags(options):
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
    except (InputError, MemoryError) as error:
        raise fail(str(error) or "out of memory") from None
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _OPTIONAL:
            raise
        raise fail(f"this needs {package}: pip install {package}") from None
