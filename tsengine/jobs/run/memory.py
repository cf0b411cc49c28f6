"""A job's memory limit, and the shard size and number of workers that follow from it."""

import ctypes
import re
from dataclasses import dataclass
from typing import NamedTuple, Self

import pyarrow as pa
import torch

from tsengine.errors import InputError, option
from tsengine.memory import available_memory, resident_memory

MB = 10**6
CHUNK_BYTES = 64 * MB  # for the panel, weights and results of series that are forecast together

_ROW_OVERHEAD = 96  # bytes: the codes, positions and slots of a row that is out of order
_WORKER_OVERHEAD = 96 * MB  # a model's temporaries, and Arrow's buffers
_WORKER_BYTES = CHUNK_BYTES + _WORKER_OVERHEAD
_RESERVE = 128 * MB  # for code that is loaded later, and for what allocators keep
#: An estimate, for CUDA's context and libraries, Triton's compiler and the pinned buffers.
_GPU_RESERVE = 1500 * MB
_MINIMUM = 448 * MB  # fitting on the largest sample takes this much
_DEFAULT_SHARD_ROWS = 1 << 21
_UNITS = {"": 1, "k": 10**3, "m": 10**6, "g": 10**9, "t": 10**12}
_UNITS |= {f"{unit}i": 1024 ** (n + 1) for n, unit in enumerate("kmgt")}


class Footprint(NamedTuple):
    """Estimates of the bytes that reading a table takes."""

    row: int  # decoded
    reader: int = 0  # for the pages and dictionaries of a file that is open

    def of_shard(self, rows: int) -> int:
        """While its rows are parsed: as they were decoded, and as numbers."""
        return self.reader + rows * (_ROW_OVERHEAD + 2 * self.row)


@dataclass(frozen=True)
class MemoryBudget:
    total: int
    available: int  # the total, less what the process holds already
    is_all_free: bool = False  # whether the machine or a cgroup allows less than was asked for

    @classmethod
    def of(cls, memory: int | str | None, gpu: bool = False) -> Self:
        """Without a limit, half of the free memory. With one, no more than is free."""
        used, free = resident_memory() + _RESERVE + _GPU_RESERVE * gpu, available_memory()
        total = used + max(_MINIMUM, free // 2) if memory is None else _size(memory)
        if total < used + _MINIMUM:
            least = option("memory", f"{(used + _MINIMUM) // MB + 20}MB")
            held = f"{resident_memory() // MB} MB with torch loaded"
            held += f" and reserves {_GPU_RESERVE // MB} MB for the GPU" * gpu
            raise InputError(
                f"{option('memory', memory)} is too little: this process holds {held}, "
                f"so pass at least {least}"
            )
        available = min(total - used, max(_MINIMUM, free - _RESERVE))
        return cls(used + available, available, is_all_free=available < total - used)

    def shard_rows(self, footprint: Footprint) -> int:
        """The default size, or less so that two workers fit; or one, beside a large reader."""
        room = (self.available // 2 - _WORKER_BYTES - footprint.reader, self.available // 8)
        return max(1, min(_DEFAULT_SHARD_ROWS, max(room) // Footprint(footprint.row).of_shard(1)))

    def release_if_short(self) -> None:
        if resident_memory() > self.total - _RESERVE - self.available // 3:
            release_unused()

    def workers(self, task_bytes: int) -> int:
        """One more than there are threads, so that no core idles during I/O."""
        return max(
            1, min(torch.get_num_threads() + 1, self.available // (_WORKER_BYTES + task_bytes))
        )

    def series_limit(self, rows: int, footprint: Footprint) -> int:
        """The bytes that one series may take in a worker, beside the shard's decoded rows."""
        per_worker = self.available // self.workers(footprint.of_shard(rows))
        return per_worker - _WORKER_OVERHEAD - rows * (footprint.row + 8)

    def require(self, subject: str, task_bytes: int, otherwise: str) -> None:
        if (shortfall := _WORKER_BYTES + task_bytes - self.available) > 0:
            needed = f"{(self.total + shortfall) // MB + 20}MB"
            advice = "free or allocate that" if self.is_all_free else "pass that"
            raise MemoryError(
                f"{subject} needs {option('memory', needed)}: {advice}, or {otherwise}"
            )

    def require_shard(self, rows: int, footprint: Footprint) -> None:
        smaller = f"start a new job with a lower {option('shard_rows')} if no series is so long"
        self.require(f"a shard of {rows:,} rows", footprint.of_shard(rows), smaller)


def release_unused() -> None:
    """Arrow's allocator and glibc's keep freed memory, which counts as resident."""
    pa.default_memory_pool().release_unused()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _size(memory: int | str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?) *([kmgt]i?)?b?", str(memory).strip().lower())
    if not match:
        sizes = 'bytes, or a size such as "2GB" or "1.5GiB"'
        raise InputError(f"{option('memory')} takes {sizes}, not {memory!r}")
    return int(min(float(match[1]) * _UNITS[match[2] or ""], 2**60))  # DuckDB counts in 64 bits
