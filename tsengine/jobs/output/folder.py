"""A job's files: staged in `OUT.partial`, and published as `OUT` by one rename."""

import errno
import fcntl
import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tsengine.atomic import replacing
from tsengine.errors import InputError, option

# Arrow passes over names that start with an underscore, and `OUT/*.parquet` over folders.
MANIFEST, STATUS, MODELS = "_manifest.json", "_status", "_models"

_LOCK = "_lock"
_UNFINISHED = r"\.tsengine-[0-9a-f]{16}\.partial"
_COPY = r"copy-\d{6,}\.parquet"
_SCRATCH = rf"{_COPY}|(index|regrouped|weights|future)\.parquet"
_RESULTS = r"(part-\d{6,}|absent)\.parquet|pooled-\d+\.safetensors"
_SPILLED = r"duckdb_temp_[-\w]+(\.tmp|\.block)?"


@dataclass(frozen=True)
class JobFolder:
    out: Path

    @property
    def partial(self) -> Path:
        return self.out.with_name(f"{self.out.name}.partial")

    @property
    def staged(self) -> Path:
        return self.partial / "_staged"

    @property
    def scratch(self) -> Path:
        return self.partial / "_scratch"

    @property
    def spill(self) -> Path:
        return self.scratch / "spill"

    @property
    def index(self) -> Path:
        return self.scratch / "index.parquet"

    @property
    def regrouped(self) -> Path:
        return self.scratch / "regrouped.parquet"

    @property
    def weights(self) -> Path:
        return self.scratch / "weights.parquet"

    @property
    def future(self) -> Path:
        return self.scratch / "future.parquet"

    @property
    def absent(self) -> Path:
        return self.staged / MODELS / "absent.parquet"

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
        """The system frees the lock when its process ends, however it does."""
        if self.is_published and not (self.partial / _LOCK).exists():
            with suppress(OSError):
                self.partial.rmdir()  # if a kill came just before this last step
            yield
            return
        self._refuse_foreign()
        self.partial.mkdir(parents=True, exist_ok=True)
        path = self.partial / _LOCK
        with path.open("ab") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                held = os.path.samestat(os.fstat(lock.fileno()), path.stat())
            except (BlockingIOError, FileNotFoundError):
                held = False
            if not held:
                raise FileExistsError(
                    f"another job is writing {self.out}: wait for it, or choose another folder"
                )
            try:
                yield
            finally:
                if self.is_published or not (self.partial / MANIFEST).exists():
                    self._clear()

    def discard_if_no_shards(self) -> None:
        """Without a finished shard, a mistake in one command must not stand in the next's way."""
        if not any(self.staged.glob("part-*")):
            self._discard()
            (self.partial / MANIFEST).unlink(missing_ok=True)

    def prepare(self) -> None:
        for folder in (self.staged / STATUS, self.staged / MODELS, self.scratch):
            folder.mkdir(parents=True, exist_ok=True)
        self._sweep()

    def drop_copies(self) -> None:
        _remove(self.scratch, _COPY)

    def publish(self, manifest: dict[str, Any]) -> None:
        self._sweep()
        _write_json(self.staged / MANIFEST, manifest)
        for folder in self._result_folders():
            _sync(folder)
        try:
            self.staged.rename(self.out)
        except OSError as error:
            if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
                raise FileExistsError(
                    f"files appeared in {self.out} while the job ran: move them, and run it again"
                ) from error
            raise
        _sync(self.out.parent)

    def _refuse_foreign(self) -> None:
        if not self.is_published:
            if self.out.exists() and (not self.out.is_dir() or any(self.out.iterdir())):
                raise FileExistsError(
                    f"{self.out} exists, and is neither empty nor a job's: choose another folder"
                )
            if os.path.ismount(self.out) or self.out == Path.cwd():
                raise InputError(
                    f"{option('out')} is replaced whole, so name a folder inside {self.out}"
                )
        names = [path.name for path in self.partial.iterdir()] if self.partial.exists() else []
        if names and _LOCK not in names:  # a job writes its lock first, and removes it last
            raise FileExistsError(
                f"{self.partial} is not a job's: move it, or choose another folder"
            )
        if MANIFEST in names:
            read_manifest(self.partial / MANIFEST)

    def _result_folders(self) -> list[Path]:
        folders = (self.staged / STATUS, self.staged / MODELS, self.staged)
        return [folder for folder in folders if folder.exists()]

    def _sweep(self) -> None:
        """Removes what a process was writing when it died."""
        for folder in (*self._result_folders(), self.scratch, self.partial):
            _remove(folder, _UNFINISHED)
        _remove(self.spill, _SPILLED)

    def _discard(self) -> None:
        """Files go by their names, so a stranger's stay."""
        self._sweep()
        _remove(self.scratch, _SCRATCH)
        for folder in self._result_folders():
            _remove(folder, _RESULTS)

    def _clear(self) -> None:
        self._discard()
        for folder in (self.spill, self.scratch, *self._result_folders()):
            with suppress(OSError):
                folder.rmdir()
        (self.partial / MANIFEST).unlink(missing_ok=True)
        (self.partial / _LOCK).unlink()
        with suppress(OSError):
            self.partial.rmdir()


def read_manifest(path: Path) -> dict[str, Any]:
    with suppress(ValueError):
        manifest = json.loads(path.read_text("utf-8"))
        if isinstance(manifest, dict) and manifest.get("format") == "tsengine.job":
            return manifest
    raise InputError(f"{path} is damaged, or not a job's manifest: choose another folder")


def _write_json(path: Path, contents: dict[str, Any]) -> None:
    with replacing(path) as staged:
        staged.write_text(json.dumps(contents, indent=1), "utf-8")


def _remove(folder: Path, pattern: str) -> None:
    for path in folder.iterdir() if folder.is_dir() else ():
        if re.fullmatch(pattern, path.name):
            path.unlink(missing_ok=True)


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
