"""Writing a file so that it is whole or not there."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields an empty file to write, which takes the place of `path` when the block ends well.

    Whenever the process or the machine stops, there is the old file or the whole new one.
    """
    target = Path(path).resolve()  # through a link, as an ordinary write goes
    staged = target.with_name(f".tsengine-{secrets.token_hex(8)}.partial")
    try:
        with staged.open("xb") as file:
            if target.exists():
                staged.chmod(target.stat().st_mode | 0o200)
            yield staged
            os.fsync(file.fileno())
        staged.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from error
    finally:
        if staged.exists():
            staged.unlink()
