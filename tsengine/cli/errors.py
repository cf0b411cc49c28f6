"""The library's errors and warnings as messages of the command line."""

import os
import sys
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

from tsengine.cli.output.terminal import print_message
from tsengine.errors import InputError, as_flags

_INTERRUPTED, _PIPE_CLOSED = 130, 141  # as a shell reports SIGINT and SIGPIPE
_OPTIONAL_PACKAGES = ("matplotlib", "openpyxl", "triton")


def fail(message: str) -> NoReturn:
    print_message("Error", message, "bold red")
    raise typer.Exit(1) from None


@contextmanager
def report_errors(options: Collection[str]) -> Iterator[None]:
    """Ends the program with one message on bad input. Any other error is a bug, and is raised."""

    def warn(message: Warning | str, *_: object, **__: object) -> None:
        print_message("Warning", str(message), "bold yellow")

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
        fail(f"{place}{error.strerror or error}")
    except (InputError, MemoryError) as error:
        fail(str(error) or "out of memory")
    except UnicodeEncodeError as error:  # from stray bytes in an argument, or a narrow locale
        fail(f"{error.object[:200]!r} cannot be encoded as {error.encoding}")
    except ModuleNotFoundError as error:
        if (package := str(error.name).partition(".")[0]) not in _OPTIONAL_PACKAGES:
            raise
        fail(f"this needs {package}: pip install {package}")
