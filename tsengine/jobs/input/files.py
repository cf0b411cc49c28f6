"""Finds input files by path, folder, glob or URI, and detects changes to them."""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

import pyarrow as pa
from pyarrow import fs

from tsengine.errors import InputError

FilePath = str | os.PathLike[str]

_PARQUET = (".parquet", ".parq", ".pq")
_HASHED_TAIL = 1 << 16  # bytes: a Parquet footer, or a CSV file's newest rows
# A question mark is a wildcard, unless it starts the options of a URI.
_ESCAPED = re.compile(r"[][# ]|\?(?!\w+=[^/]*$)")
_WILDCARD = re.compile(r"[*?[]")


@dataclass(frozen=True)
class File:
    filesystem: fs.FileSystem
    path: str
    size: int
    modified: int | None
    keys: dict[str, str] = field(default_factory=dict)  # Hive partitions, such as store=7

    @classmethod
    def local(cls, path: Path) -> Self:
        status = path.stat()
        return cls(fs.LocalFileSystem(), str(path), status.st_size, status.st_mtime_ns)

    @contextmanager
    def opened(self, *, as_text: bool = False) -> Iterator[Any]:
        """Errors in the block name the file. It is also an error if the file has changed."""
        opener = self.filesystem.open_input_stream if as_text else self.filesystem.open_input_file
        try:
            with opener(self.path) as stream:
                yield stream
        except (pa.ArrowException, OSError, UnicodeError, InputError) as error:
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            self._check_unchanged()
            cause = str(error).strip()
            cause = cause if isinstance(error, InputError) else f"it is damaged ({cause})"
            raise InputError(f"{self.path}: {cause}") from error
        self._check_unchanged()

    def is_parquet(self) -> bool:
        if self.path.lower().endswith(_PARQUET):
            return True
        with self.opened() as stream:
            start = stream.read(64)
        return bool(start.startswith(b"PAR1") and b"\0" in start)

    def fingerprint(self) -> str:
        with self.opened() as stream:
            stream.seek(max(0, self.size - _HASHED_TAIL))
            tail = hashlib.sha256(stream.read()).hexdigest()[:16]
        return f"{self.size} bytes, modified {self.modified}, tail {tail}"

    def _check_unchanged(self) -> None:
        now = self.filesystem.get_file_info(self.path)
        if (now.size, now.mtime_ns) != (self.size, self.modified):
            raise InputError(f"{self.path} changed while the job was reading it")


def find_files(
    source: FilePath | Sequence[FilePath], filesystem: Any, exclude: Sequence[Path]
) -> list[File]:
    """The files of each source in turn, sorted by path, except those in the `exclude` folders."""
    found: dict[str, File] = {}
    for one in [source] if isinstance(source, str | os.PathLike) else source:
        listed = _list_files(os.fspath(one), filesystem)
        files = [file for file in listed if not any(map(Path(file.path).is_relative_to, exclude))]
        if not files:
            raise FileNotFoundError(f"the input {os.fspath(one)} matches no file")
        found |= {file.path: file for file in sorted(files, key=lambda file: file.path)}
    if not found:
        raise InputError("the input is an empty list: name a file, a folder or a glob")
    return list(found.values())


def _list_files(source: str, filesystem: Any) -> Iterator[File]:
    filesystem, path = _resolve(source, filesystem)
    parts = path.split("/")

    def exists(end: int) -> bool:  # then it is a name, even if it holds a bracket
        return bool(filesystem.get_file_info("/".join(parts[:end])).type != fs.FileType.NotFound)

    wild = (end for end, part in enumerate(parts, 1) if _WILDCARD.search(part) and not exists(end))
    cut = next(wild, len(parts) + 1) - 1
    base, pattern = "/".join(parts[:cut]), parts[cut:]
    for info in _glob(filesystem, filesystem.get_file_info(base), pattern):
        folders = info.path.split("/")[:-1]
        first = min(len(folders), cut)
        while first and "=" in folders[first - 1]:  # a shell may have expanded the partitions
            first -= 1
        pairs = (unquote(name).split("=", 1) for name in folders[first:] if "=" in name)
        yield File(filesystem, info.path, info.size, info.mtime_ns, dict(pairs))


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


def _resolve(source: str, filesystem: Any) -> tuple[fs.FileSystem, str]:
    if filesystem is not None:
        if not isinstance(filesystem, fs.FileSystem):
            filesystem = fs.PyFileSystem(fs.FSSpecHandler(filesystem))
        return filesystem, source.rstrip("/")
    if "://" in source:
        uri = _ESCAPED.sub(lambda found: quote(found[0]), source)
        try:
            filesystem, path = fs.FileSystem.from_uri(uri)
        except pa.ArrowException as error:
            raise InputError(f"the input {source} cannot be opened: {error}") from None
        return filesystem, path.rstrip("/")
    return fs.LocalFileSystem(), os.path.realpath(os.path.expanduser(source))


def _matches(names: list[str], pattern: list[str]) -> bool:
    """A wildcard skips names that start with a dot or an underscore, as Arrow does."""
    if not names or not pattern:
        return not names and pattern in ([], ["**"])
    hidden = names[0].startswith((".", "_"))
    if pattern[0] == "**":
        return _matches(names, pattern[1:]) or (not hidden and _matches(names[1:], pattern))
    visible = not hidden or pattern[0][0] == names[0][0]
    return visible and fnmatchcase(names[0], pattern[0]) and _matches(names[1:], pattern[1:])
