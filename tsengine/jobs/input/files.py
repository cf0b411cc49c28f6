"""Finds input files by path, folder, glob or URI, and detects changes to them."""

import errno
import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import PurePosixPath
from typing import Any, Self
from urllib.parse import unquote

import pyarrow as pa
from pyarrow import fs

from tsengine.data.io.files import COMPRESSED
from tsengine.errors import InputError
from tsengine.jobs.location import FilePath, Location, fsspec_of

_PARQUET = (".parquet", ".parq", ".pq")
_HASHED_TAIL = 1 << 16  # bytes: a Parquet footer, or a CSV file's newest rows
_WILDCARD = re.compile(r"[*?[]")
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class File:
    filesystem: fs.FileSystem
    path: str
    size: int
    modified: int | None
    keys: dict[str, str | None] = field(default_factory=dict)  # Hive partitions, such as store=7
    original: str | None = None  # the input file of which it is a copy

    @classmethod
    def at(cls, location: Location, original: "File | None" = None) -> Self:
        if not (info := location.info()).is_file:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(location))
        name = original.name if original else None
        return cls(location.filesystem, location.path, info.size, info.mtime_ns, original=name)

    @property
    def name(self) -> str:
        """For a message about its contents."""
        return self.original or self.path

    @property
    def location(self) -> Location:
        return Location(self.filesystem, self.path)

    @contextmanager
    def opened(self, *, as_text: bool = False) -> Iterator[Any]:
        """Errors in the block name the file. It is also an error if the file has changed."""
        try:
            with self.location.open() as file:
                codec = COMPRESSED.get(PurePosixPath(self.path).suffix.lower()) if as_text else None
                yield pa.CompressedInputStream(file, codec) if codec else file
        except (pa.ArrowException, OSError, UnicodeError, InputError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            self._check_unchanged()
            cause, remote = str(error).strip(), ", or out of reach" * (not self.location.is_local)
            cause = cause if isinstance(error, InputError) else f"it is damaged{remote} ({cause})"
            raise InputError(f"{self.path}: {cause}") from error
        self._check_unchanged()

    def is_parquet(self) -> bool:
        if self.path.lower().endswith(_PARQUET):
            return True
        with self.opened() as stream:
            start = stream.read(64)
        return bool(start.startswith(b"PAR1") and b"\0" in start)

    def is_workbook(self) -> bool:
        """Or an old xls file, which `read` refuses by name."""
        with self.opened() as stream:
            return bool(stream.read(4) in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))

    def fingerprint(self) -> str:
        with self.opened() as stream:
            stream.seek(max(0, self.size - _HASHED_TAIL))
            tail = hashlib.sha256(stream.read()).hexdigest()[:16]
        return f"{self.size} bytes, modified {self.modified}, tail {tail}"

    def _check_unchanged(self) -> None:
        now = self.filesystem.get_file_info(self.path)
        # An object store gives milliseconds in a listing, and whole seconds for one object.
        precision = 1 if self.location.is_local else 10**9
        if now.size != self.size or abs((now.mtime_ns or 0) - (self.modified or 0)) >= precision:
            raise InputError(f"{self.path} changed while the job was reading it")


def find_files(
    source: FilePath | Sequence[FilePath], filesystem: Any, exclude: Sequence[Location]
) -> list[File]:
    """The files of each source in turn, sorted by path, except those in the `exclude` folders."""
    found: dict[str, File] = {}
    for one in [source] if isinstance(source, str | os.PathLike) else source:
        listed = _list_files(os.fspath(one), filesystem)
        files = [file for file in listed if not any(file.location in own for own in exclude)]
        if not files:
            raise FileNotFoundError(f"the input {os.fspath(one)} matches no file")
        found |= {file.path: file for file in sorted(files, key=lambda file: file.path)}
    if not found:
        raise InputError("the input is an empty list: name a file, a folder or a glob")
    return list(found.values())


def _list_files(source: str, filesystem: Any) -> Iterator[File]:
    location = Location.of(source, filesystem)
    filesystem, parts = location.filesystem, location.path.split("/")

    def exists(end: int) -> bool:  # then it is a name, even if it holds a bracket
        return bool(filesystem.get_file_info("/".join(parts[:end])).type != fs.FileType.NotFound)

    wild = (end for end, part in enumerate(parts, 1) if _WILDCARD.search(part) and not exists(end))
    cut = next(wild, len(parts) + 1) - 1
    base, pattern = "/".join(parts[:cut]), parts[cut:]
    if not filesystem.get_file_info(base).is_file:
        base = _as_listed(filesystem, base or "/" * (cut > 0))
    for info in _glob(filesystem, filesystem.get_file_info(base), pattern):
        folders = info.path.split("/")[:-1]
        first = min(len(folders), len(base.split("/")) if base else 0)
        while first and "=" in folders[first - 1]:  # a shell may have expanded the partitions
            first -= 1
        pairs = (unquote(name).split("=", 1) for name in folders[first:] if "=" in name)
        keys = {name: None if value == _HIVE_NULL else value for name, value in pairs}
        yield File(filesystem, info.path, info.size, info.mtime_ns, keys)


def _as_listed(filesystem: fs.FileSystem, folder: str) -> str:
    """A folder's path as the paths of its files begin. fsspec makes them absolute."""
    if wrapped := fsspec_of(filesystem):
        return str(wrapped._strip_protocol(folder))
    return folder or "." * (filesystem.type_name == "local")


def _glob(filesystem: fs.FileSystem, top: fs.FileInfo, pattern: list[str]) -> Iterator[Any]:
    """The files that match under `top`. A folder that matches stands for all that it holds.

    fsspec's glob will not do: it takes the folder `data[1]` for a pattern, and lists hidden files.
    """
    if top.is_file and not pattern:
        yield top
    elif top.type == fs.FileType.Directory:
        pattern = pattern or ["**"]
        deep = len(pattern) > 1 or "**" in pattern
        for info in filesystem.get_file_info(fs.FileSelector(top.path, recursive=deep)):
            names = info.path.removeprefix(top.path).strip("/").split("/")
            if _matches(names, pattern) and (info.is_file or pattern[-1] != "**"):
                yield from _glob(filesystem, info, [])


def _matches(names: list[str], pattern: list[str]) -> bool:
    """A wildcard skips names that start with a dot or an underscore, as Arrow does."""
    if not names or not pattern:
        return not names and pattern in ([], ["**"])
    hidden = names[0].startswith((".", "_"))
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or (not hidden and _matches(names[1:], pattern))
    visible = not hidden or pattern[0][0] == names[0][0]
    return visible and fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
