"""Atomic file writes."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yields an empty file to write, which replaces `path` if the block succeeds.

    After a crash, `path` holds either the old file or the complete new one.
    """
    target = Path(path).resolve()  # follows a symlink, as an ordinary write does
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
