"""Which run of a job may write to its folder, and which files there are not a job's."""

import errno
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet as pq

from tsengine.jobs.location import Location

JOB = b"tsengine.job"  # the key under which a result names the job that wrote it


@dataclass(frozen=True)
class Ownership:
    """A fencing token. A Dask worker can outlive its job, and must not write into the next's."""

    file: Location  # which holds the token of the latest run
    shared: Location | None  # a folder of results into which others may write meanwhile
    token: bytes = field(default_factory=lambda: secrets.token_hex(16).encode())

    def claim(self) -> None:
        self.file.write_bytes(self.token)

    def check(self, target: Location) -> None:
        """Raises unless this run may write `target`."""
        if not self.file.exists() or self.file.read_bytes() != self.token:
            raise FileExistsError(errno.EEXIST, "the job was deleted, or a later run took over")
        if self.is_foreign(target):
            raise FileExistsError(errno.EEXIST, f"no job wrote {target}: move it, and run again")

    def is_foreign(self, file: Location) -> bool:
        """Whether it has the name of a part, and no job wrote it."""
        in_shared = self.shared is not None and self.shared / file.name == file
        if not (in_shared and re.fullmatch(r"part-\d+\.parquet", file.name) and file.exists()):
            return False
        with suppress(pa.ArrowInvalid), file.open() as source:
            return JOB not in (pq.read_metadata(source).metadata or {})
        return True
