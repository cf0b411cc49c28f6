"""A job's files. It works in `OUT.partial`, and has published once `OUT` has a manifest.

On a local disk the results are staged there too, and one rename publishes them. Any other file
system may have no rename, so they are written to `OUT`, and the manifest last.
"""

import errno
import fcntl
import functools
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tsengine.errors import InputError, option
from tsengine.jobs.location import Location
from tsengine.jobs.output.ownership import Ownership

# Arrow skips names that start with an underscore, and `OUT/*.parquet` skips folders.
MANIFEST, STATUS, MODELS = "_manifest.json", "_status", "_models"
VERSION = 2  # of the folder's format. It rises when an older job needs a migration to go on.

_LOCK = "_lock"
_ELSEWHERE = "choose another folder"
# The names of the files that a job writes. It deletes no others.
_TEMPORARY = r"\.tsengine-[0-9a-f]{16}\.partial"
_SCRATCH = (
    r"(future-)?(rows|uniform|named|cut)-\d{6,}\.parquet|(index|weights|future)\.parquet"
    r"|(copy-\d{6,}|regrouped)\.parquet"  # of version 1
    r"|(coarse|spill)-\d{6,}\.arrows|partitioning\.json"
)
_RESULTS = r"(part-\d{6,}|absent)\.parquet|pooled-\d+\.safetensors"
_SPILLED = r"duckdb_temp_[-\w]+(\.tmp|\.block)?"


