"""What a model file holds, with the file's name in any error."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from tsengine.engine import files
from tsengine.errors import InputError


def kind_of(path: files.FilePath) -> files.Kind:
    with naming(path):
        return files.kind_of(path)


@contextmanager
def naming(path: files.FilePath) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InputError(f"cannot load {os.fspath(path)}: {error}") from error
