"""A path on any file system that pyarrow or fsspec has, and atomic writes to it."""

import os
import re
import secrets
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import quote

import pyarrow as pa
from pyarrow import fs

from tsengine.atomic import replacing
from tsengine.errors import InputError

FilePath = str | os.PathLike[str]

# A question mark is a wildcard, unless it starts the options of a URI.
_ESCAPED = re.compile(r"[][# ]|\?(?!\w+=[^/]*$)")
_UPLOAD_BYTES = 1 << 23


@dataclass(frozen=True)
class Location:
    filesystem: fs.FileSystem = field(compare=False)
    path: str
    scheme: str = ""  # such as "s3://". The rest of a URI may hold keys, and is never shown.
    #: It may raise to stop a write, here or further down, just before the file would appear.
    guard: "Callable[[Location], None] | None" = field(default=None, compare=False)

    @classmethod
    def of(cls, source: FilePath, filesystem: Any = None) -> Self:
        """A path on `filesystem` if that is given; or else a URI, or a local path."""
        source = os.fspath(source)
        if filesystem is not None:
            return cls(_as_arrow(filesystem), source.rstrip("/"))
        if re.match(r"[a-z][a-z\d+]+:/[^/]", source):  # as `Path` leaves a URI
            raise InputError(f"{source} is no URI: write it with ://, in a str and not a Path")
        if "://" not in source:
            return cls(fs.LocalFileSystem(), os.path.realpath(os.path.expanduser(source)))
        filesystem, path = _open_uri(source)
        scheme = "" if filesystem.type_name == "local" else source.partition("://")[0] + "://"
        return cls(filesystem, path.rstrip("/"), scheme)

    def __str__(self) -> str:
        return self.scheme + (self.path.lstrip("/") if self.scheme == "memory://" else self.path)

    def __truediv__(self, name: str) -> Self:
        return replace(self, path=f"{self.path}/{name}") if name else self

    def __contains__(self, other: "Location") -> bool:
        """By its path alone, as two objects may stand for one file system."""
        return PurePosixPath("/", other.path).is_relative_to(PurePosixPath("/", self.path))

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    def with_name(self, name: str) -> Self:
        return replace(self, path=self.path.removesuffix(self.name) + name)

    @property
    def is_local(self) -> bool:
        return bool(self.filesystem.type_name == "local")

    @property
    def is_object_store(self) -> bool:
        """There an upload appears only once it is complete."""
        return self.filesystem.type_name in ("s3", "gcs")

    def info(self) -> fs.FileInfo:
        return self._uncached().get_file_info(self.path)

    def exists(self) -> bool:
        return bool(self.info().type != fs.FileType.NotFound)

    def names(self) -> list[str]:
        """What the folder holds. Nothing, if there is no such folder."""
        if self.info().type != fs.FileType.Directory:
            return []
        return [one.base_name for one in self.filesystem.get_file_info(fs.FileSelector(self.path))]

    def make_folder(self) -> None:
        if not self.exists():
            self.filesystem.create_dir(self.path)

    def remove(self) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.path)

    def remove_if_empty(self) -> None:
        with suppress(OSError):
            if self.is_local:
                os.rmdir(self.path)
            elif not self.names():
                self.filesystem.delete_dir(self.path)

    def open(self) -> pa.NativeFile:
        """For reading."""
        wrapped = fsspec_of(self.filesystem)
        if wrapped and wrapped.protocol == "memory":  # whose readers would share one position
            return pa.BufferReader(wrapped.cat_file(self.path))
        return self.filesystem.open_input_file(self.path)

    def read_bytes(self) -> bytes:
        with self.open() as file:
            return bytes(file.read())

    def write_bytes(self, contents: bytes) -> None:
        with self.writing() as path:
            path.write_bytes(contents)

    @contextmanager
    def reading(self) -> Iterator[Path]:
        """Yields the file, or a local copy of the same name."""
        if self.is_local:
            yield Path(self.path)
            return
        with tempfile.TemporaryDirectory(prefix="tsengine-") as folder:
            (copy := Path(folder, self.name)).write_bytes(self.read_bytes())
            yield copy

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a local file to write, which appears here, whole, if the block succeeds."""
        with replacing(self.path) if self.is_local else self._uploading() as staged:
            yield staged
            if self.guard:
                self.guard(self)

    @contextmanager
    def _uploading(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(prefix="tsengine-") as folder:
            yield (staged := Path(folder, "upload"))
            self._upload(staged)

    def _upload(self, source: Path) -> None:
        target = self
        if not self.is_object_store:
            target = self.with_name(f".tsengine-{secrets.token_hex(8)}.partial")
        try:
            with source.open("rb") as file, self.filesystem.open_output_stream(target.path) as out:
                shutil.copyfileobj(file, out, _UPLOAD_BYTES)
            if target is not self:
                self.filesystem.move(target.path, self.path)
        except BaseException:
            with suppress(OSError):
                target.remove()  # closing the stream has kept what came so far
            raise

    def _uncached(self) -> fs.FileSystem:
        """fsspec keeps listings, in which another process' files would be missing."""
        if wrapped := fsspec_of(self.filesystem):
            wrapped.invalidate_cache()
        return self.filesystem


def fsspec_of(filesystem: fs.FileSystem) -> Any:
    """The fsspec file system that Arrow's wraps, or None."""
    return getattr(getattr(filesystem, "handler", None), "fs", None)


def _as_arrow(filesystem: Any) -> fs.FileSystem:
    if isinstance(filesystem, fs.FileSystem):
        return filesystem
    if not hasattr(filesystem, "protocol"):
        raise TypeError(
            f"expected a pyarrow or fsspec file system, not {type(filesystem).__name__}"
        )
    return fs.PyFileSystem(fs.FSSpecHandler(filesystem))


def _open_uri(uri: str) -> tuple[fs.FileSystem, str]:
    """With pyarrow, or with fsspec if only that knows the scheme."""
    scheme = uri.partition("://")[0]
    try:
        if scheme not in ("file", "s3", "gs", "gcs", "hdfs", "abfs", "abfss") and find_spec(
            "fsspec"
        ):
            from fsspec.core import url_to_fs

            filesystem, path = url_to_fs(uri.removeprefix("fsspec+"))
            return _as_arrow(filesystem), path
        filesystem, path = fs.FileSystem.from_uri(_ESCAPED.sub(lambda found: quote(found[0]), uri))
    except (pa.ArrowException, ValueError, ImportError) as error:
        cause = re.sub(r"://\S*@", "://", str(error))
        raise InputError(f"the {scheme}:// URI cannot be opened: {cause}") from None
    return filesystem, path
