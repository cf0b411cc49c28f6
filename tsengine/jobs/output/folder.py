"""A job's files: staged in `OUT.partial`, and published as `OUT` by one rename."""

import errno
import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tsengine.atomic import replacing
from tsengine.errors import InputError, option

# Arrow skips names that start with an underscore, and `OUT/*.parquet` skips folders.
MANIFEST, STATUS, MODELS = "_manifest.json", "_status", "_models"

_LOCK = "_lock"
_ELSEWHERE = "choose another folder"
# The names of the files that a job writes. It deletes no others.
_TEMPORARY = r"\.tsengine-[0-9a-f]{16}\.partial"
_COPY = r"copy-\d{6,}\.parquet"
_SCRATCH = rf"{_COPY}|(index|regrouped|weights|future)\.parquet"
_RESULTS = r"(part-\d{6,}|absent)\.parquet|pooled-\d+\.safetensors"
_SPILLED = r"duckdb_temp_[-\w]+(\.tmp|\.block)?"


class JobFolder:
    def __init__(self, out: Path) -> None:
        self.out = out
        self.partial = out.parent / f"{out.name}.partial"
        self.staged = self.partial / "_staged"  # becomes `out`
        self.absent = self.staged / MODELS / "absent.parquet"  # weights of series not in the input
        self.scratch = self.partial / "_scratch"
        self.spill = self.scratch / "spill"
        self.index = self.scratch / "index.parquet"
        self.sorted_copy = self.scratch / "regrouped.parquet"
        self.weights = self.scratch / "weights.parquet"
        self.future = self.scratch / "future.parquet"

    def copy(self, number: int) -> Path:
        return self.scratch / f"copy-{number:06}.parquet"

    def model(self, number: int) -> Path:
        return self.staged / MODELS / f"pooled-{number}.safetensors"

    def part(self, shard: int, kind: str = "") -> Path:
        return self.staged / kind / f"part-{shard:06}.parquet"

    @property
    def is_published(self) -> bool:
        return (self.out / MANIFEST).exists()

    def manifest(self) -> dict[str, Any] | None:
        path = (self.out if self.is_published else self.partial) / MANIFEST
        return read_manifest(path) if path.exists() else None

    def record(self, manifest: dict[str, Any]) -> None:
        _write_json(self.partial / MANIFEST, manifest)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other jobs out. The system frees the lock even if the process is killed."""
        if self.is_published and not (self.partial / _LOCK).exists():
            with suppress(OSError):
                self.partial.rmdir()  # if a kill came just before this last step
            yield
            return
        self._check_no_other_files()
        self.partial.mkdir(parents=True, exist_ok=True)
        path = self.partial / _LOCK
        with path.open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                held = False
            if not held:
                raise FileExistsError(f"another job is writing {self.out}: wait, or {_ELSEWHERE}")
            try:
                yield
            finally:
                if self.is_published or not (self.partial / MANIFEST).exists():
                    self._remove_partial()

    def discard_if_no_shards(self) -> None:
        """A job that failed before its first shard must not block the corrected command."""
        if not any(self.staged.glob("part-*")):
            self._remove_job_files()

    def prepare(self) -> None:
        for folder in (self.staged / STATUS, self.staged / MODELS, self.scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self._remove_temporaries()

    def drop_copies(self) -> None:
        _remove(self.scratch, _COPY)

    def publish(self, manifest: dict[str, Any]) -> None:
        self._remove_temporaries()
        _write_json(self.staged / MANIFEST, manifest)
        for folder in self._result_folders():
            _fsync(folder)
        try:
            self.staged.rename(self.out)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            advice = "move them, and run the job again"
            raise FileExistsError(f"files have appeared in {self.out}: {advice}") from error
        _fsync(self.out.parent)

    def _check_no_other_files(self) -> None:
        if not self.is_published:
            if self.out.exists() and (not self.out.is_dir() or any(self.out.iterdir())):
                raise FileExistsError(f"{self.out} is neither empty nor a job's: {_ELSEWHERE}")
            if os.path.ismount(self.out) or self.out == Path.cwd():
                raise InputError(f"{option('out')} gets replaced: name a folder in {self.out}")
        names = os.listdir(self.partial) if self.partial.exists() else []
        if names and _LOCK not in names:  # a job writes its lock first, and removes it last
            raise FileExistsError(f"{self.partial} is not a job folder: move it, or {_ELSEWHERE}")
        if MANIFEST in names:
            read_manifest(self.partial / MANIFEST)

    def _result_folders(self) -> list[Path]:
        folders = (self.staged / STATUS, self.staged / MODELS, self.staged)
        return [folder for folder in folders if folder.exists()]

    def _remove_temporaries(self) -> None:
        """Removes what a process was writing when it died."""
        for folder in (*self._result_folders(), self.scratch, self.partial):
            _remove(folder, _TEMPORARY)
        _remove(self.spill, _SPILLED)

    def _remove_job_files(self) -> None:
        self._remove_temporaries()
        _remove(self.scratch, _SCRATCH)
        for folder in self._result_folders():
            _remove(folder, _RESULTS)
        (self.partial / MANIFEST).unlink(missing_ok=True)

    def _remove_partial(self) -> None:
        self._remove_job_files()
        for folder in (self.spill, self.scratch, *self._result_folders()):
            with suppress(OSError):
                folder.rmdir()
        (self.partial / _LOCK).unlink()
        with suppress(OSError):
            self.partial.rmdir()


def read_manifest(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        manifest = json.loads(path.read_text("utf-8"))
        if isinstance(manifest, dict) and manifest.get("format") == "tsengine.job":
            return manifest
    raise InputError(f"{path} is damaged, or not a job's manifest: {_ELSEWHERE}")


def _write_json(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as staged:
        staged.write_text(json.dumps(contents, indent=1), "utf-8")


def _remove(folder: Path, pattern: str) -> None:
    for path in folder.iterdir() if folder.is_dir() else ():
        if re.fullmatch(pattern, path.name):
            path.unlink(missing_ok=True)


def _fsync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