class JobFolder:
    def __init__(self, out: Location) -> None:
        out = replace(out, path=os.path.realpath(out.path or "/")) if out.is_local else out
        if not out.name or (out.is_object_store and "/" not in out.path):
            raise InputError(f"{option('out')} is a root or a bucket: name a folder in it")
        self.out = out
        self.partial = out.with_name(f"{out.name}.partial")
        self._ownership = Ownership(self.partial / "_owner", None if out.is_local else out)
        guarded = functools.partial(replace, guard=self._ownership.check)
        self.staged = guarded(self.partial / "_staged" if out.is_local else out)
        self.absent = self.staged / MODELS / "absent.parquet"  # weights of series not in the input
        self.scratch = guarded(self.partial / "_scratch")
        self.database = self.scratch / "spill"  # DuckDB's temporary files
        self.partitioning = self.scratch / "partitioning.json"
        self.index = self.scratch / "index.parquet"
        self.weights = self.scratch / "weights.parquet"
        self.future = self.scratch / "future.parquet"

    def copy(self, kind: str, number: int) -> Location:
        return self.scratch / f"{kind}-{number:06}.parquet"

    def spill(self, kind: str, number: int) -> Location:
        return self.scratch / f"{kind}-{number:06}.arrows"

    def model(self, number: int) -> Location:
        return self.staged / MODELS / f"pooled-{number}.safetensors"

    def part(self, shard: int, kind: str = "") -> Location:
        return self.staged / kind / part_name(shard)

    @property
    def is_published(self) -> bool:
        return (self.out / MANIFEST).exists()

    @property
    def own_folders(self) -> list[Location]:
        """Those that hold files of a job."""
        return [self.partial, *[self.out] * self._holds_results]

    def manifest(self) -> dict[str, Any] | None:
        path = (self.out if self.is_published else self.partial) / MANIFEST
        return read_manifest(path) if path.exists() else None

    def record(self, manifest: dict[str, Any]) -> None:
        write_json(self.partial / MANIFEST, manifest)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out of a local folder, and removes `partial` once it has no use."""
        if self.is_published and not (self.partial / _LOCK).exists():
            self.partial.remove_if_empty()  # if a kill came just before this last step
            yield
            return
        self._check_no_other_files()
        self.partial.make_folder()
        with self._lock():
            try:
                yield
            finally:
                if self.is_published or not self._has_begun:
                    self._remove_partial()

    def discard(self) -> None:
        """Removes the files of a job, except its lock and what it has published."""
        self._ownership.file.remove()
        self._remove_temporaries()
        self._remove(self.scratch, _SCRATCH)
        if self.staged != self.out or not self.is_published:
            for folder in self._result_folders:
                self._remove(folder, _RESULTS)
                folder.remove_if_empty()
        (self.partial / MANIFEST).remove()

    def discard_if_no_shards(self) -> None:
        """A job that failed before its first shard must not block the corrected command."""
        if not any(name.startswith("part-") for name in self.staged.names()):
            self.discard()

    def prepare(self) -> None:
        """From here on, no earlier run's task can write."""
        for folder in (self.staged / STATUS, self.staged / MODELS, self.scratch):
            folder.make_folder()
        self._ownership.claim()
        self._remove_temporaries()

    def publish(self, manifest: dict[str, Any]) -> None:
        self._remove_temporaries()
        write_json(self.staged / MANIFEST, manifest)
        if self.staged == self.out:
            return
        for folder in self._result_folders:
            _fsync(folder.path)
        try:
            os.rename(self.staged.path, self.out.path)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            advice = "move them, and run the job again"
            raise FileExistsError(f"files have appeared in {self.out}: {advice}") from error
        _fsync(os.path.dirname(self.out.path))

    @property
    def _has_begun(self) -> bool:
        return (self.partial / MANIFEST).exists()

    @property
    def _holds_results(self) -> bool:
        return self.is_published or (self.staged == self.out and self._has_begun)

    @property
    def _result_folders(self) -> list[Location]:
        return [self.staged / STATUS, self.staged / MODELS, self.staged]

    @contextmanager
    def _lock(self) -> Iterator[None]:
        """The system frees it even if the process is killed. Elsewhere the file is only a mark."""
        if not self.out.is_local:
            (self.partial / _LOCK).write_bytes(b"")
            yield
            return
        path = Path(self.partial.path, _LOCK)
        with path.open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                held = False
            if not held:
                raise FileExistsError(f"another job is writing {self.out}: wait, or {_ELSEWHERE}")
            yield

    def _check_no_other_files(self) -> None:
        if not self._holds_results:
            if self.out.info().is_file or self.out.names():
                raise FileExistsError(f"{self.out} is neither empty nor a job's: {_ELSEWHERE}")
            if self.out.is_local and (
                os.path.ismount(self.out.path) or self.out.path == os.getcwd()
            ):
                raise InputError(f"{option('out')} gets replaced: name a folder in {self.out}")
        names = [name for name in self.partial.names() if not re.fullmatch(_TEMPORARY, name)]
        if names and _LOCK not in names:  # a job writes its lock first, and removes it last
            raise FileExistsError(f"{self.partial} is not a job folder: move it, or {_ELSEWHERE}")
        if MANIFEST in names:
            read_manifest(self.partial / MANIFEST)

    def _remove_temporaries(self) -> None:
        """Removes what a process was writing when it died."""
        for folder in (*self._result_folders, self.scratch, self.partial):
            self._remove(folder, _TEMPORARY)
        self._remove(self.database, _SPILLED)

    def _remove(self, folder: Location, pattern: str) -> None:
        for name in folder.names():
            if re.fullmatch(pattern, name) and not self._ownership.is_foreign(folder / name):
                (folder / name).remove()

    def _remove_partial(self) -> None:
        self.discard()
        self.database.remove_if_empty()
        self.scratch.remove_if_empty()
        (self.partial / _LOCK).remove()
        self.partial.remove_if_empty()


def part_name(shard: int) -> str:
    return f"part-{shard:06}.parquet"


def read_manifest(path: Location) -> dict[str, Any]:
    problem = "is damaged, or not a job's manifest:"
    with suppress(ValueError):
        manifest = json.loads(path.read_bytes())
        if isinstance(manifest, dict) and manifest.get("format") == "tsengine.job":
            if manifest.get("version", 1) in range(1, VERSION + 1):
                return manifest
            problem = "was written by a newer tsengine: upgrade, or"
    raise InputError(f"{path} {problem} {_ELSEWHERE}")


def write_json(path: Location, contents: dict[str, Any]) -> None:
    path.write_bytes(json.dumps(contents, indent=1).encode())


def _fsync(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
